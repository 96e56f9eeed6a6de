"""A camera's noise as a function of the light, measured from an image."""

from typing import NamedTuple

import torch
from torch import Tensor

from napari_deblur.operators.levels import block_statistics

BINS = 14
# Read noise, in photons squared, that is assumed when the background hides the true offset.
READ_VARIANCE = 4.0


class NoiseModel(NamedTuple):
    """Values have the variance ``gain * (value - dark)``, and light starts at `offset`.

    A gain of zero means that the noise does not grow with the light.
    """

    gain: float
    dark: float
    offset: float


def measure_camera(image: Tensor) -> NoiseModel:
    """Fit a line to the noise variance against the brightness, for an image of about unit span."""
    means, variances = block_statistics(image)
    floor = float(means.kthvalue(1 + len(means) // 500)[0])
    noisy = variances > 1e-11
    means, variances = means[noisy].cpu().double(), variances[noisy].cpu().double()
    if len(means) < 3 * BINS:
        return NoiseModel(0.0, floor, floor)
    means, order = means.sort()
    # The bins thin out upwards, since the bright parts that fix the slope are few.
    shares = 1 - torch.linspace(1, 0, BINS + 1, device="cpu") ** 2.5
    edges = sorted({int(s * len(means)) for s in shares if s < 1 - 5 / len(means)} | {len(means)})
    level, variance = (
        torch.stack([part.median() for part in values.tensor_split(edges[1:-1])])
        for values in (means, 1.04 * variances[order])
    )
    counts = torch.tensor(edges, device="cpu").diff()
    trust = 1 / (variance * (0.4**2 / counts + 0.02**2).sqrt())
    # Detail that blur has left adds to the variance, as the square of the brightness.
    terms = torch.stack([level, torch.ones_like(level), (level - floor) ** 2], dim=1)
    for used in (3, 2):
        fit = torch.linalg.lstsq(terms[:, :used] * trust[:, None], variance * trust).solution
        if used == 2 or (fit[0] > 0 and fit[2] > 0.25 * fit[0] / (level[-1] - floor)):
            break
    gain, intercept = float(fit[0]), float(fit[1])
    if gain * float(level[-1] - level[0]) < 0.4 * float(variance[0]):
        return NoiseModel(0.0, floor, floor)
    # The darkest block of a background lies a few standard errors under its mean.
    floor += min((gain * max(floor + intercept / gain, 0)) ** 0.5 / 3, float(level[0]) - floor)
    dark = min(-intercept / gain, floor - 0.01 * gain)
    return NoiseModel(gain, dark, min(floor, dark + READ_VARIANCE * gain))
