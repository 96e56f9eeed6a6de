"""Fluorescence training pairs: a specimen, and its Richardson-Lucy iterates from few photons."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy import ndimage, signal

from napari_deblur.api import methods
from napari_deblur.api.functions import resolve_settings
from napari_deblur.network.model import Model
from napari_deblur.network.traits import psf_traits
from napari_deblur.operators.blur import Blur
from napari_deblur.psf.core import PSF
from napari_deblur.psf.models import gaussian_psf
from napari_deblur.psf.optical import psf_of, support
from napari_deblur.psf.optics import MODALITIES, Optics
from napari_deblur.solvers.richardson_lucy import ladder
from napari_deblur.training.example import Example
from napari_deblur.training.kernels import Kernel, log_uniform
from napari_deblur.training.specimens import Volume, specimen

FRAMES = {2: (160, 160), 3: (32, 64, 64)}
MARGINS = {2: (24, 24), 3: (10, 20, 20)}
LARGEST_PSFS: dict[int, list[tuple[int, ...]]] = {2: [(65, 65)], 3: [(33, 65, 65), (49, 81, 81)]}
OBJECTIVES = (
    (0.5, 1.0),
    (0.8, 1.0),
    (0.95, 1.0),
    (1.0, 1.33),
    (1.2, 1.33),
    (1.3, 1.515),
    (1.42, 1.515),
)


@dataclass
class Microscope:
    """Makes examples from sharp images that span about 0..1, and from simulated specimens."""

    images: Sequence[Volume]
    model: Model
    psf: Kernel | None = None
    # The share of scenes that are the given images.
    real: float = 0.6
    known: list[tuple[PSF, PSF, float]] = field(default_factory=list)

    def example(self, rng: np.random.Generator) -> Example:
        ndim = self.model.design.ndim
        true, given, stretch = self.psfs(rng)
        shape = [n + 2 * m for n, m in zip(FRAMES[ndim], MARGINS[ndim], strict=True)]
        scene = self.scene(rng, shape, stretch)
        window = tuple(slice(m, -m) for m in MARGINS[ndim])
        light = signal.fftconvolve(scene, true.data, "same")[window].clip(0)
        bright = max(float(np.quantile(light, 0.999)), 0.2 * float(light.max()), 1e-3)
        photons = log_uniform(rng, 10, 10_000) if rng.random() < 0.5 else log_uniform(rng, 30, 2000)
        scale = photons / bright
        background = photons * log_uniform(rng, 0.003, 0.5) * (rng.random() < 0.35)
        image = rng.poisson(light * scale + background) + rng.uniform(0.3, 3) * rng.normal(
            size=light.shape
        )
        if rng.random() < 0.1:
            image = (
                light * scale
                + background
                + rng.uniform(0.1, 1) * photons**0.5 * rng.normal(size=light.shape)
            )
        recorded = image.astype(np.float32)
        [settings] = resolve_settings(
            recorded, given, method="map", refine=False, device="cpu"
        ).channels
        prepared = methods.prepare(torch.from_numpy(recorded)[None, None], settings)
        blur, counts = Blur(prepared.psf, recorded.shape), methods.counts_of(prepared, settings)
        estimates, noise, _ = ladder(counts, blur, self.model.rungs(counts.gain))
        truth = torch.from_numpy(
            (scene[window] * scale + background - settings.offset) / settings.span
        )
        planes = torch.cat([estimates[:, 0, 0], noise[0], truth[None].float()])
        return Example(planes, psf_traits(prepared.psf))

    def psfs(self, rng: np.random.Generator) -> tuple[PSF, PSF, float]:
        """The true PSF, the one given, and the step in depth over the step across."""
        if self.psf is not None:
            wrong = ndimage.gaussian_filter(self.psf, rng.uniform(0, 0.6) * rng.integers(2))
            return PSF(wrong), PSF(self.psf), 2.0
        if len(self.known) < 10 or rng.random() < 0.3:
            self.known = [*self.known[-300:], _random_psfs(rng, self.model.design.ndim)]
            return self.known[-1]
        return self.known[rng.integers(len(self.known))]

    def scene(self, rng: np.random.Generator, shape: Sequence[int], stretch: float) -> Volume:
        if not self.images or rng.random() > self.real:
            return specimen(rng, shape, stretch=stretch)
        image = self.images[int(rng.integers(len(self.images)))]
        image = np.pad(
            image,
            [(0, max(a - b, 0)) for a, b in zip(shape, image.shape, strict=True)],
            "symmetric",
        )
        views = []
        for _ in range(2):
            starts = [rng.integers(b - a + 1) for a, b in zip(shape, image.shape, strict=True)]
            views.append(image[tuple(slice(s, s + n) for s, n in zip(starts, shape, strict=True))])
        return np.asarray(max(views, key=lambda view: float(view.std())).clip(0))


def _random_psfs(rng: np.random.Generator, ndim: int) -> tuple[PSF, PSF, float]:
    if rng.random() < 0.12:
        width, stretch = log_uniform(rng, 0.7, 3), rng.uniform(1, 3)
        sigmas = np.array([min(width * rng.uniform(0.7, 2), 4), width, width][-ndim:])
        error = np.exp(rng.normal(0, 0.08, ndim) * rng.integers(2))
        return gaussian_psf(sigmas.tolist()), gaussian_psf((sigmas * error).tolist()), stretch
    na, index = OBJECTIVES[rng.integers(len(OBJECTIVES))]
    modality = str(rng.choice(MODALITIES, p=[0.64, 0.2, 0.06, 0.05, 0.05]))
    sizes = {
        "spherical": 0.5,
        "coma_x": 0.15,
        "coma_y": 0.15,
        "astigmatism": 0.15,
        "oblique_astigmatism": 0.15,
    }
    if ndim == 2:
        sizes |= {"spherical": 0.15, "defocus": 0.3}
    severity = rng.uniform(0.3, 1.4) * (rng.random() < 0.55)
    terms = {name: severity * rng.normal(0, size) for name, size in sizes.items()}
    optics = Optics(
        na,
        0.52,
        index,
        modality,
        pinhole=log_uniform(rng, 0.6, 2),
        sheet_thickness=rng.uniform(1.5, 5),
        aberrations=terms,
    )
    axial, lateral = optics.nyquist
    across = lateral * log_uniform(rng, 0.3 if ndim == 2 else 0.5, 1.8)
    spacing = (axial * log_uniform(rng, 0.45, 1.6), across, across)[-ndim:]
    shape = np.minimum(support(optics, spacing), rng.choice(LARGEST_PSFS[ndim])).tolist()
    true = given = psf_of(optics, spacing, shape)
    if rng.random() < 0.45:  # What a fit leaves uncorrected.
        left = rng.uniform(0.1, 0.6)
        wrong = {name: terms[name] + left * rng.normal(0, size) for name, size in sizes.items()}
        given = psf_of(
            replace(optics, na=na * rng.uniform(0.97, 1.03), aberrations=wrong), spacing, shape
        )
    return true, given, float(np.clip(spacing[0] / across, 1, 4))
