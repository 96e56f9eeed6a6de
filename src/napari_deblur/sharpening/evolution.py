"""Gradient evolution: a shock-type flow that steepens the edges of the mapped image."""

import torch
from torch import Tensor
from torch.nn import functional

from napari_deblur.sharpening.bank import Canvas

STEPS, SPEED, TIE, SHARPNESS = 3, 0.07, 0.2, 8
REACH = 7
# An edge that is wider than the blur by this share was soft to begin with.
SOFTER = 0.3


def evolved(
    mapped: Tensor, image: Tensor, width: Tensor, canvas: Canvas, spectrum: Tensor
) -> Tensor:
    """Steepen the step edges of `mapped` (count, colours, y, x), and take their overshoot away.

    `image` is the blurred original, `spectrum` that of its grey, and `width` its blur. A step
    is told from a line or texture by gradients that all point one way, and a blurred step
    never leaves the range of its two sides, so the original bounds the result there.
    Every colour moves as the grey does, which keeps fringes from forming.
    """
    step = _steps(canvas.planes(spectrum * canvas.gaussian(1.0)), width)
    rate = step * (SPEED * width).clamp(max=0.5)
    flowing = mapped
    for _ in range(STEPS):
        # Each pixel takes on a little of its neighbour on the side away from the edge's middle.
        padded = functional.pad(flowing, (1, 1, 1, 1), mode="replicate")
        sides = (
            [padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]],
            [padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]],
        )
        level = flowing.mean(1, keepdim=True)
        greys = [[side.mean(1, keepdim=True) for side in pair] for pair in sides]
        slopes = [after - before for before, after in greys]
        size = torch.hypot(*slopes).add_(1e-5)
        bend = (greys[0][0] + greys[0][1] + greys[1][0] + greys[1][1]).sub_(level, alpha=4)
        push = (bend / size).mul_(-6).clamp_(-1, 1).mul_(rate).div_(size)
        moved = torch.lerp(flowing, mapped, TIE)
        for (before, after), slope in zip(sides, slopes, strict=True):
            along = push * slope
            moved.addcmul_(along.clamp(min=0), after - flowing).addcmul_(
                along.clamp_(max=0), flowing - before
            )
        flowing = moved
    halves = functional.avg_pool2d(image, 2, ceil_mode=True)
    high, low = (sign * enlarged(_most(sign * halves, REACH), 2, image) for sign in (1, -1))
    return torch.lerp(
        flowing, torch.minimum(torch.maximum(flowing, low), high), (2 * step).clamp(max=1)
    )


def _steps(smooth: Tensor, width: Tensor) -> Tensor:
    """One on edges that were steps before a blur of `width`, from the grey smoothed by σ = 1."""
    down, across = _slopes(smooth)
    slopes = torch.stack([down, across, torch.hypot(down, across)], 1)
    pooled = functional.avg_pool2d(slopes, 2, ceil_mode=True)
    halves = functional.avg_pool2d(smooth[:, None], 2, ceil_mode=True)
    height = _most(halves, REACH) + _most(-halves, REACH)
    # A Gaussian edge's width is its height over √(2π) times its slope. The smoothing, the
    # differences and the pooling have added to its square.
    edge = (height / (1.25 * _most(pooled[:, 2:], 5) + 1e-6)).square_().sub_(1.7).clamp_(min=0)
    excess = edge.sqrt_() / (functional.avg_pool2d(width, 2, ceil_mode=True) + 0.1) - 1
    narrow = (1 - excess / SOFTER).clamp_(0, 1)
    for _ in range(2):
        pooled = _box(pooled, 5)
    agreement = (torch.hypot(pooled[:, :1], pooled[:, 1:2]) / (pooled[:, 2:] + 1e-4)) ** SHARPNESS
    return enlarged(agreement * narrow, 2, width) * (2 * width).clamp(max=1)


def enlarged(cells: Tensor, factor: int, like: Tensor) -> Tensor:
    full = functional.interpolate(cells, scale_factor=factor, mode="bilinear")
    return full[..., : like.shape[-2], : like.shape[-1]]


def _slopes(planes: Tensor) -> tuple[Tensor, Tensor]:
    padded = functional.pad(planes, (1, 1, 1, 1), mode="replicate")
    return padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1], padded[..., 1:-1, 2:] - padded[
        ..., 1:-1, :-2
    ]


def _box(planes: Tensor, size: int) -> Tensor:
    padded = functional.pad(planes, [size // 2] * 4, mode="replicate")
    return padded.unfold(-2, size, 1).mean(-1).unfold(-1, size, 1).mean(-1)


def _most(planes: Tensor, size: int) -> Tensor:
    padded = functional.pad(planes, [size // 2] * 4, mode="replicate")
    return padded.unfold(-2, size, 1).amax(-1).unfold(-1, size, 1).amax(-1)
