"""Reading an image file of any supported format."""

import glob
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from napari_deblur.io.image import EAGER_BYTES, Image, default_axes, reading

TIFFS = (".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk")
PICTURES = (".png", ".jpg", ".jpeg", ".bmp")
VENDORS = {".nd2": "nikon", ".czi": "zeiss", ".lif": "leica"}
READERS = {**dict.fromkeys(TIFFS, "tiff"), **VENDORS, ".zarr": "ome_zarr"}
SUFFIXES = (*READERS, *PICTURES, ".npy")


def read_image(
    path: str | PathLike[str],
    *,
    axes: str | None = None,
    scene: int | None = None,
    lazy: bool = False,
) -> Image:
    """Read an image with its axes, spacing, channel names and optics, as far as it has them.

    Parameters
    ----------
    path
        A TIFF, OME-Zarr, ND2, CZI, LIF, PNG, JPEG or .npy file, or a folder of numbered TIFFs.
    axes
        What the axes are, such as ``"TYX"``, where the file does not say or is wrong.
    scene
        Which one, counted from zero, of a file that holds several.
    lazy
        Leave the pixels on disk, as a dask array, where the format allows it. Files of over
        128 MB always are.
    """
    path = Path(path)
    with reading(path):
        image = open_image(path, scene, lazy)
        return image if axes is None else with_axes(image, axes)


def find_images(places: Sequence[str | PathLike[str]]) -> list[Path]:
    """The images that files, folders and globs name, each once, in order."""
    found: list[Path] = []
    for place in map(Path, places):
        matches = (
            [place] if place.exists() else sorted(map(Path, glob.glob(str(place), recursive=True)))
        )
        if not matches and not glob.has_magic(str(place)):
            matches = [place]  # Reading it will say that it is missing.
        count = len(found)
        for match in matches:
            if match.is_dir() and match.suffix.lower() != ".zarr":
                visible = (path for path in match.iterdir() if not path.name.startswith("."))
                found += sorted(path for path in visible if path.suffix.lower() in SUFFIXES)
            elif match == place or match.suffix.lower() in SUFFIXES:
                found.append(match)
        if len(found) == count:
            raise FileNotFoundError(f"There are no images in {place}: no {', '.join(SUFFIXES)}.")
    return list({path.resolve(): path for path in found}.values())


def with_axes(image: Image, axes: str) -> Image:
    axes = axes.upper()
    named = axes.replace("Q", "")
    if len(axes) != image.ndim:
        raise ValueError(
            f"The axes {axes!r} do not fit an image of shape {image.shape}. "
            "Give a letter for each axis."
        )
    if len(set(named)) < len(named) or not {"Y", "X"} <= set(named) <= set("TZCYXS"):
        raise ValueError(
            f"The axes {axes!r} are not understood. Use Y and X, and any of T (time), Z (depth), "
            "C (channel) and S (colour), each once."
        )
    spacing = image.spacing
    if spacing and ("Z" in axes) != (len(spacing) == 3):
        spacing = (None, *spacing) if "Z" in axes else spacing[1:]
    return replace(image, axes=axes, spacing=spacing)


def _reader(path: Path) -> Any:
    """The module that reads a format with scenes. Its library is imported only now."""
    name = READERS.get(path.suffix.lower())
    return name and import_module(f"napari_deblur.io.{name}")


def count_scenes(path: Path) -> int:
    return int(reader.count_scenes(path)) if (reader := _reader(path)) else 1


def open_image(path: Path, scene: int | None = None, lazy: bool = False) -> Image:
    suffix = path.suffix.lower()
    if path.is_dir() and suffix != ".zarr":
        from napari_deblur.io.tiff import read_series

        return read_series([file for file in find_images([path]) if file.suffix.lower() in TIFFS])
    if suffix not in SUFFIXES:
        raise ValueError(f"its format is unknown. Use one of {', '.join(SUFFIXES)}.")
    count = count_scenes(path)
    if (scene is None and count > 1) or not 0 <= (scene or 0) < count:
        raise ValueError(f"it holds {count} scenes. Pick one with scene, from 0 to {count - 1}.")
    if reader := _reader(path):
        image: Image = reader.read(path, scene or 0, lazy)
        return image
    return _read_npy(path) if suffix == ".npy" else _read_picture(path)


def _read_npy(path: Path) -> Image:
    mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    data = np.array(mapped) if mapped.nbytes <= EAGER_BYTES else mapped
    return Image(data, default_axes(data.shape))


def _read_picture(path: Path) -> Image:
    import imageio.v3 as iio

    if path.suffix.lower() == ".png":  # Pillow would cut 16-bit colour down to 8 bits.
        import imagecodecs

        data = imagecodecs.png_decode(path.read_bytes())
    else:
        cmyk = iio.immeta(path, plugin="pillow")["mode"] == "CMYK"
        data = iio.imread(path, plugin="pillow", rotate=True, mode="RGB" if cmyk else None)
    if data.ndim == 3 and data.shape[-1] == 2:
        data = data[..., [0, 0, 0, 1]]
    return Image(data, "YXS"[: data.ndim])
