"""Seeded scenes and references that the tests share."""

from functools import cache

import numpy as np
from scipy import ndimage, signal
from skimage import data

from napari_deblur.training.kernels import shake_kernel

OPTICS = {"na": 1.2, "wavelength": 0.52, "immersion_index": 1.33}


def psnr(image, truth, peak=1.0):
    return 10 * np.log10(peak**2 / max(np.mean((np.asarray(image, float) - truth) ** 2), 1e-300))


def lopsided(shape, seed=0):
    kernel = np.random.default_rng(seed).random(shape) ** 3
    kernel[tuple(n // 2 for n in shape)] = 1
    return kernel / kernel.sum()


@cache
def photograph(size=200, extent=13, noise=0.005, seed=7):
    """(blurred, kernel, truth) of a window on a scene that goes on past it."""
    rng = np.random.default_rng(seed)
    scene, kernel = data.camera() / 255 * 0.9 + 0.03, shake_kernel(rng, extent)
    window = np.s_[60 : 60 + size, 140 : 140 + size]
    blurred = signal.fftconvolve(scene, kernel, "same")[window]
    return blurred + rng.normal(0, noise, blurred.shape), kernel, scene[window]


def too_wide(kernel, sigma=1.0):
    return ndimage.gaussian_filter(np.pad(kernel, 3), sigma)


def photons(scene, psf, peak, margin, seed=0):
    """(recorded, truth) in counts, on an offset of 100 with read noise."""
    rng = np.random.default_rng(seed)
    window = (slice(margin, -margin),) * scene.ndim
    light = signal.fftconvolve(scene, np.asarray(psf), "same")[window].clip(0)
    scale = peak / np.quantile(light, 0.999)
    recorded = 100 + rng.poisson(light * scale) + rng.normal(0, 1.5, light.shape)
    return recorded, 100 + scale * scene[window]
