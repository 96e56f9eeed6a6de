"""OME-Zarr: versions 0.4 and 0.5 are read, and 0.4, which Fiji opens, is written."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dask.array
import zarr

from napari_deblur.io.image import EAGER_BYTES, Image, default_axes, micrometres, spacing_of

KINDS = {"T": "time", "C": "channel", "S": "channel", "Z": "space", "Y": "space", "X": "space"}


def _ome(node: Any) -> Any:
    return node.attrs.get("ome", dict(node.attrs))


def scenes(path: Path) -> list[Any]:
    """The images in a store: its root, a converted file's series, or a plate's fields."""

    def images(node: Any) -> list[Any]:
        if isinstance(node, zarr.Array) or "multiscales" in _ome(node):
            return [node]
        children = sorted(node.groups(), key=lambda pair: (len(pair[0]), pair[0]))
        return [image for _, child in children for image in images(child)]

    found = images(zarr.open(path, mode="r"))
    if not found:
        raise ValueError("it holds no OME-Zarr image.")
    return found


def count_scenes(path: Path) -> int:
    return len(scenes(path))


def read(path: Path, scene: int, lazy: bool) -> Image:
    node = scenes(path)[scene]
    if isinstance(node, zarr.Array):
        return Image(_pixels(node, lazy), default_axes(node.shape))
    ome = _ome(node)
    pyramid = ome["multiscales"][0]
    finest = pyramid["datasets"][0]
    array = node[finest["path"]]
    record = node.attrs.get("napari-deblur", {})
    names = [axis["name"].upper() for axis in pyramid["axes"]]
    axes = "".join(name if name in KINDS else "Q" for name in names)
    steps = dict.fromkeys(axes, 1.0)
    for transform in (
        *finest["coordinateTransformations"],
        *pyramid.get("coordinateTransformations", ()),
    ):
        for axis, factor in zip(axes, transform.get("scale", ()), strict=False):
            steps[axis] *= factor
    units = {axis: entry.get("unit") for axis, entry in zip(axes, pyramid["axes"], strict=True)}
    # As in other formats, an axis of one entry is no axis.
    kept = [size > 1 or axis in "YX" for axis, size in zip(axes, array.shape, strict=True)]
    data = _pixels(array, lazy)[tuple(slice(None) if keep else 0 for keep in kept)]
    axes = "".join(axis for axis, keep in zip(axes, kept, strict=True) if keep)
    spacing = spacing_of(axes, *(micrometres(steps.get(a), units.get(a)) for a in "ZYX"))
    labels = tuple(str(one.get("label", "")) for one in ome.get("omero", {}).get("channels", ()))
    return Image(data, axes, spacing, labels if any(labels) else (), record=record)


def _pixels(array: Any, lazy: bool) -> Any:
    return dask.array.from_zarr(array) if lazy or array.nbytes > EAGER_BYTES else array[...]


def create_zarr(
    path: Path,
    like: Image,
    axes: str,
    shape: tuple[int, ...],
    dtype: str,
    record: Mapping[str, Any],
) -> Any:
    if axes.count("Q") + axes.count("C") + axes.count("S") > 1:
        raise ValueError(
            f"OME-Zarr cannot hold the axes {axes}. Name them with --axes, or write TIFF."
        )
    steps = dict(zip("XYZ", (like.spacing or ())[::-1], strict=False))
    described = [
        {"name": axis.replace("S", "C").lower()}
        | ({"type": KINDS[axis]} if axis in KINDS else {})
        | ({"unit": "micrometer"} if steps.get(axis) else {})
        for axis in axes
    ]
    scale = {"type": "scale", "scale": [steps.get(axis) or 1.0 for axis in axes]}
    datasets = [{"path": "0", "coordinateTransformations": [scale]}]
    attributes: dict[str, Any] = {
        "multiscales": [{"version": "0.4", "axes": described, "datasets": datasets}],
        "napari-deblur": record,
    }
    if like.channel_names:
        ranges = [(c["offset"], c["offset"] + c["span"]) for c in record.get("channels", ())]
        windows = [{"min": a, "max": b, "start": a, "end": b} for a, b in ranges]
        attributes["omero"] = {
            "channels": [
                {"label": name, "color": "FFFFFF", "active": True}
                | ({"window": windows[n]} if windows else {})
                for n, name in enumerate(like.channel_names)
            ]
        }
    group = zarr.open_group(path, mode="w", zarr_format=2, attributes=attributes)
    chunks = tuple(min(n, 512) if axis in "YX" else 1 for axis, n in zip(axes, shape, strict=True))
    return group.create_array(
        "0",
        shape=shape,
        dtype=dtype,
        chunks=chunks,
        chunk_key_encoding={"name": "v2", "separator": "/"},
    )
