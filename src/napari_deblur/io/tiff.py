"""TIFF files: ImageJ, OME, SCIFIO and plain."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_deblur.io.image import EAGER_BYTES, Image, micrometres, reading, spacing_of
from napari_deblur.io.lazy import RawPixels, in_chunks
from napari_deblur.io.ome import with_ome

RECORD = '{"napari-deblur"'
# No lossless codec shrinks real pixels this much, so a header that claims it is damaged.
MOST_COMPRESSION = 50_000
SERIES_AXES = {"t": "T", "time": "T", "z": "Z", "c": "C", "ch": "C", "channel": "C"}


def count_scenes(path: Path) -> int:
    with tifffile.TiffFile(path) as file:
        return len(_scenes(file))


def read(path: Path, scene: int, lazy: bool = False) -> Image:
    with tifffile.TiffFile(path) as file:
        series = _scenes(file)[scene]
        _check_whole(file, series)
        lazy = (lazy or series.nbytes > EAGER_BYTES) and series in file.series
        image = Image(_lazy(path, file, series) if lazy else series.asarray(), _axes(file, series))
        imagej = file.imagej_metadata or {}
        note = str(imagej.get("Info", ""))
        if series.kind == "ome":
            image, note = with_ome(image, file.ome_metadata or "", scene)
        else:
            image = replace(image, spacing=spacing_of(image.axes, *_steps(series.keyframe, imagej)))
    record = json.loads(note)["napari-deblur"] if note.startswith(RECORD) else {}
    return replace(image, record=record)


def read_series(files: Sequence[Path]) -> Image:
    """Numbered files as one lazy image. A t, z or c before a number names its axis."""
    import dask.array
    from dask.delayed import delayed

    if not files or len({re.sub(r"\d+", "", file.name) for file in files}) > 1:
        raise ValueError("it is not a series: TIFF files whose names differ only in their numbers.")
    numbers = np.array([[int(n) for n in re.findall(r"\d+", file.stem)] for file in files])
    varying = [n for n in range(numbers.shape[1]) if np.ptp(numbers[:, n])]
    values = [np.unique(numbers[:, n]) for n in varying]
    sizes = tuple(len(v) for v in values)
    if math.prod(sizes) != len(files) or any(np.ptp(np.diff(v)) for v in values):
        raise ValueError("its numbers have gaps, so some files of the series are missing.")
    first = read(files[0], 0)
    words = re.findall(r"([a-z]*)[_ =-]?\d+", files[0].stem.lower())
    axes = ""
    for n in varying:
        letter = SERIES_AXES.get(words[n], "Q")
        axes += "Q" if letter in axes + first.axes else letter
    ordered = [files[n] for n in sorted(range(len(files)), key=lambda n: tuple(numbers[n]))]
    load = delayed(_series_file)
    planes = [
        dask.array.from_delayed(load(file.resolve(), first.shape), first.shape, first.data.dtype)
        for file in ordered
    ]
    data = dask.array.stack(planes).reshape(*sizes, *first.shape)
    spacing = (None, *first.spacing) if first.spacing and "Z" in axes else first.spacing
    data = data.compute() if data.nbytes <= EAGER_BYTES else data
    return replace(first, data=data, axes=axes + first.axes, spacing=spacing)


def _series_file(path: Path, shape: tuple[int, ...]) -> Any:
    with reading(path):
        if (image := read(path, 0)).shape != shape:
            raise ValueError(f"it is {image.shape}, but the series' first file is {shape}.")
        return np.asarray(image)


def _scenes(file: tifffile.TiffFile) -> list[Any]:
    """The series, without thumbnails. Planes that were appended one by one are one stack."""
    scenes = [s for s in file.series if not s.keyframe.is_reduced] or list(file.series)
    if not scenes:
        raise ValueError("it holds no image. Copy or save it again.")
    alike = len({(s.shape, s.dtype) for s in scenes}) == 1
    if len(scenes) > 1 and alike and scenes[0].kind == "shaped" and scenes[0].ndim == 2:
        pages = [scene.keyframe for scene in scenes]
        return [
            tifffile.TiffPageSeries(pages, (len(pages), *pages[0].shape), pages[0].dtype, "QYX")
        ]
    return scenes


def _check_whole(file: tifffile.TiffFile, series: Any) -> None:
    size = file.filehandle.size
    most = size * (1 if series.keyframe.compression == 1 else MOST_COMPRESSION)
    if not series.is_multifile and series.size * series.keyframe.bitspersample // 8 > most:
        raise ValueError(
            f"its header claims {series.shape} pixels, which its {size} bytes cannot hold, "
            "so it is cut short or damaged. Copy it again."
        )
    promised = (file.imagej_metadata or {}).get("images", 1)
    planes = math.prod(series.shape) // (series.keyframe.imagelength * series.keyframe.imagewidth)
    last = series[len(series) - 1]
    # The last page that could be read points on to another, unless it really is the last.
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if (
        last is None
        or (
            any(file.filehandle.read(file.tiff.offsetsize))
            and series.kind in ("generic", "uniform", "shaped")
        )
        or planes < promised
        or (file.is_shaped and series.kind == "generic")
        or (not series.is_multifile and last.dataoffsets[-1] + last.databytecounts[-1] > size)
    ):
        raise ValueError("it is cut short: some of its pixels are missing. Copy it again.")


def _axes(file: tifffile.TiffFile, series: Any) -> str:
    axes = "".join(a if a in "TZCYXS" else "Q" for a in series.axes)
    if "S" in axes[:-1]:
        # tifffile stores any array of three or four planes as planar colour.
        return axes.replace("S", "Q" if file.is_shaped else "C" if "C" not in axes else "S")
    if axes.endswith("S") and series.shape[-1] not in (3, 4) and "C" not in axes:
        return axes.replace("S", "C")
    return axes


def _steps(page: Any, imagej: dict[str, Any]) -> tuple[float | None, float | None, float | None]:
    if {"scales", "axes", "units"} <= imagej.keys():
        columns = (str(imagej[key]).split(",") for key in ("axes", "scales", "units"))
        steps = {axis: micrometres(size, unit) for axis, size, unit in zip(*columns, strict=False)}
        return steps.get("Z"), steps.get("Y"), steps.get("X")
    unit = imagej.get("unit", "cm" if page.resolutionunit == 3 else None)
    x, y = (micrometres(1 / n, unit) if n else None for n in page.resolution)
    # Print resolutions, such as 72 dpi given in centimetres, are no pixel size.
    if "unit" not in imagej and (x or 0) > 20:
        return None, None, None
    return micrometres(imagej.get("spacing"), imagej.get("zunit", unit)), y, x


def _lazy(path: Path, file: tifffile.TiffFile, series: Any) -> Any:
    if series.dataoffset is not None:
        dtype = np.dtype(file.byteorder + series.dtype.char)
        source = RawPixels(path.resolve(), series.shape, dtype, series.dataoffset)
    else:
        source = CompressedPixels(
            path.resolve(), series.shape, series.dtype, file.series.index(series)
        )
    return in_chunks(source, series.axes)


class CompressedPixels(RawPixels):
    def __getitem__(self, index: Any) -> Any:
        return tifffile.imread(self.path, series=self.place, selection=index)
