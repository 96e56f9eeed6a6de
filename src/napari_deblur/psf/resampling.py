"""A PSF on another pixel grid."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_deblur.psf.core import PSF
from napari_deblur.psf.repairs import check_size

MOST_RATIO = 30


def resampled(psf: PSF, spacing: Sequence[float | None]) -> PSF:
    """`psf` at an image's spacing; an axis whose step is unknown on either side is kept."""
    if psf.spacing is None:
        return psf
    steps = tuple(new or old for new, old in zip(spacing, psf.spacing, strict=True))
    ratios = np.divide(steps, psf.spacing)
    if np.allclose(ratios, 1, atol=0.005):
        return psf
    if max(ratios.max(), 1 / ratios.min()) > MOST_RATIO:
        raise ValueError(
            f"The PSF's pixels are {psf.spacing} µm and the image's {steps} µm, over "
            f"{MOST_RATIO} times apart. One is probably in other units; correct its spacing."
        )
    from scipy.interpolate import CubicSpline

    halves = [math.ceil((n // 2 + 0.5) / r - 0.5) for n, r in zip(psf.shape, ratios, strict=True)]
    check_size(tuple(2 * half + 1 for half in halves))
    weights = psf.data.astype(np.float64)
    for axis, (n, ratio, half) in enumerate(zip(psf.shape, ratios, halves, strict=True)):
        # Interpolating the running sum keeps the light, on a finer grid or a coarser one.
        old = np.arange(n + 1) - n // 2 - 0.5
        new = (np.arange(-half, half + 2) - 0.5) * ratio
        running = np.insert(weights.cumsum(axis), 0, 0, axis)
        weights = np.diff(CubicSpline(old, running, axis)(new.clip(old[0], old[-1])), axis=axis)
    note = f"Resampled it from {psf.spacing} µm to the image's {steps} µm."
    return PSF(weights.clip(0), steps, psf.optics, (*psf.notes, note))


def reframed(psf: PSF, shape: Sequence[int]) -> PSF:
    """`psf` cut or padded to `shape` around its origin."""
    padded = np.pad(psf.data, [(n, n) for n in shape])
    starts = (new + old // 2 - new // 2 for old, new in zip(psf.shape, shape, strict=True))
    window = tuple(slice(start, start + n) for start, n in zip(starts, shape, strict=True))
    return replace(psf, data=padded[window])


def moved_light(old: PSF, new: PSF) -> float:
    """The share of the light that lies elsewhere in `new`, from 0 to 1."""
    shape = [max(pair) | 1 for pair in zip(old.shape, new.shape, strict=True)]
    return float(np.abs(np.subtract(reframed(old, shape), reframed(new, shape))).sum() / 2)
