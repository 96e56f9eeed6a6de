"""What each axis of an input is, and its blocks as (frames, colours, *space)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_deblur.io.image import Image, default_axes
from napari_deblur.io.read import with_axes
from napari_deblur.psf.optics import checked_spacing, missing_optics

Index = tuple[slice, ...]


def as_image(source: Any, axes: str | None = None, channel_axis: int | None = None) -> Image:
    """The input with a letter for each axis; dask and zarr arrays stay unread."""
    if isinstance(source, str | PathLike):
        raise ValueError(
            f"The image must be an array, not a name. Use read_image({str(source)!r})."
        )
    given = source if isinstance(source, Image) else None
    data = given.data if given else source
    if not is_lazy(data):
        data = np.asarray(data)
        check_finite(data)
    if np.dtype(data.dtype).kind not in "biuf":
        raise ValueError(f"The image must hold real numbers, not {data.dtype}.")
    if 0 in data.shape:
        raise ValueError(f"The image is empty: its shape is {data.shape}.")
    image = replace(given, data=data) if given else Image(data, default_axes(data.shape))
    if axes is not None:
        image = with_axes(image, axes)
    if channel_axis is None:
        return image
    if not -image.ndim <= channel_axis < image.ndim or image.ndim < 3:
        raise ValueError(
            f"channel_axis is {channel_axis}, but the image has the shape {image.shape}, "
            "and two of its axes must be left for Y and X."
        )
    axis = channel_axis % image.ndim
    if axes is None and given is None:
        letters = "YX".rjust(image.ndim - 1, "Q")
        return replace(image, axes=letters[:axis] + "C" + letters[axis:])
    if image.axes[axis] not in "CSQ" or "C" in image.axes[:axis] + image.axes[axis + 1 :]:
        raise ValueError(
            f"channel_axis is {channel_axis}, but the axes are {image.axes}. Drop one."
        )
    return replace(image, axes=image.axes[:axis] + "C" + image.axes[axis + 1 :])


def calibrated(
    image: Image, spacing: Sequence[float] | None, optics: Mapping[str, Any] | None
) -> Image:
    """The image with a spacing and optics in place of its own; an optical value may be a list."""
    if spacing is not None:
        steps = checked_spacing(spacing)
        image = replace(image, spacing=steps)
        if len(steps) == 3 and "Z" not in image.axes:  # A step in depth says what a stack is.
            image = replace(image, axes="Z".join(image.axes.rsplit("Q", 1)))
        if len(steps) == 2 and "Z" in image.axes:
            image = replace(image, spacing=(None, *steps))
    if not optics:
        return image
    count = image.shape[image.axes.index("C")] if "C" in image.axes else 1
    merged = [dict(image.optics[n]) if n < len(image.optics) else {} for n in range(count)]
    for name, given in optics.items():
        values = list(given) if isinstance(given, list | tuple) else [given]
        if len(values) not in (1, count):
            raise ValueError(
                f"There are {len(values)} values of {name}, but the image, {image.axes} "
                f"{image.shape}, has {count} channels. Give one, or one for each."
            )
        for known, value in zip(merged, values * (count // len(values)), strict=True):
            known[name] = value
    for known in merged:
        if missing := missing_optics(known, image.spacing or (None,)):
            raise ValueError(f"The optics are incomplete. Also give: {', '.join(missing)}.")
    return replace(image, optics=tuple(merged))


def is_lazy(data: Any) -> bool:
    return type(data).__module__.partition(".")[0] in ("dask", "zarr")


def check_finite(data: NDArray[Any]) -> None:
    limit = np.finfo(np.float32).max
    if data.dtype.kind == "f" and data.size and not -limit <= data.min() <= data.max() <= limit:
        raise ValueError(
            f"The image has {int((~(np.abs(data) <= limit)).sum())} NaN or infinite pixels. "
            "Replace them first, for example with the background level."
        )


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    axes: str
    spatial: tuple[int, ...]
    spacing: tuple[float | None, ...]

    @classmethod
    def of(cls, image: Image, ndim: int, spacing: Sequence[float] | None = None) -> Layout:
        """The layout for a PSF of `ndim` axes."""
        axes = image.axes
        if ndim == 3 and "Z" not in axes:
            if "Q" not in axes:
                raise ValueError(
                    f"The PSF is 3D, but the image, {axes} {image.shape}, has no depth. Use a 2D "
                    "PSF, open the whole stack that this image was taken from, or say which axis "
                    "is Z with axes (--axes)."
                )
            axes = "Z".join(axes.rsplit("Q", 1))
        if "S" in axes and image.shape[axes.index("S")] not in (3, 4):
            raise ValueError(f"Colour needs 3 or 4 values, but the image is {axes} {image.shape}.")
        spatial = tuple(i for i, axis in enumerate(axes) if axis in "ZYX"[-ndim:])
        if spacing is None:
            known = dict(zip("XYZ", (image.spacing or ())[::-1], strict=False))
            steps = tuple(known.get(axes[i]) for i in spatial)
        else:
            steps = checked_spacing(spacing, 3 if ndim == 3 else None)[-ndim:]
        return cls(image.shape, axes, spatial, steps)

    @property
    def space(self) -> tuple[int, ...]:
        return tuple(self.shape[i] for i in self.spatial)

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(i for i, a in enumerate(self.axes) if i not in self.spatial and a not in "CS")

    @property
    def channels(self) -> int:
        return self.shape[self.axes.index("C")] if "C" in self.axes else 1

    @property
    def colours(self) -> int:
        return 3 if "S" in self.axes else 1

    def channel_of(self, index: Index) -> int:
        return int(index[self.axes.index("C")].start) if "C" in self.axes else 0

    def index(self, channel: int, frame: Sequence[int], window: Sequence[slice]) -> Index:
        parts = {axis: slice(n, n + 1) for axis, n in zip(self.batch, frame, strict=True)}
        parts |= dict(zip(self.spatial, window, strict=True))
        parts[self.axes.find("C")] = slice(channel, channel + 1)
        return tuple(parts.get(axis, slice(0, n)) for axis, n in enumerate(self.shape))

    def unpack(self, block: Any) -> NDArray[np.float32]:
        """A block of one channel as (frames, colours and alpha, *space). It may be a view."""
        moved = np.asarray(block).transpose(self._order)
        space = moved.shape[-len(self.spatial) :]
        frames = math.prod(moved.shape[: len(self.batch)])
        with np.errstate(over="ignore"):
            return np.require(moved, np.float32, ["C", "A", "W"]).reshape(frames, -1, *space)

    def pack(self, work: NDArray[np.float32], shape: Sequence[int]) -> NDArray[np.float32]:
        """The inverse of `unpack`, for a stack of results, each of the block's `shape`."""
        moved = work.reshape(len(work), *(shape[i] for i in self._order))
        return moved.transpose(0, *(1 + np.argsort(self._order)))

    @property
    def _order(self) -> tuple[int, ...]:
        others = tuple(self.axes.index(axis) for axis in "CS" if axis in self.axes)
        return (*self.batch, *others, *self.spatial)
