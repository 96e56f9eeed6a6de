"""Gaussian, disk and motion PSFs."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_deblur.psf.core import PSF
from napari_deblur.psf.repairs import check_size


def gaussian_psf(sigma: float | Sequence[float]) -> PSF:
    """A Gaussian with standard deviation `sigma` in pixels: one number for 2D, or one an axis.

    Examples
    --------
    >>> gaussian_psf((2, 1, 1)).shape
    (17, 9, 9)
    """
    sigmas = _positive("sigma", sigma)
    sigmas = np.repeat(sigmas, 2) if sigmas.size == 1 else sigmas
    if sigmas.shape not in ((2,), (3,)):
        raise ValueError(f"sigma is {sigma}. Give one number, or one for each of 2 or 3 axes.")
    axes = np.ix_(*(_axis(4 * s, len(sigmas)) / s for s in sigmas))
    return PSF(np.asarray(np.exp(-sum(axis**2 for axis in axes) / 2)))


def disk_psf(radius: float) -> PSF:
    """The blur of a defocused lens: an even disk of `radius` pixels, with a smooth rim.

    Examples
    --------
    >>> disk_psf(3).shape
    (7, 7)
    """
    axis = _axis(float(_positive("radius", radius)[0]) - 0.5)
    # Each pixel's area inside the circle: exact along y, summed over thin columns along x.
    x = axis[:, None] + np.linspace(-0.5, 0.5, 65)[1::2]
    reach = np.sqrt(np.maximum(max(radius, 0.1) ** 2 - x**2, 0))
    heights = (np.minimum(y + 0.5, reach) - np.maximum(y - 0.5, -reach) for y in axis)
    area = np.array([height.clip(0).sum(1) for height in heights])
    return PSF(area + area.T)


def motion_psf(length: float, angle: float = 0.0) -> PSF:
    """A straight streak of `length` pixels, at `angle` degrees anticlockwise from horizontal.

    Examples
    --------
    >>> motion_psf(4, 0).data[2].tolist()
    [0.125, 0.25, 0.25, 0.25, 0.125]
    """
    if not math.isfinite(angle):
        raise ValueError(f"angle is {angle}. Give a number of degrees.")
    size = len(_axis(float(_positive("length", length)[0]) / 2 - 0.5))
    # A slanted streak is given up to a pixel of width, so that it has no stair steps.
    direction = np.round([-math.sin(math.radians(angle)), math.cos(math.radians(angle))], 12)
    along = np.linspace(-length / 2, length / 2, 64 * math.ceil(length) + 1)[1::2]
    width = 1 - np.abs(direction).max() ** 64
    across = np.linspace(-width / 2, width / 2, 17)[1::2, None]
    y = along * direction[0] + across * direction[1]
    x = along * direction[1] - across * direction[0]
    edges = np.arange(size + 1) - size / 2
    counts = np.histogram2d(y.ravel(), x.ravel(), [edges, edges])[0]
    return PSF(counts + counts[::-1, ::-1])


def _positive(name: str, value: ArrayLike) -> NDArray[np.float64]:
    values = np.atleast_1d(np.asarray(value, dtype=np.float64))
    if not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"{name} is {value!s}. Give a positive number of pixels.")
    return values


def _axis(reach: float, ndim: int = 2) -> NDArray[np.float64]:
    half = max(math.ceil(reach), 0)
    check_size((2 * half + 1,) * ndim)
    return np.arange(-half, half + 1, dtype=np.float64)
