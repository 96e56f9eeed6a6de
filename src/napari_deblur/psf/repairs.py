"""Checks and repairs for PSFs as people have them."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

Weights = NDArray[np.float64]
MOST_SIDE, MOST_VALUES = 2049, 2**27
OTF = (
    "This is an OTF (a PSF's Fourier transform), not a PSF: {}. "
    "Use the PSF that it was computed from."
)


def check_size(shape: tuple[int, ...]) -> None:
    if max(shape, default=0) > MOST_SIDE or math.prod(shape) > MOST_VALUES:
        raise ValueError(
            f"The PSF is {shape}, past the limit of {MOST_SIDE} px a side and {MOST_VALUES:,} "
            "values. Crop it around its centre, or check that it is not the image."
        )


def repaired(psf: ArrayLike) -> tuple[Weights, list[str]]:
    """Usable 2D or 3D weights that sum to one, and a sentence for each repair."""
    check_size(np.shape(psf))
    weights = _checked(np.asarray(psf))
    notes = []
    floor, noise = _pedestal(weights)
    if floor:
        weights = weights - floor
        notes.append(f"Took off a constant background of {floor:.4g}.")
    if negative := int((weights < 0).sum()):
        # Zeroing only the lower half of the noise would leave a new pedestal.
        if noise and negative > weights.size / 10:
            local = ndimage.uniform_filter(weights, 3, mode="wrap")
            signal = (local > 3.5 * noise / 3 ** (weights.ndim / 2)) | (weights > 5 * noise)
            weights = weights * signal
            notes.append("Set the noise around it, with its negative values, to zero.")
        else:
            notes.append(f"Set {negative} negative values to zero.")
        weights = np.maximum(weights, 0)
    if not weights.any():
        raise ValueError("The PSF holds only noise. Use a brighter bead, or a model PSF.")
    if _in_corner(weights):
        weights = np.fft.fftshift(weights)
        notes.append("Moved its centre from the corner to the middle.")
    return weights / weights.sum(), notes


def _checked(array: NDArray[np.generic]) -> Weights:
    if array.dtype.kind == "c":
        raise ValueError(OTF.format("its values are complex"))
    if array.dtype.kind not in "biuf":
        raise ValueError(f"The PSF must hold numbers, not {array.dtype}.")
    if not array.size or not array.ndim:
        raise ValueError(f"The PSF is empty: its shape is {array.shape}. Give a 2D or 3D array.")
    shape = array.shape
    while len(shape) > 2 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) > 3:
        raise ValueError(
            f"The PSF has {len(shape)} axes {shape}, so it may be a set of PSFs. "
            "Pick one 2D or 3D PSF from it; from a file, with select (--select), as in '[0,:,:,0]'."
        )
    weights = np.atleast_2d(array.reshape(shape)).astype(np.float64)
    if bad := int((~np.isfinite(weights)).sum()):
        raise ValueError(f"The PSF has {bad} NaN or infinite values. Set them to zero.")
    if not weights.any():
        raise ValueError("The PSF is all zero. Give one with some light in it.")
    if weights.argmax() == 0 and weights.min() < -0.05 * weights.max():
        raise ValueError(OTF.format("it peaks in its first corner and has negative lobes"))
    if weights.max() <= -2 * weights.min() or weights.sum() <= 0:
        raise ValueError(
            f"The PSF goes from {weights.min():.3g} to {weights.max():.3g}, but a blur has no "
            "large negative weights. Check that this is the PSF, and not a filter or an OTF."
        )
    rim = np.concatenate([weights[..., [0, -1], :].ravel(), weights[..., [0, -1]].ravel()])
    if min(shape) > 6 and rim.min() == weights.max() > 2 * weights.min():
        raise ValueError("The PSF is dark on a bright ground. Invert it, so that light is high.")
    return weights


def _pedestal(weights: Weights) -> tuple[float, float]:
    """The level of a flat floor (zero if there is none), and the noise on it."""
    if min(weights.shape[-2:]) < 7:
        return 0.0, 0.0
    noise = float(np.median(np.abs(np.diff(weights)))) / 0.954
    local = ndimage.uniform_filter(weights, 3)
    lowest = float(np.quantile(local, 0.1))
    # Tails keep falling, so few values lie near their lowest; a floor holds many.
    flat = np.abs(local - lowest) <= noise + 0.01 * abs(lowest)
    if flat.mean() < 0.25:
        return 0.0, noise
    floor = float(np.median(weights[flat]))
    noise = float(weights[flat].std())
    stands_out = weights.max() - floor > max(8 * noise, 0.05 * floor)
    # The flat top of a box or a disk is no floor, and neither is a trace too faint to matter.
    real = floor > max(2 * noise, 0.02 * weights.mean()) and weights.min() > 0.8 * floor - 6 * noise
    return (floor if stands_out and real else 0.0), noise


def _in_corner(weights: Weights) -> bool:
    """Whether the weights wrap around the array's edges and leave its middle empty."""
    share = 0.6 if weights.argmax() == 0 else 0.2
    hollow, wraps = [], [np.count_nonzero(weights) == 1 and weights.flat[0] > 0]
    for axis, n in enumerate(weights.shape):
        if n > 3:
            profile = np.moveaxis(weights, axis, 0).reshape(n, -1).max(1)
            middle = profile[(n - 1) // 2 : (n - 1) // 2 + 2].max()
            hollow.append(middle < share * profile[0])
            wraps.append(profile[-1] > 1.2 * middle)
    return bool(hollow) and all(hollow) and any(wraps)


def peak_of(weights: Weights) -> Weights:
    """The brightest pixel, or the middle of several that tie, to half a pixel."""
    top = np.argwhere(weights >= 0.9999 * weights.max())
    return np.asarray(np.rint(2 * top.mean(axis=0)) / 2)


def centred(weights: Weights, centre: Weights) -> Weights:
    """Pad, losing nothing, so that `centre` becomes the origin."""
    before = np.ceil(centre).astype(int)
    after = np.array(weights.shape) - 1 - before
    half = np.maximum(before, after)
    padded = np.pad(weights, list(zip(half - before, half - after, strict=True)))
    if (before == centre).all():
        return padded
    return np.asarray(ndimage.shift(padded, before - centre, mode="nearest").clip(0))


def is_spot(weights: Weights) -> bool:
    """Whether a 2D kernel is one round spot, as a lens makes and camera shake does not."""
    core = np.maximum(centred(weights, peak_of(weights)) - 0.2 * weights.max(), 0)
    places = np.indices(core.shape).reshape(2, -1)
    narrow, wide = np.linalg.eigvalsh(
        np.cov(places, aweights=core.ravel(), ddof=0) + np.eye(2) / 12
    )
    symmetry = (core * core[::-1, ::-1]).sum() / (core**2).sum()
    return bool(symmetry > 0.8 and wide < 2.5 * narrow)
