"""Simulated acquisitions with a known truth, and plain Richardson-Lucy as the baseline."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy import fft, signal
from scoring import Array

import napari_deblur as nd

OFFSET, READ_NOISE = 100.0, 1.5
SPACING = (0.25, 0.1, 0.1)


def widefield(spacing: Sequence[float] = SPACING, **aberrations: float) -> nd.PSF:
    return nd.optical_psf(
        spacing=spacing,
        na=1.2,
        wavelength=0.52,
        immersion_index=1.33,
        aberrations=aberrations,
        shape=(33, 65, 65)[-len(spacing) :],
    )


def acquire(
    scene: Array, psf: Any, photons: float, margins: Sequence[int], seed: int = 0
) -> tuple[Array, Array]:
    """The counts in a window on the scene, and the truth in the same units."""
    rng = np.random.default_rng(seed)
    window = tuple(slice(n, -n) for n in margins)
    light = signal.fftconvolve(scene, np.asarray(psf), "same")[window].clip(0)
    scale = photons / np.quantile(light, 0.999)
    counts = OFFSET + rng.poisson(scale * light) + rng.normal(0, READ_NOISE, light.shape)
    return counts.astype(np.float32), OFFSET + scale * scene[window]


def padded_plain(image: Array, psf: Any, device: str = "cpu") -> Iterator[torch.Tensor]:
    """Textbook iterates on a mirror-padded image. It is told the camera's offset."""
    kernel = torch.tensor(np.asarray(psf), device=device)
    sizes = [
        fft.next_fast_len(n + k - 1, True) for n, k in zip(image.shape, kernel.shape, strict=True)
    ]
    pads = [((s - n) // 2, s - n - (s - n) // 2) for s, n in zip(sizes, image.shape, strict=True)]
    window = tuple(slice(before, -after) for before, after in pads)
    data = torch.tensor(np.pad(image - OFFSET, pads, "reflect"), device=device).clamp(min=0)
    placed = torch.zeros_like(data)
    placed[tuple(map(slice, kernel.shape))] = kernel
    otf = torch.fft.rfftn(placed.roll([-(n // 2) for n in kernel.shape], list(range(image.ndim))))
    scene = torch.full_like(data, float(data.mean()))
    while True:
        seen = torch.fft.irfftn(torch.fft.rfftn(scene) * otf, sizes).clamp_(min=1e-6)
        scene *= torch.fft.irfftn(torch.fft.rfftn(data / seen) * otf.conj(), sizes)
        yield scene[window] + OFFSET
