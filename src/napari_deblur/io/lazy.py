"""Pixels that stay in their file until they are needed."""

from pathlib import Path
from typing import Any

import numpy as np


def in_chunks(source: Any, axes: str) -> Any:
    """A dask array of anything that can be sliced, in chunks of at most one plane."""
    import dask.array

    chunks = [-1 if axis == "S" else 4096 if axis in "YX" else 1 for axis in axes]
    empty = np.empty((0,) * len(axes), source.dtype)
    return dask.array.from_array(source, chunks, name=False, fancy=False, meta=empty)


class RawPixels:
    """Uncompressed pixels in a file, mapped only while they are read, to keep memory low."""

    def __init__(
        self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], place: int
    ) -> None:
        self.path, self.shape, self.dtype, self.place = path, shape, dtype, place
        self.ndim = len(shape)

    def __getitem__(self, index: Any) -> Any:
        return np.array(np.memmap(self.path, self.dtype, "r", self.place, self.shape)[index])

    def __setitem__(self, index: Any, block: Any) -> None:
        np.memmap(self.path, self.dtype, "r+", self.place, self.shape)[index] = block
