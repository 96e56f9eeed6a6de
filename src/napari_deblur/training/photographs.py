"""Photographic training pairs: a scene, and its estimates from a capture and an inexact PSF."""

from collections.abc import Sequence
from dataclasses import dataclass

import imageio.v3 as iio
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage, signal
from torch import Tensor
from torch.nn import functional

from napari_deblur.network.model import Model
from napari_deblur.network.traits import psf_traits
from napari_deblur.operators.blur import Blur, Grid
from napari_deblur.operators.levels import measure_levels
from napari_deblur.operators.registration import kernel_offset
from napari_deblur.solvers.map_estimate import map_estimates
from napari_deblur.training.example import Example
from napari_deblur.training.kernel_errors import distorted, estimated, noisy_kernel, tidied
from napari_deblur.training.kernels import Kernel, log_uniform, random_kernel, roughened

Plane = NDArray[np.float32]
FRAME = 192
# How often the PSF is exact, distorted, made by Eq. 5 and 6, or estimated from the capture.
ERROR_MIXES = {
    "both": (0.2, 0.15, 0.27, 0.38),
    "synthetic": (0.27, 0.0, 0.73, 0.0),
    "real": (0.27, 0.0, 0.0, 0.73),
}


@dataclass
class Camera:
    """Makes examples from sharp planes that span about 0..1."""

    images: Sequence[Plane]
    model: Model
    psf: Kernel | None = None
    errors: str = "both"

    def example(self, rng: np.random.Generator) -> Example:
        kind, kernel = self.kernel(rng)
        scene, window, blurred, clipped = self.exposure(kernel, FRAME, rng)
        levels = measure_levels(blurred)
        # A patch of a larger image often spans only a part of that image's range.
        span = levels.span ** rng.uniform(0.3, 1)
        noise = levels._replace(span=span).relative_noise * log_uniform(rng, 0.85, 1.2)
        given = torch.from_numpy(self.inexact(kind, kernel, blurred / levels.span, rng)).float()
        truth = torch.from_numpy(scene)
        offset = kernel_offset(given, torch.from_numpy(kernel).float())
        if offset.abs().max() > 0.02:
            truth = Grid(truth.shape, truth).shift(truth, -offset)
        estimates = map_estimates(
            (blurred - levels.offset) / span,
            Blur(given, blurred.shape),
            self.model.lambdas(noise),
            self.model.design.alpha,
            clipped,
        )
        truth = (truth[window][None] - levels.offset) / span
        return Example(
            torch.cat([estimates, torch.full_like(truth, noise), truth]), psf_traits(given)
        )

    def kernel(self, rng: np.random.Generator) -> tuple[str, Kernel]:
        if self.psf is not None:
            return "given", self.psf
        kind, kernel = random_kernel(rng)
        return kind, roughened(kernel, rng) if rng.random() < 0.4 else kernel

    def exposure(
        self, kernel: Kernel, size: int, rng: np.random.Generator
    ) -> tuple[Plane, tuple[slice, slice], Tensor, Tensor]:
        """A scene, the window that the camera sees of it, the image, and where that clipped."""
        margin = max(kernel.shape) // 2 + 8
        window = np.s_[margin:-margin, margin:-margin]
        scene = self.scene(rng, size + 2 * margin)
        light = np.asarray(signal.fftconvolve(scene, kernel, "same"), dtype=np.float64)
        return scene, window, *capture(light[window], rng)

    def scene(self, rng: np.random.Generator, size: int) -> Plane:
        """A random view, as crisp as a downsized photograph or as soft as a lens leaves one."""
        image = self.images[int(rng.integers(len(self.images)))]
        zoom = 1.0 if self.psf is not None or rng.random() < 0.35 else log_uniform(rng, 0.55, 1.6)
        side = round(size / zoom)
        image = np.pad(image, [(0, max(side - n, 0)) for n in image.shape], mode="symmetric")
        y, x = (rng.integers(n - side + 1) for n in image.shape)
        view = torch.from_numpy(image[y : y + side, x : x + side].copy())[None, None]
        scene = functional.interpolate(view, size, mode="bicubic", antialias=True)[0, 0].numpy()
        if self.psf is None and rng.random() < 0.5:  # Harder light.
            steep = np.tanh(rng.uniform(1, 6) * (scene - np.median(scene)))
            scene = rng.uniform(0.7, 1) * (steep - steep.min()) / (np.ptp(steep) + 0.1)
        if self.psf is None and rng.random() < 0.06:
            scene = scene * pattern(rng, size)
        if self.psf is None and rng.random() < 0.6:
            scene = ndimage.gaussian_filter(scene, rng.uniform(0.4, 1.0))
        scene = np.maximum(scene, 0) ** np.float32(log_uniform(rng, 0.8, 1.6))
        if rng.random() < 0.08:
            scene = scene * np.float32(rng.uniform(0, 0.7)) + _lights(rng, size)
        return np.asarray(scene, dtype=np.float32)

    def inexact(
        self, kind: str, kernel: Kernel, blurred: Tensor, rng: np.random.Generator
    ) -> Kernel:
        # A lens's PSF comes from a model or a measurement, and seldom from blind estimation.
        mix = ERROR_MIXES[self.errors] if kind == "shake" else (0.55, 0.4, 0.0, 0.05)
        match rng.choice(4, p=mix):
            case 0:
                return kernel
            case 1:
                return distorted(kernel, rng, rng.uniform(0.1, 1.2))
            case 2:
                depth, variance = rng.uniform(6, 9), rng.uniform(0.5, 0.7)
                if self.errors == "synthetic":
                    return noisy_kernel(kernel, depth=depth, variance=variance, seed=rng)
                rough, variance = distorted(kernel, rng, rng.uniform(0, 1)), rng.uniform(0.1, 0.7)
                smooth = noisy_kernel(rough, depth=depth, variance=variance, seed=rng)
                return tidied(smooth, rng)
            case _:
                return estimated(kernel, blurred, rng)


def capture(light: NDArray[np.floating], rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """What a camera records of blurred light, and where it clipped."""
    level = log_uniform(rng, 0.002, 0.012) if rng.random() < 0.8 else log_uniform(rng, 0.012, 0.05)
    noise = rng.normal(size=light.shape)
    if rng.random() < 0.3:  # Demosaicing and resampling correlate neighbours.
        noise = ndimage.gaussian_filter(noise, rng.uniform(0.3, 1.0 if level < 0.006 else 0.55))
        noise /= noise.std()
    if rng.random() < 0.4:  # Shot noise grows with the light.
        noise *= np.sqrt(np.maximum(light, 0) / (light.mean() + 0.02) + rng.uniform(0.05, 0.5))
    image = np.minimum(light + level * noise, 1)
    if rng.random() < 0.06:
        stored = np.rint(np.maximum(image, 0) * 255).astype(np.uint8)
        encoded = iio.imwrite(
            "<bytes>", stored, extension=".jpg", quality=int(rng.integers(75, 98))
        )
        image = iio.imread(encoded) / 255
    recorded = torch.from_numpy(image).float()
    return recorded, recorded >= 1


def pattern(rng: np.random.Generator, size: int, fineness: float = 0.4) -> Plane:
    """Stripes or a lattice over a part of the scene; their echoes look like a kernel's."""
    places = np.indices((size, size))
    waves = [np.tensordot(rng.normal(0, fineness, 2), places, 1) for _ in range(rng.integers(1, 3))]
    lattice = np.prod(
        [np.tanh(3 * (np.cos(wave) + rng.uniform(0, 0.8))) / 2 + 0.5 for wave in waves], 0
    )
    covered = np.tensordot(rng.normal(size=2), places - rng.uniform(0, size), 1) > 0
    return np.asarray(1 - rng.uniform(0.3, 0.9) * covered * (1 - lattice), dtype=np.float32)


def _lights(rng: np.random.Generator, size: int) -> Plane:
    """Small sources on black: fluorescent spots, or lamps bright enough to clip."""
    lights = np.zeros((size, size), dtype=np.float32)
    count = int(log_uniform(rng, 3, 120))
    places = tuple(rng.integers(size, size=(2, count)))
    width = rng.uniform(0.5, 2)
    peak = log_uniform(rng, 0.5, 12) * 2 * np.pi * width**2
    lights[places] = peak * np.exp(rng.uniform(-3.4, 0, count))
    return np.asarray(ndimage.gaussian_filter(lights, width))
