"""An image's intensity span and noise level."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# No PSF is right to better than this share of the span, so cleaner data count as this noisy.
NOISE_FLOOR = 0.005
SAMPLES = 250_000


class Levels(NamedTuple):
    """Where an image's values start, how far they reach, and their noise, in its own units."""

    offset: float
    span: float
    noise: float

    @property
    def relative_noise(self) -> float:
        return max(self.noise / self.span, NOISE_FLOOR)


def measure_levels(image: Tensor) -> Levels:
    """Robust levels of one image, or of a stack of them; its last two axes are a plane."""
    values = image.flatten()
    # A stride that divides the width would see only a few columns.
    stride = values.numel() // SAMPLES + 1
    while math.gcd(stride, image.shape[-1]) > 1:
        stride += 1
    sample = values[::stride]
    low, high = (float(sample.kthvalue(1 + int(q * (len(sample) - 1)))[0]) for q in (1e-3, 0.999))
    # A few beads on an empty field lie wholly above any percentile; unlike hot pixels,
    # they are bright in two neighbouring rows.
    brightest = float(torch.minimum(image, image.roll(1, -2)).max())
    span = max(high - low, 0.25 * (brightest - low)) or float(image.max() - image.min()) or 1.0
    return Levels(low, span, span * noise_level((image - low).div_(span)))


def noise_level(image: Tensor) -> float:
    """The typical standard deviation of white noise, in an image of about unit span."""
    variances = block_statistics(image)[1]
    # Clipped and masked areas are flat, and say nothing of the noise elsewhere.
    variances = variances[variances > 1e-11]
    return 1.02 * math.sqrt(float(variances.median())) if len(variances) else 0.0


def block_statistics(image: Tensor) -> tuple[Tensor, Tensor]:
    """Each block's mean, and its variance in the finest detail, which blur has emptied."""
    detail = centre = _planes(image)
    for axis in (-2, -1):
        if (size := detail.shape[axis]) > 2:
            detail = detail.diff(n=2, dim=axis).div_(math.sqrt(6))
            centre = centre.narrow(axis, 1, size - 2)
    block = _block(detail, 8)
    means, variances = (
        functional.avg_pool2d(x, block).flatten() for x in (centre, detail.square())
    )
    return means, variances


def smoothed(image: Tensor, size: int) -> Tensor:
    """Each plane under a box filter."""
    planes = _planes(image)
    for box in ((size, 1), (1, size)):
        reach = (box[0] // 2, box[1] // 2)
        planes = functional.avg_pool2d(planes, box, 1, reach, count_include_pad=False)
    return planes.view_as(image)


def _planes(image: Tensor) -> Tensor:
    return image.reshape(-1, 1, *image.shape[-2:])


def _block(image: Tensor, size: int) -> tuple[int, int]:
    return min(size, image.shape[-2]), min(size, image.shape[-1])
