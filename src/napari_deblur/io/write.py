"""Writing a result piece by piece, with its calibration and how it was made."""

import errno
import json
import math
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_deblur.io.atomic import whole_file
from napari_deblur.io.image import Image, sidecar
from napari_deblur.io.lazy import RawPixels

SUFFIXES = (".tif", ".tiff", ".zarr", ".npy", ".png")
DTYPES = ("float32", "uint8", "uint16", "int16")


class Sink:
    """Takes float blocks in the image's own axis order, and stores them as the file wants them."""

    def __init__(self, store: Any, shape: tuple[int, ...], order: list[int], factor: float) -> None:
        self.store, self.shape, self.order, self.factor = store, shape, order, factor
        self.dtype = np.dtype(np.float32)
        self._clipped: dict[str, int] = {}

    @property
    def clipped(self) -> int:
        """How many values lay outside an integer type's range."""
        return sum(self._clipped.values())

    def __setitem__(self, index: tuple[slice, ...], block: Any) -> None:
        if np.dtype(self.store.dtype).kind in "iu":
            limits, block = np.iinfo(self.store.dtype), np.rint(block * self.factor)
            self._clipped[repr(index)] = int(((block < limits.min) | (block > limits.max)).sum())
            block = block.clip(limits.min, limits.max).astype(self.store.dtype)
        self.store[tuple(index[axis] for axis in self.order)] = block.transpose(self.order)


@contextmanager
def writing(
    path: Path, like: Image, record: Mapping[str, Any], dtype: str = "float32", factor: float = 1.0
) -> Iterator[Sink]:
    """A sink for an image with the shape and metadata of `like`; the file appears when it is done.

    Values are multiplied by `factor` on their way to an integer type.
    """
    suffix, shape = path.suffix.lower(), like.shape
    note = json.dumps({"napari-deblur": record})
    first = (
        "TCSZYX" if suffix == ".zarr" else "ZYXS" if like.axes.rstrip("S")[-2:] != "YX" else "YXS"
    )
    order = sorted(range(like.ndim), key=lambda axis: first.find(like.axes[axis]))
    order = list(range(like.ndim)) if suffix == ".npy" else order
    axes, stored = "".join(like.axes[n] for n in order), tuple(shape[n] for n in order)
    if suffix == ".png" and axes not in ("YX", "YXS"):
        raise ValueError(
            f"A PNG cannot hold an image with the axes {like.axes}. Write a .tif file."
        )
    with whole_file(path) as partial:
        # Running out of disk under a memory map would end the process without a word.
        if math.prod(shape) * np.dtype(dtype).itemsize > shutil.disk_usage(path.parent).free:
            raise OSError(errno.ENOSPC, "There is not enough room on the disk for", str(path))
        store: Any
        if suffix == ".zarr":
            from napari_deblur.io.ome_zarr import create_zarr

            store = create_zarr(partial, like, axes, stored, dtype, record)
        elif suffix == ".npy":
            with partial.open("wb") as file:
                header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                store = RawPixels(partial, shape, np.dtype(dtype), file.tell())
                file.truncate(file.tell() + math.prod(shape) * np.dtype(dtype).itemsize)
        elif suffix == ".png":
            store = np.empty(stored, dtype)
        else:
            store = _create_tiff(partial, like, axes, stored, dtype, note)
        yield Sink(store, shape, order, factor)
        if suffix == ".png":
            import imagecodecs

            partial.write_bytes(imagecodecs.png_encode(store))
        if beside := sidecar(path):
            with whole_file(beside) as text:
                text.write_text(note)


def _create_tiff(
    path: Path, like: Image, axes: str, shape: tuple[int, ...], dtype: str, note: str
) -> RawPixels:
    metadata: dict[str, Any] = {"axes": axes, "Description": note}
    steps = dict(zip("XYZ", (like.spacing or ())[::-1], strict=False))
    metadata |= {f"PhysicalSize{axis}": step for axis, step in steps.items() if step}
    if like.channel_names:
        metadata["Channel"] = {"Name": list(like.channel_names)}
    x, y = steps.get("X"), steps.get("Y")
    place = tifffile.imwrite(
        path,
        shape=shape,
        dtype=dtype,
        ome=True,
        bigtiff=math.prod(shape) * np.dtype(dtype).itemsize > 3.9e9,
        photometric="rgb" if "S" in axes else "minisblack",
        resolution=(1e4 / x, 1e4 / y) if x and y else None,
        resolutionunit="CENTIMETER" if x and y else None,
        metadata=metadata,
        returnoffset=True,
    )
    assert place is not None
    return RawPixels(path, shape, np.dtype(dtype), place[0])
