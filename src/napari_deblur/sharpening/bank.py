"""A bank of mappings over blur and noise, and the local measure of blur that blends them."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from napari_deblur.operators.blur import Grid, corner, fast_shape
from napari_deblur.sharpening.regression import Mapping

PATH = Path(__file__).parent / "bank.safetensors"
# A disk's width is half its radius, which gives it the variance of a Gaussian of that width.
BLURS = (
    ("gaussian", 0.0),
    *(("gaussian", width) for width in (0.6, 0.8, 1.0, 1.22, 1.5, 1.78, 2.1, 2.5, 3.0, 3.7)),
    *(
        ("disk", width)
        for width in (0.75, 0.87, 1.0, 1.15, 1.32, 1.5, 1.7, 1.93, 2.2, 2.5, 2.85, 3.3)
    ),
)
# The noise over the local contrast, for each of a blur's mappings: a factor of three apart.
NOISES = (0.012, 0.036, 0.108, 0.324, 0.972)
# The centres of the bands, in radians a pixel, whose energies tell the blur.
BANDS = (0.2, 0.33, 0.47, 0.62, 0.78, 0.96, 1.16, 1.4, 1.68, 2.0, 2.4, 2.9)
CELL, NEAR, FAR = 16, 1.5, 5.0
BASIS = 12
# Cleaner images count as this noisy, as a share of their span.
LEAST_NOISE = 0.002


class Canvas(Grid):
    """Planes (..., y, x), mirrored past their edges so that filters do not wrap."""

    MARGIN = 24

    def __init__(self, planes: Tensor) -> None:
        self.frame = planes.shape[-2:]
        super().__init__(fast_shape([n + 2 * self.MARGIN for n in self.frame]), planes)

    def spectrum(self, planes: Tensor) -> Tensor:
        for axis, n, size in zip((-2, -1), self.frame, self.shape, strict=True):
            # A seam between the two mirror images would pass for a sharp edge, so they fade.
            places = torch.arange(n, size, device=self.device)
            folded = (places % (2 * n), (places - size) % (2 * n))
            near, far = (planes.index_select(axis, torch.minimum(p, 2 * n - 1 - p)) for p in folded)
            fade = torch.linspace(-6, 6, size - n, device=self.device).sigmoid()
            margin = torch.lerp(near, far, fade.reshape(-1, *[1] * (-1 - axis)))
            planes = torch.cat([planes, margin], axis)
        return self.fft(planes)

    def planes(self, spectrum: Tensor) -> Tensor:
        return self.ifft(spectrum)[corner(self.frame)]

    @cached_property
    def radius(self) -> Tensor:
        return torch.hypot(*self.frequencies)

    def gaussian(self, sigma: float) -> Tensor:
        rows, columns = (torch.exp(-0.5 * (sigma * w) ** 2) for w in self.frequencies)
        return rows * columns


def blur_features(
    canvas: Canvas, spectrum: Tensor, noise: float, region: Tensor | None = None
) -> Tensor:
    """For each cell of grey planes, the spectrum's shape nearby and further out: (count, y, x, n).

    Energies are summed, so the sharpest structures in reach have the say.
    """
    energies = []
    for centre in BANDS:
        band = (
            (canvas.radius - centre)
            .div_(0.06 + 0.1 * centre)
            .square_()
            .neg_()
            .add_(1)
            .clamp_(min=0)
        )
        power = canvas.planes(spectrum * band).square()
        power = power if region is None else power * region
        energies.append(functional.avg_pool2d(power, CELL, ceil_mode=True) / band.square().mean())
    cells = torch.stack(energies, dim=1)
    shares = torch.ones_like(cells[:, :1])
    if region is not None:
        shares = functional.avg_pool2d(region, CELL, ceil_mode=True)[:, None] + 1e-4
    features = []
    for reach in (NEAR, FAR):
        levels = (
            smoothed_cells(cells, reach) / smoothed_cells(shares, reach) + 0.5 * noise**2
        ).log()
        features += [
            levels.diff(dim=1) + 0.6,
            (levels[:, [1, 5, -1]] - 2 * math.log(noise)) / 4 - 1,
        ]
    return torch.cat(features, dim=1).movedim(1, -1)


def smoothed_cells(cells: Tensor, reach: float) -> Tensor:
    """A Gaussian blur that ends at twice `reach`."""
    rows, columns = (torch.arange(n, device=cells.device) for n in cells.shape[-2:])
    down, across = (((a[:, None] - a) / reach) ** 2 for a in (rows, columns))
    return ((-down / 2).exp() * (down <= 4)) @ cells @ ((-across / 2).exp() * (across <= 4))


def blur_scores(weights: dict[str, Tensor], features: Tensor) -> Tensor:
    """The log odds of each of `BLURS`, by a small regression."""
    for layer in "01":
        features = functional.linear(
            features, weights[f"weight{layer}"], weights[f"bias{layer}"]
        ).relu()
    return functional.linear(features, weights["weight2"], weights["bias2"])


@dataclass(frozen=True)
class Bank:
    """The mappings as mixtures of a few filters, which is all that applying them takes."""

    filters: Tensor  # (BASIS, y, x): what is added to the image.
    mixtures: Tensor  # (BLURS, NOISES, BASIS)
    weights: dict[str, Tensor]


@cache
def shipped_bank(device: torch.device) -> Bank:
    tensors = load_file(PATH)
    filters, mixtures = mixed_filters(tensors.pop("left"), tensors.pop("right"))
    weights = {name: value.to(device) for name, value in tensors.items()}
    return Bank(filters.to(device), mixtures.to(device), weights)


def mixed_filters(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """A `Bank`'s filters and mixtures, from the matrices of each blur and noise level."""
    pairs = zip(left.flatten(0, 1), right.flatten(0, 1), strict=True)
    kernels = torch.stack([Mapping(*pair).kernel() for pair in pairs])
    middle = kernels.shape[-1] // 2
    kernels[:, middle, middle] -= 1
    # Blur has no preferred direction, so what differs between directions is the fit's noise.
    kernels = (kernels + kernels.mT) / 2
    kernels = (kernels + kernels.flip(1) + kernels.flip(2) + kernels.flip(1, 2)) / 4
    # Images have most of their energy at low frequencies, where the filters must be most exact.
    grid = Grid((48, 48), kernels)
    responses = (grid.transfer(kernels).real / (grid.roughness + 0.02)).flatten(1)
    mixtures = torch.linalg.svd(responses, full_matrices=False).U[:, :BASIS]
    filters = torch.tensordot(mixtures.T, kernels, 1)
    mixtures = mixtures.reshape(len(BLURS) - 1, len(NOISES), BASIS)
    return filters, functional.pad(mixtures, (0, 0, 0, 0, 1, 0))


def local_contrast(canvas: Canvas, spectrum: Tensor) -> Tensor:
    """The RMS of the middle frequencies around each pixel, at a quarter of the resolution."""
    detail = canvas.planes(spectrum * (canvas.gaussian(0.8) - canvas.gaussian(2.5)))
    energy = functional.avg_pool2d(detail.square(), 4, ceil_mode=True)
    return 2 * (functional.avg_pool2d(energy, 3, 1, 1, count_include_pad=False) + 1e-12).sqrt()


def noise_step(contrast: Tensor, noise: float) -> Tensor:
    """Where the noise over the contrast falls among `NOISES`, as a fractional index."""
    return ((noise / NOISES[0] / contrast).log() / 1.0986).clamp(0, len(NOISES) - 1)


def noise_shares(steps: Tensor) -> Tensor:
    """From `noise_step`s (count, y, x) to the weight of each of `NOISES`: (count, n, y, x)."""
    numbers = torch.arange(len(NOISES), device=steps.device)[:, None, None]
    return (1 - (steps[:, None] - numbers).abs()).clamp_(min=0)
