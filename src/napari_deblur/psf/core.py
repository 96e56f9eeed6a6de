"""The PSF type."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from napari_deblur.io.atomic import whole_file
from napari_deblur.psf.optics import Optics, checked_spacing
from napari_deblur.psf.repairs import repaired

FORMAT = 1


@dataclass(frozen=True, eq=False, repr=False)
class PSF:
    """A point-spread function for true convolution, with its origin at ``n // 2``.

    It works with `numpy.asarray`. Make one with `load_psf`, a model such as `gaussian_psf`
    or `optical_psf`, or `as_psf`.

    Attributes
    ----------
    data
        Non-negative float32 weights that sum to one; read-only.
    spacing
        Micrometres along each axis, if known.
    optics
        The microscope that it was computed for, if it was.
    notes
        What was repaired, measured or noticed in making it.
    """

    data: NDArray[np.floating[Any]]
    spacing: tuple[float, ...] | None = None
    optics: Optics | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        weights = np.asarray(self.data, dtype=np.float64)
        total = weights.sum()
        if not (np.isfinite(total) and total > 0 and weights.min() >= 0):
            raise ValueError("A PSF needs finite, non-negative weights. as_psf() repairs an array.")
        # Weights that already sum to one stay as they are, so that saving and loading is exact.
        data = (weights if abs(total - 1) < 1e-6 else weights / total).astype(np.float32, order="C")
        data.flags.writeable = False
        object.__setattr__(self, "data", data)
        if self.spacing is not None:
            object.__setattr__(self, "spacing", checked_spacing(self.spacing, data.ndim))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def ndim(self) -> int:
        return self.data.ndim

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.data, dtype=dtype, copy=copy is not False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PSF) and np.array_equal(self.data, other.data)

    def __repr__(self) -> str:
        return f"<PSF, {self.describe()}>"

    def describe(self) -> str:
        """Its size, in words."""
        size = " × ".join(map(str, self.shape)) + " px"
        steps = " × ".join(f"{step:.3g}" for step in self.spacing or ())
        return f"{size} of {steps} µm" if steps else size

    def record(self) -> dict[str, Any]:
        """Everything but the weights, ready for JSON."""
        optics = asdict(self.optics) if self.optics else None
        return {"spacing": self.spacing, "optics": optics, "notes": self.notes}

    @classmethod
    def from_record(cls, data: ArrayLike, record: Mapping[str, Any]) -> PSF:
        optics = Optics(**record["optics"]) if record["optics"] else None
        return cls(np.asarray(data), record["spacing"], optics, tuple(record["notes"]))

    def save(self, path: str | PathLike[str]) -> None:
        """Write .tif, which keeps the spacing and optics, or .npy, .mat, .csv, .txt or .png."""
        path = Path(path)
        suffix = path.suffix.lower()
        formats = [".tif", ".tiff", ".npy", ".mat"] + [".csv", ".txt", ".png"] * (self.ndim == 2)
        if suffix not in formats:
            raise ValueError(
                f"A {self.ndim}D PSF cannot be saved as {path.name}. Use {', '.join(formats)}."
            )
        with whole_file(path) as partial:
            if suffix == ".npy":
                with partial.open("wb") as file:
                    np.save(file, self.data)
            elif suffix == ".mat":
                from scipy.io import savemat

                savemat(partial, {"psf": np.moveaxis(self.data, 0, 2 * (self.ndim - 2))})
            elif suffix == ".png":
                import imageio.v3 as iio

                iio.imwrite(partial, np.rint(self.data / self.data.max() * 65535).astype(np.uint16))
            elif suffix in (".csv", ".txt"):
                np.savetxt(partial, self.data, "%.9g", "," if suffix == ".csv" else " ")
            else:
                self._save_tiff(partial)

    def _save_tiff(self, path: Path) -> None:
        import tifffile

        info = json.dumps({"napari-deblur": {"format": FORMAT, "psf": self.record()}})
        metadata: dict[str, Any] = {"axes": "ZYX"[-self.ndim :], "Info": info}
        resolution = None
        if self.spacing:
            metadata |= {"unit": "um", "spacing": self.spacing[0]}
            resolution = (1 / self.spacing[-1], 1 / self.spacing[-2])
        tifffile.imwrite(path, self.data, imagej=True, resolution=resolution, metadata=metadata)


def as_psf(psf: PSF | ArrayLike, *, spacing: Sequence[float] | None = None) -> PSF:
    """Check and repair an array, and return it as a `PSF` whose `notes` list the repairs.

    Examples
    --------
    >>> as_psf([[0, 2, 0], [2, 8, 2], [0, 2, 0]]).data[1].tolist()
    [0.125, 0.5, 0.125]
    """
    if isinstance(psf, PSF):
        return psf if spacing is None else PSF(psf.data, tuple(spacing), psf.optics, psf.notes)
    if isinstance(psf, str | PathLike):
        raise ValueError(f"The PSF must be an array, not a file name. Use load_psf({str(psf)!r}).")
    weights, notes = repaired(psf)
    return PSF(weights, None if spacing is None else tuple(spacing), notes=tuple(notes))
