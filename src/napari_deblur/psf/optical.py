"""A microscope's PSF from its optics."""

import math
from collections.abc import Mapping, Sequence

from napari_deblur.psf.core import PSF
from napari_deblur.psf.optics import Optics, checked_spacing
from napari_deblur.psf.repairs import check_size

MOST_HALF_WIDTH, MOST_HALF_DEPTH = 96, 48
# Past this many finest details across its support, a PSF takes minutes to compute.
MOST_DETAILS = 1500


def optical_psf(
    *,
    spacing: Sequence[float],
    na: float,
    wavelength: float,
    immersion_index: float,
    modality: str = "widefield",
    excitation: float | None = None,
    pinhole: float = 1.0,
    sheet_thickness: float = 2.0,
    sample_index: float | None = None,
    depth: float = 0.0,
    aberrations: Mapping[str, float] | None = None,
    shape: Sequence[int] | None = None,
) -> PSF:
    """Compute a fluorescence microscope's PSF by vectorial diffraction. Lengths are in µm.

    Parameters
    ----------
    spacing
        The image's steps, (Y, X) for the focal plane's PSF or (Z, Y, X) for a 3D one.
    na, immersion_index
        The objective's numerical aperture, and its medium's refractive index.
    wavelength, excitation
        Of the emitted and the exciting light. `excitation` defaults to 0.93 times
        `wavelength`, or 1.75 times it for two photons.
    modality
        "widefield", "confocal", "spinning_disk", "two_photon" or "light_sheet" (deskewed).
    pinhole
        Its diameter in Airy units, for confocal and spinning disk.
    sheet_thickness
        The light sheet's full width at half maximum.
    sample_index, depth
        The sample's refractive index, and how far inside it the focus is.
    aberrations
        Radians RMS at `wavelength`, for any of "defocus", "astigmatism", "oblique_astigmatism",
        "coma_x", "coma_y", "trefoil", "oblique_trefoil" and "spherical".
    shape
        In pixels; by default, enough to hold the light that matters.

    Examples
    --------
    >>> optical_psf(spacing=(0.1, 0.1), na=1.2, wavelength=0.52, immersion_index=1.33).ndim
    2
    """
    optics = Optics(
        na,
        wavelength,
        immersion_index,
        modality,
        excitation,
        pinhole,
        sheet_thickness,
        sample_index,
        depth,
        dict(aberrations or {}),
    )
    return psf_of(optics, checked_spacing(spacing), shape)


def psf_of(optics: Optics, spacing: tuple[float, ...], shape: Sequence[int] | None = None) -> PSF:
    from napari_deblur.psf.diffraction import intensity

    finest = (optics.nyquist[0], *[optics.nyquist[1]] * 2)[-len(spacing) :]
    coarseness = max(step / limit for step, limit in zip(spacing, finest, strict=True))
    if spacing[-1] > 60 * finest[-1] or spacing[-1] < finest[-1] / 30:
        raise ValueError(
            f"The spacing is {spacing} µm, but these optics resolve {2 * finest[-1]:.2g} µm. "
            "Give it in micrometres in the sample, not in nanometres or on the camera's chip."
        )
    shape = support(optics, spacing) if shape is None else tuple(shape)
    if len(shape) != len(spacing) or min(shape) < 1 or min(shape[-2:]) < 2:
        raise ValueError(f"The shape is {shape}. Give a size for each step of the spacing.")
    check_size(shape)
    if max(shape[-2:]) * spacing[-1] > MOST_DETAILS * finest[-1]:
        raise ValueError(f"A PSF of {shape} px at {spacing} µm is too wide. Give a smaller shape.")
    notes = []
    if coarseness > 3:
        wanted = " × ".join(f"{limit:.3g}" for limit in finest)
        notes.append(
            f"The sampling is {coarseness:.1f} times coarser than Nyquist ({wanted} µm), "
            "so little detail can be recovered."
        )
    weights = intensity(optics, spacing, [n | 1 for n in shape]).numpy()
    return PSF(weights[tuple(slice(n) for n in shape)], spacing, optics, tuple(notes))


def support(optics: Optics, spacing: Sequence[float]) -> tuple[int, ...]:
    """Odd sizes that hold the rings, the aberrations' spread and the nearer out-of-focus light."""
    axial, lateral = optics.nyquist
    mismatch = abs((optics.sample_index or optics.immersion_index) - optics.immersion_index)
    spread = sum(abs(amount) for amount in optics.aberrations.values())
    spread += min(2 * optics.depth * mismatch * optics.aperture**4 / optics.wavelength / 10, 4)
    hazy = optics.modality in ("widefield", "light_sheet", "spinning_disk")
    radius = lateral * ((32 if hazy else 14) + 12 * spread)
    halves = []
    if len(spacing) == 3:
        depth = axial * ((16 if hazy else 7) + 4 * spread)
        if optics.modality == "widefield":
            # A plane gets as much light from far as from near. What a short PSF leaves
            # unexplained would turn into bright end planes.
            depth = max(depth, min(40 * axial, 24 * spacing[0] - 1e-6))
        if optics.modality == "light_sheet":
            depth = min(depth, 1.3 * optics.sheet_thickness)
        halves.append(min(math.ceil(depth / spacing[0]), MOST_HALF_DEPTH))
        if optics.modality in ("widefield", "light_sheet"):
            slope = optics.aperture / math.sqrt(optics.immersion_index**2 - optics.aperture**2)
            radius = max(radius, 0.6 * min(slope, 1.3) * halves[0] * spacing[0])
    halves += [min(max(math.ceil(radius / step), 2), MOST_HALF_WIDTH) for step in spacing[-2:]]
    return tuple(2 * half + 1 for half in halves)
