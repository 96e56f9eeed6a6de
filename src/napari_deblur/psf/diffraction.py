"""The vectorial diffraction model behind `optical_psf`, differentiable in its aberrations."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from napari_deblur.operators.blur import Grid, fast_shape
from napari_deblur.psf.optics import Optics

# The distance between a spinning disk's pinholes, in pinhole diameters.
DISK_PITCH = 5.0


def intensity(
    optics: Optics,
    spacing: Sequence[float],
    shape: Sequence[int],
    terms: Mapping[str, Tensor | float] | None = None,
    device: torch.device | str = "cpu",
) -> Tensor:
    """The PSF on a 2D or 3D grid of odd sizes, with unit sum.

    `terms` take the place of the optics' aberrations, and may hold tensors to differentiate by.
    """
    terms = optics.aberrations if terms is None else terms
    planes, step = (shape[0], spacing[0]) if len(shape) == 3 else (1, 0.0)
    z = (torch.arange(planes, device=device, dtype=torch.float32) - planes // 2) * step
    # Sample finely enough that a pixel's mean is its integral.
    finest = optics.nyquist[1] / (1 if optics.modality in ("widefield", "light_sheet") else 1.4)
    fine = [1 if d <= 1.1 * finest else math.ceil(1.5 * d / finest) for d in spacing[-2:]]
    y, x = (
        (torch.arange(n * f, device=device, dtype=torch.float32) - (n * f - 1) / 2) * d / f
        for n, f, d in zip(shape[-2:], fine, spacing[-2:], strict=True)
    )
    planes_at_once = max(2**20 // (len(y) * len(x)), 1)
    parts = [_system(optics, terms, part, y, x) for part in torch.split(z, planes_at_once)]
    psf = functional.avg_pool2d(torch.cat(parts), (fine[0], fine[1])).reshape(tuple(shape))
    return psf / psf.sum()


def _system(
    optics: Optics, terms: Mapping[str, Tensor | float], z: Tensor, y: Tensor, x: Tensor
) -> Tensor:
    """The product of the illumination and the detection."""

    def focus(wavelength: float) -> Tensor:
        return _focus(optics, terms, wavelength, z, y, x)

    match optics.modality:
        case "widefield":
            return focus(optics.wavelength)
        case "two_photon":
            return focus(optics.excitation_wavelength).square()
        case "light_sheet":
            sheet = 0.5 ** (2 * z / optics.sheet_thickness) ** 2
            return focus(optics.wavelength) * sheet[:, None, None]
        case _:
            passed = _through_pinholes(optics, focus(optics.wavelength), y, x)
            return focus(optics.excitation_wavelength) * passed


def _through_pinholes(optics: Optics, light: Tensor, y: Tensor, x: Tensor) -> Tensor:
    diameter = optics.pinhole * 1.22 * optics.wavelength / optics.na
    dy, dx = float(y[1] - y[0]), float(x[1] - x[0])
    y, x = (
        d * (torch.arange(len(a) | 1, device=a.device) - len(a) // 2) for a, d in ((y, dy), (x, dx))
    )
    if optics.modality == "spinning_disk":
        pitch = DISK_PITCH * diameter
        y, x = ((a + pitch / 2) % pitch - pitch / 2 for a in (y, x))
    holes = ((diameter / 2 - torch.hypot(y[:, None], x)) / dx + 0.5).clamp(0, 1)
    grid = Grid(fast_shape([3 * n // 2 + 1 for n in light.shape[1:]]), light)
    passed = grid.ifft(grid.fft(light) * grid.transfer(holes / holes.sum()))
    return passed[:, : light.shape[1], : light.shape[2]].clamp(min=0)


def _focus(
    optics: Optics,
    terms: Mapping[str, Tensor | float],
    wavelength: float,
    z: Tensor,
    y: Tensor,
    x: Tensor,
) -> Tensor:
    """The Richards-Wolf integral for unpolarised light, as two matrix products a plane."""
    na, index, k = optics.aperture, optics.immersion_index, 2 * math.pi / wavelength
    # A sampled pupil repeats the image, and the repeats must lie beyond the cone of light.
    half_width = float(max(y.max(), x.max()))
    cone = float(z.abs().max()) * min(na / math.sqrt(index**2 - na**2), 3.0)
    period = 1.15 * (half_width + max(cone, 1.2 * half_width)) + 8 * wavelength / na
    samples = 2 * math.ceil(period * na / wavelength) + 3
    u = (
        torch.linspace(-1, 1, samples, device=z.device, dtype=z.dtype)
        * (samples - 1)
        / (samples - 3)
    )
    rho, phi = torch.hypot(u[:, None], u), torch.atan2(-u[:, None], u)
    pupil = ((1 - rho) / (u[1] - u[0]) + 0.5).clamp(0, 1)
    rho = rho.clamp(max=1)
    sine = rho * na / index
    cosine = (1 - sine**2).sqrt()
    phase = k * _mismatch(optics, rho, cosine, pupil)
    for name, amount in terms.items():
        phase = phase + amount * optics.wavelength / wavelength * zernike(name, rho, phi)
    # Five components, whose squares add up to the mean over two polarisations.
    bend = (1 - cosine) / 2
    components = torch.stack(
        [
            (1 + cosine) / 2,
            bend * torch.cos(2 * phi),
            bend * torch.sin(2 * phi),
            sine * torch.cos(phi) / math.sqrt(2),
            sine * torch.sin(phi) / math.sqrt(2),
        ]
    ) * (pupil / cosine.sqrt() / pupil.sum())
    waves = torch.exp(1j * (phase + k * index * cosine * z[:, None, None]))
    down, across = (torch.exp(1j * k * na * a[:, None] * u) for a in (y, x))
    fields = (down @ ((waves * component) @ across.T) for component in components)
    return sum((field.real**2 + field.imag**2 for field in fields), z.new_zeros(()))


def _mismatch(optics: Optics, rho: Tensor, cosine: Tensor, pupil: Tensor) -> Tensor:
    """The extra path through a sample of another index, less what refocusing removes."""
    inside = optics.sample_index or optics.immersion_index
    axial = (inside**2 - (rho * optics.aperture) ** 2).clamp(min=0).sqrt()
    path = optics.depth * (axial - optics.immersion_index * cosine)
    refocus = cosine - (cosine * pupil).sum() / pupil.sum()
    return path - refocus * (path * refocus * pupil).sum() / (refocus**2 * pupil).sum()


def zernike(name: str, rho: Tensor, phi: Tensor) -> Tensor:
    """A Zernike polynomial with unit RMS over the pupil."""
    match name:
        case "defocus":
            return math.sqrt(3) * (2 * rho**2 - 1)
        case "spherical":
            return math.sqrt(5) * (6 * rho**4 - 6 * rho**2 + 1)
        case "coma_x" | "coma_y":
            radial, order = math.sqrt(8) * (3 * rho**3 - 2 * rho), 1
        case "astigmatism" | "oblique_astigmatism":
            radial, order = math.sqrt(6) * rho**2, 2
        case _:
            radial, order = math.sqrt(8) * rho**3, 3
    turned = name == "coma_y" or name.startswith("oblique")
    return radial * (torch.sin(order * phi) if turned else torch.cos(order * phi))
