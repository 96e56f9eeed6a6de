"""Pixels with what their file says of them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

MICROMETRES = {
    **dict.fromkeys(["nm", "nanometer", "nanometers", "nanometre"], 1e-3),
    **dict.fromkeys(["um", "µm", "μm", r"\u00b5m", "micron", "microns"], 1.0),
    **dict.fromkeys(["micrometer", "micrometers", "micrometre"], 1.0),
    **dict.fromkeys(["mm", "millimeter", "millimetre"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 1e4),
    **dict.fromkeys(["m", "meter"], 1e6),
}
# Files with more pixel data than this are read piece by piece, as the work needs them.
EAGER_BYTES = 2**27


@dataclass(frozen=True, eq=False)
class Image:
    """An image with its calibration. It works wherever an array does.

    Attributes
    ----------
    data
        A NumPy array, or a dask array for a large file.
    axes
        A letter for each axis: T (time), Z, C (channel), Y, X, S (colour), or Q where the
        file does not say what an axis is.
    spacing
        Micrometres along Z (if there is depth), Y and X. It is None if the pixel size is
        unknown, and its first entry is None if only the step in depth is.
    channel_names
        One for each channel, or empty.
    optics
        For each channel, the keywords of `optical_psf` that the file records.
    record
        How napari-deblur made the file, if it did.
    """

    data: Any
    axes: str
    spacing: tuple[float | None, ...] | None = None
    channel_names: tuple[str, ...] = ()
    optics: tuple[Mapping[str, Any], ...] = ()
    record: Mapping[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.data, dtype=dtype, copy=copy or None)


def default_axes(shape: tuple[int, ...]) -> str:
    """The axes of a bare array: a last one of 3 or 4 is colour, and leading ones are unknown."""
    if len(shape) < 2:
        raise ValueError(f"The image has the shape {shape}, but it needs at least two axes.")
    return ("YXS" if len(shape) > 2 and shape[-1] in (3, 4) else "YX").rjust(len(shape), "Q")


def micrometres(value: Any, unit: Any = "µm") -> float | None:
    """A recorded length, or None if it or its unit is missing or meaningless."""
    factor = MICROMETRES.get(str(unit).lower())
    if factor is None or value is None or not 0 < float(value) < np.inf:
        return None
    return float(f"{float(value) * factor:.7g}")


def spacing_of(
    axes: str, z: float | None, y: float | None, x: float | None
) -> tuple[float | None, ...] | None:
    if y is None or x is None:
        return None
    return (z, y, x) if "Z" in axes else (y, x)


def sidecar(path: Path) -> Path | None:
    """Where the record goes, for a format that cannot hold it."""
    return path.with_name(path.name + ".json") if path.suffix.lower() in (".npy", ".png") else None


def recorded(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever a reader raises; each library has its own exceptions."""
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}. Check the name and the folder.")
    try:
        if path.is_file() and not path.stat().st_size:
            raise ValueError("it is empty. Copy or save it again.")
        yield
    except PermissionError, MemoryError:
        raise
    except ModuleNotFoundError as error:
        raise ValueError(
            f"Reading {path.name} needs the package {error.name}. "
            'Install napari-deblur with its extra "formats".'
        ) from error
    except Exception as error:
        advice = "" if str(error).endswith(".") else ". Is it damaged, or of another format?"
        raise ValueError(f"Cannot use {path.name}: {error}{advice}") from error
