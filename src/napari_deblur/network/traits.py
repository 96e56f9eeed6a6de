"""What the network is told about the PSF."""

import math

import torch
from torch import Tensor

from napari_deblur.operators.blur import Grid, fast_shape

BANDS = (0.15, 0.35, 0.6, 0.9, 1.25, 1.65, 2.1, 2.6, math.pi)
TRAITS = 2 * (len(BANDS) - 1) + 1


def psf_traits(psf: Tensor) -> Tensor:
    """A PSF's typical and strongest response in each frequency band, and its asymmetry.

    They say how much noise the estimates amplify, and how far the PSF can be trusted: an
    estimate of camera shake is smoother than the trace itself.
    """
    grid = Grid(fast_shape([max(n, 96 if psf.ndim == 2 else 48) for n in psf.shape]), psf)
    otf = grid.transfer(psf)
    radius = grid.frequency_vectors.square().sum(0).sqrt().flatten()
    edges = psf.new_tensor(BANDS)[:, None]
    inside = (radius > edges[:-1]) & (radius <= edges[1:])
    response = otf.abs().flatten() * inside
    typical = (response.square().sum(1) / inside.sum(1)).sqrt()
    floor, middle, spread = (0.02, -1.8, 0.8) if psf.ndim == 2 else (0.001, -3.5, 1.5)
    levels = (torch.cat([typical, response.amax(1)]) + floor).log()
    return torch.cat([(levels - middle) / spread, psf.new_tensor([min(6 * asymmetry(psf), 2) - 1])])


def asymmetry(psf: Tensor) -> float:
    """Zero for a kernel that, convolved with itself, peaks as high as its autocorrelation."""
    grid = Grid(fast_shape([n * 3 // 2 for n in psf.shape]), psf)
    return 1 - float(grid.ifft(grid.fft(psf) ** 2).max() / psf.square().sum())
