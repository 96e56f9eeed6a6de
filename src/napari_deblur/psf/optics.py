"""A description of a microscope, checked when it is made."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

MODALITIES = ("widefield", "confocal", "spinning_disk", "two_photon", "light_sheet")
ABERRATIONS = (
    "defocus",
    "astigmatism",
    "oblique_astigmatism",
    "coma_x",
    "coma_y",
    "trefoil",
    "oblique_trefoil",
    "spherical",
)


@dataclass(frozen=True)
class Optics:
    """The keywords of `optical_psf`, which explains them. Lengths are in micrometres."""

    na: float
    wavelength: float
    immersion_index: float
    modality: str = "widefield"
    excitation: float | None = None
    pinhole: float = 1.0
    sheet_thickness: float = 2.0
    sample_index: float | None = None
    depth: float = 0.0
    aberrations: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        spelt = self.modality.lower().replace("-", "_").replace(" ", "_")
        object.__setattr__(self, "modality", spelt)
        if self.modality not in MODALITIES:
            raise ValueError(
                f"There is no PSF model for the modality {self.modality!r}. "
                f"Choose among {', '.join(MODALITIES)}, or give a measured PSF."
            )
        for name in ("wavelength", "excitation"):
            value = getattr(self, name)
            if value is not None and not 0.2 <= value <= 2.5:
                guess = f" For {value:g} nm, give {value / 1000:g}." if value > 100 else ""
                raise ValueError(
                    f"The {name} is {value:g}, but it must be in micrometres (0.2 to 2.5), "
                    f"not nanometres or metres.{guess}"
                )
        for name in ("immersion_index", "sample_index"):
            value = getattr(self, name)
            if value is not None and not 1 <= value <= 2:
                raise ValueError(f"The {name} is {value:g}. Air has 1, water 1.33, oil 1.515.")
        if not 0.02 <= self.na < self.immersion_index:
            raise ValueError(
                f"The NA is {self.na:g}, but it must be positive and below the immersion index, "
                f"{self.immersion_index:g}. Check the objective and its immersion medium."
            )
        if not 0 < self.pinhole <= 20:
            raise ValueError(f"The pinhole is {self.pinhole:g}. Give it in Airy units, up to 20.")
        if not (0 < self.sheet_thickness < 100 and 0 <= self.depth < 5000):
            raise ValueError(
                f"The sheet's thickness is {self.sheet_thickness:g} and the depth {self.depth:g}. "
                "Give both in micrometres, and neither below zero."
            )
        for name, value in self.aberrations.items():
            if name not in ABERRATIONS or not abs(value) <= 10:
                raise ValueError(
                    f"The aberration {name}={value} is not understood. Give radians RMS, "
                    f"up to 10, for any of {', '.join(ABERRATIONS)}."
                )

    def describe(self) -> str:
        """The NA and the aberrations, which are what a fit changes."""
        terms = [(name.replace("_", " "), n) for name, n in self.aberrations.items() if round(n, 2)]
        return ", ".join([f"NA {self.na:.2f}", *(f"{name} {n:+.2f} rad" for name, n in terms)])

    @property
    def excitation_wavelength(self) -> float:
        """As given, or typical of a dye with this emission."""
        typical = 1.75 if self.modality == "two_photon" else 0.93
        return self.excitation or typical * self.wavelength

    @property
    def imaging_wavelength(self) -> float:
        return self.excitation_wavelength if self.modality == "two_photon" else self.wavelength

    @property
    def aperture(self) -> float:
        """The NA that light from inside the sample can fill."""
        inside = self.sample_index if self.depth and self.sample_index else math.inf
        return min(self.na, 0.995 * inside)

    @property
    def nyquist(self) -> tuple[float, float]:
        """The steps in depth and across that sample everything a widefield objective passes."""
        index, wavelength = self.immersion_index, self.imaging_wavelength
        axial = wavelength / (2 * (index - math.sqrt(index**2 - self.aperture**2)))
        return axial, wavelength / (4 * self.aperture)


def missing_optics(known: Mapping[str, object], spacing: Sequence[float | None]) -> list[str]:
    """What else a PSF takes, in a microscopist's words."""
    needed = {"na": "NA", "wavelength": "emission wavelength", "immersion_index": "immersion index"}
    missing = [word for name, word in needed.items() if name not in known]
    missing += ["pixel size"] * (None in spacing[-2:])
    return missing + ["Z step"] * (len(spacing) == 3 and spacing[0] is None)


def checked_spacing(spacing: Iterable[float], ndim: int | None = None) -> tuple[float, ...]:
    try:
        steps = tuple(float(step) for step in spacing)
    except TypeError:
        steps = ()
    if len(steps) not in ((2, 3) if ndim is None else (ndim,)) or not all(
        0 < step < math.inf for step in steps
    ):
        wanted = {2: "(Y, X)", 3: "(Z, Y, X)", None: "(Y, X) or (Z, Y, X)"}.get(ndim)
        raise ValueError(f"The spacing is {spacing}. Give positive micrometres as {wanted}.")
    return steps
