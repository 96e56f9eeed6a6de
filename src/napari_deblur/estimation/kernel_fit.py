"""The non-negative kernel that best maps a sharp image's edges to the blurred image's."""

import math

import torch
from torch import Tensor

from napari_deblur.operators.blur import Grid, fast_shape


class KernelFit:
    """The normal equations of Eq. 7, written as a correction to the present kernel.

    `edges` are the gradients to fit on, and `residual` is what the present kernel leaves
    unexplained of the blurred gradients. Both fill `grid`, and leading axes are summed over.
    The equations then live on a grid of twice the kernel's size, whatever the image's.
    """

    def __init__(self, grid: Grid, edges: Tensor, residual: Tensor, kernel: Tensor) -> None:
        spectrum = grid.fft(edges).flatten(0, -3)
        self.small = Grid(fast_shape([2 * n - 1 for n in kernel.shape]), kernel)
        lags = [2 * n - 1 for n in kernel.shape]
        power = (spectrum.conj() * spectrum).sum(0)
        self.energy = float(edges.square().sum())
        self.autocorrelation = _lags(grid, power, lags)
        self.response = self.small.transfer(self.autocorrelation).real
        overlap = (spectrum.conj() * grid.fft(residual).flatten(0, -3)).sum(0)
        self.overlap = _lags(grid, overlap, lags)
        self.slope = self.overlap[
            tuple(slice((n - 1) // 2, (n - 1) // 2 + n) for n in kernel.shape)
        ]
        self.kernel = kernel

    def normal(self, kernel: Tensor) -> Tensor:
        return self.small.filter(kernel, self.response)[: kernel.shape[0], : kernel.shape[1]]

    def step(self) -> Tensor:
        """The unconstrained correction, nearly: the equations are inverted as if periodic."""
        rows, columns = (
            torch.bartlett_window(n + 2, periodic=False, device=self.kernel.device)[1:-1]
            for n in self.autocorrelation.shape
        )
        power = self.small.transfer(self.autocorrelation * rows[:, None] * columns).real
        # A slope that was cut off sharply would ring along the cut.
        rows, columns = (torch.sin(torch.pi * w.clamp(max=0.5)) ** 2 for w in (rows, columns))
        slope = self.small.transfer(self.overlap * rows[:, None] * columns)
        floor = self.energy * (0.05 + 0.06 * self.small.roughness) + 1e-12
        return self.small.kernel(slope / (power + floor), self.kernel.shape)

    def solve(
        self,
        *,
        ridge: float = 0.0,
        damping: float = 0.0,
        cost: Tensor | float = 0.0,
        steps: int = 40,
    ) -> Tensor:
        """Accelerated projected gradient; the weights are relative to the edges' energy.

        `ridge` pulls towards zero, `damping` towards the present kernel, and `cost` is a
        price on each weight, which makes the kernel sparse.
        """
        target = self.normal(self.kernel) + self.slope
        target += self.energy * (damping * self.kernel - cost)
        diagonal = self.energy * (ridge + damping)
        rate = 1 / (float(self.response.max()) + diagonal + 1e-20)
        kernel = ahead = self.kernel
        momentum = 1.0
        for _ in range(steps):
            slope = (target - self.normal(ahead)).sub_(ahead, alpha=diagonal)
            stepped = torch.add(ahead, slope, alpha=rate).clamp_(min=0)
            following = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
            ahead = torch.lerp(kernel, stepped, 1 + (momentum - 1) / following)
            kernel, momentum = stepped, following
        total = float(kernel.sum())
        return kernel / total if total > 0 else self.kernel


def _lags(grid: Grid, power: Tensor, shape: list[int]) -> Tensor:
    """A correlation around lag zero; on a small grid it wraps."""
    rows, columns = (
        (torch.arange(n, device=power.device) - n // 2) % size
        for n, size in zip(shape, grid.shape, strict=True)
    )
    return grid.ifft(power)[rows[:, None], columns]
