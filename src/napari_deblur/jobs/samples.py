"""Sample images with inexact PSFs, made from scikit-image's bundled pictures or simulated."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, signal

from napari_deblur.io.image import Image
from napari_deblur.psf.core import PSF
from napari_deblur.psf.optical import optical_psf
from napari_deblur.training.kernels import shake_kernel
from napari_deblur.training.specimens import specimen


class Sample(NamedTuple):
    blurred: Image
    psf: PSF
    truth: NDArray[np.floating]


def camera_shake() -> Sample:
    """A shaken photograph, with a kernel as a blind method would estimate it."""
    from skimage.data import astronaut

    rng = np.random.default_rng(7)
    scene, kernel = astronaut().astype(np.float32), shake_kernel(rng, 19)
    window = np.s_[16:-112, 48:-80]
    blurred = signal.fftconvolve(scene, kernel[..., None], "same", axes=(0, 1))[window]
    recorded = np.rint(blurred + rng.normal(0, 1.5, blurred.shape)).clip(0, 255).astype(np.uint8)
    uneven = kernel * np.exp(4 * ndimage.gaussian_filter(rng.normal(size=kernel.shape), 3))
    guess = ndimage.gaussian_filter(uneven, 0.9)
    guess *= guess > 0.08 * guess.max()
    drift = np.subtract(ndimage.center_of_mass(kernel), ndimage.center_of_mass(guess))
    return Sample(Image(recorded, "YXS"), PSF(ndimage.shift(guess, drift, order=1)), scene[window])


def defocused_filaments() -> Sample:
    """A fluorescence image that is slightly out of focus, with the PSF of a focused one."""
    return _micrograph((320, 320), (0.065, 0.065), {"defocus": 0.5})


def aberrated_stack() -> Sample:
    """A widefield stack with spherical aberration, with the PSF of an ideal objective."""
    return _micrograph((36, 128, 128), (0.25, 0.1, 0.1), {"spherical": 0.6})


def _micrograph(
    shape: tuple[int, ...], spacing: tuple[float, ...], aberrations: dict[str, float]
) -> Sample:
    rng = np.random.default_rng(2)
    ideal, true = (
        optical_psf(
            spacing=spacing,
            na=1.2,
            wavelength=0.52,
            immersion_index=1.33,
            aberrations=terms,
            shape=(33, 65, 65)[-len(shape) :],
        )
        for terms in ({}, aberrations)
    )
    scene = specimen(rng, [n + 24 for n in shape], "filaments", spacing[0] / spacing[-1])
    window = (slice(12, -12),) * len(shape)
    light = signal.fftconvolve(scene, true.data, "same")[window].clip(0)
    scale = 500 / np.quantile(light, 0.999)
    recorded = np.rint(100 + rng.poisson(light * scale) + rng.normal(0, 1.5, shape)).astype(
        np.uint16
    )
    return Sample(
        Image(recorded, "ZYX"[-len(shape) :], spacing), ideal, 100 + scale * scene[window]
    )
