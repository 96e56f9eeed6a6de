"""Deblurring files and folders."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_deblur.api.functions import deblur, resolve_settings
from napari_deblur.api.job import Shared
from napari_deblur.api.layout import as_image, calibrated
from napari_deblur.api.progress import Callback, Progress, Reporter
from napari_deblur.api.settings import Settings, encoded, read_record
from napari_deblur.api.sharpening import sharpen
from napari_deblur.io import write
from napari_deblur.io.image import Image, reading
from napari_deblur.io.read import SUFFIXES, count_scenes, find_images, read_image
from napari_deblur.psf.core import as_psf

ENDING = "_deblurred"
FORMATS = {"tiff": ".ome.tif", "zarr": ".ome.zarr"}


@dataclass(frozen=True)
class Outcome:
    """What became of one image: `status` is "done", "skipped" (done before) or "failed"."""

    source: Path
    output: Path
    status: Literal["done", "skipped", "failed"]
    messages: tuple[str, ...] = ()


@dataclass(frozen=True)
class Item:
    source: Path
    scene: int | None
    output: Path


@dataclass
class Batch:
    """The options of a batch, which `deblur_files` explains, and the experiments seen so far."""

    psf: Any = None
    settings: Settings | None = None
    axes: str | None = None
    spacing: Sequence[float] | None = None
    optics: Mapping[str, Any] | None = None
    dtype: str | None = None
    separate: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    overwrite: bool = False
    report: bool = False
    device: str = "auto"
    memory: str | None = None
    experiments: dict[str, Settings] = field(default_factory=dict)

    def process(self, item: Item, progress: Callback) -> Outcome:
        image = read_image(item.source, axes=self.axes, scene=item.scene)
        image = as_image(calibrated(image, self.spacing, self.optics))
        experiment, origin = self._experiment(image), self._origin(item)
        page = item.output.with_name(item.output.name + ".html")
        if not self.overwrite and item.output.exists():
            record = _earlier_record(item.output, origin)
            if experiment and "channels" in record:
                self.experiments.setdefault(experiment, Settings.from_record(record))
            return Outcome(item.source, item.output, "skipped", ("It was done before.",))
        shared = Shared(device=self.device, memory=self.memory)
        reporter = Reporter(progress)
        dtype, factor = self._stored_as(image, item.output)
        notes: tuple[str, ...] = ()
        if self.options.get("method") == "sharpen":
            record = {
                "format": 1,
                "version": version("napari-deblur"),
                "method": "sharpen",
                "origin": origin,
            }
            given = {k: v for k, v in self.options.items() if k != "method"}
            with write.writing(item.output, image, record, dtype, factor) as sink:
                sharpen(image, **given, out=sink, **shared | {"progress": progress})
        else:
            settings = self.settings or self.experiments.get(experiment)
            share = 0.0 if settings else 0.5
            if settings is None:
                settings = resolve_settings(
                    image,
                    self.psf,
                    **self.options,
                    **shared | {"progress": reporter.part(0, share).relay},
                )
                if experiment:
                    self.experiments[experiment] = settings
            named = (
                replace(image, axes=settings.axes)
                if "Q" in image.axes and len(settings.axes) == image.ndim
                else image
            )
            with write.writing(
                item.output, named, settings.record() | {"origin": origin}, dtype, factor
            ) as sink:
                result = deblur(
                    image,
                    settings=settings,
                    out=sink,
                    **shared | {"progress": reporter.part(share, 1).relay},
                )
                if self.report:
                    from napari_deblur.jobs.report import write_report

                    write_report(page, item.source.name, named, result, shared)
            notes = result.notes
        if sink.clipped:
            notes += (f"{sink.clipped} values lay outside the range of {dtype} and were clipped.",)
        return Outcome(item.source, item.output, "done", notes)

    def _experiment(self, image: Image) -> str:
        """The same for images that share their settings; empty for one whose blur is its own."""
        if self.separate or (self.psf is None and not any("na" in known for known in image.optics)):
            return ""
        channels = image.shape[image.axes.index("C")] if "C" in image.axes else 0
        return repr(
            (
                image.optics,
                image.spacing,
                image.axes.replace("T", ""),
                channels,
                image.data.dtype.str[1:],
            )
        )

    def _origin(self, item: Item) -> str:
        """A digest of the input and of every option that affects the result."""
        stat = item.source.stat()
        psfs = (
            self.psf if isinstance(self.psf, Mapping) else {} if self.psf is None else {0: self.psf}
        )
        given = (
            [encoded(as_psf(psf)) for psf in psfs.values()],
            self.settings and self.settings.record(),
        )
        options = self.axes, self.spacing, self.optics, self.dtype, self.separate, self.options
        source = item.source.name, item.scene, stat.st_size, stat.st_mtime_ns
        return hashlib.sha256(
            json.dumps([source, given, options], default=str).encode()
        ).hexdigest()

    def _stored_as(self, image: Image, output: Path) -> tuple[str, float]:
        source = np.dtype(image.data.dtype)
        dtype = self.dtype or "float32"
        if output.suffix.lower() == ".png":
            dtype = self.dtype or ("uint8" if source == np.uint8 else "uint16")
            if dtype not in ("uint8", "uint16"):
                raise ValueError(f"A PNG cannot hold {dtype}. Use uint8 or uint16, or write TIFF.")
        if dtype != "float32" and source.kind in "bf" and float(abs(image.data * 1.0).max()) <= 2:
            return dtype, float(np.iinfo(dtype).max)  # Floats in 0..1 fill the integer's range.
        return dtype, 1.0


def _earlier_record(output: Path, origin: str) -> Mapping[str, Any]:
    try:
        record = read_record(output)
    except (ValueError, OSError):
        record = {}
    if record.get("origin") != origin:
        raise FileExistsError(
            f"{output} exists, and was not made from this file with these options. "
            "Choose another output, or allow it with overwrite (--overwrite)."
        )
    return record


def deblur_files(
    images: Sequence[str | PathLike[str]] | str | PathLike[str],
    output: str | PathLike[str],
    psf: Any = None,
    *,
    settings: Settings | None = None,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    optics: Mapping[str, Any] | None = None,
    series: bool = False,
    separate: bool = False,
    format: str = "tiff",
    dtype: str | None = None,
    overwrite: bool = False,
    report: bool = False,
    protect: Sequence[Path] = (),
    device: str = "auto",
    memory: str | None = None,
    progress: Callback | None = None,
    finished: Callable[[Outcome], object] | None = None,
    **options: Any,
) -> list[Outcome]:
    """Deblur files, folders and globs. One bad file does not stop the rest.

    Images that have the same optics, or the same given PSF, are one experiment: they share the
    settings of the first. Results appear whole or not at all, and a repeated call skips those
    that are done.

    Parameters
    ----------
    output
        A folder, or for one image a .tif, .zarr, .npy or .png file.
    axes, spacing, optics
        In place of what the files record. `optics` holds keywords of `optical_psf`, each one
        value or a list with one for each channel.
    series
        Take each folder as one image made of numbered TIFF files.
    separate
        Resolve the settings for each image on its own.
    format, dtype
        "tiff" or "zarr", and "float32" (the default), "uint8", "uint16" or "int16".
    report
        Write an HTML page of evidence beside each result.
    protect
        Further files, such as the PSF's, that must not be overwritten.
    finished
        Called with each `Outcome` as it happens.
    options
        For `resolve_settings`, or with ``method="sharpen"`` for `sharpen`.
    """
    if format not in FORMATS or dtype not in (None, *write.DTYPES):
        raise ValueError(
            f"format is {format!r} and dtype {dtype!r}. Use {' or '.join(FORMATS)}, "
            f"and one of {', '.join(write.DTYPES)}."
        )
    places = [images] if isinstance(images, str | PathLike) else images
    sources = (
        [Path(place) for place in places]
        if series
        else _without_results(find_images(places), Path(output))
    )
    items = list(_items(sources, Path(output), FORMATS[format]))
    _check_inputs_are_safe(items, [*sources, *protect])
    batch = Batch(
        psf,
        settings,
        axes,
        spacing,
        optics,
        dtype,
        separate,
        options,
        overwrite,
        report,
        device,
        memory,
    )
    outcomes = []
    for number, item in enumerate(items):
        part = Reporter(progress).part(number / len(items), (number + 1) / len(items))
        cancelled: list[Exception] = []

        def relay(
            update: Progress,
            part: Reporter = part,
            item: Item = item,
            seen: list[Exception] = cancelled,
        ) -> None:
            try:
                part.relay(replace(update, stage=f"{item.source.name}: {update.stage}"))
            except Exception as error:
                seen.append(error)
                raise

        try:
            outcomes.append(batch.process(item, relay))
        except Exception as error:
            if cancelled:
                raise
            outcomes.append(Outcome(item.source, item.output, "failed", (str(error),)))
        if finished:
            finished(outcomes[-1])
    return outcomes


def _without_results(sources: list[Path], output: Path) -> list[Path]:
    """A batch that writes into its own folder must not take its results for inputs."""
    own = [
        s for s in sources if f"{ENDING}.ome" in s.name and s.resolve().parent == output.resolve()
    ]
    return [source for source in sources if source not in own] or sources


def _items(sources: Sequence[Path], output: Path, suffix: str) -> Iterator[Item]:
    single = output.suffix.lower() in write.SUFFIXES
    if single and len(sources) > 1:
        raise ValueError(
            f"There are {len(sources)} images, so the output must be a folder, not {output.name}."
        )
    if not single and (output.is_file() or output.suffix.lower() in SUFFIXES):
        raise ValueError(
            f"Cannot write {output.name}. Give a folder, "
            f"or a file ending in {', '.join(write.SUFFIXES)}."
        )
    stems = [_stem(source.resolve()) for source in sources]
    repeats = Counter(stem.casefold() for stem in stems)
    for source, stem in zip(sources, stems, strict=True):
        if repeats[stem.casefold()] > 1:
            stem += "_" + hashlib.sha256(bytes(source.resolve())).hexdigest()[:6]
        try:
            with reading(source):
                count = count_scenes(source)
        except (ValueError, OSError):
            count = 1  # It fails, with this message, when its turn comes.
        for scene in range(count):
            part = f"_scene{scene}" * (count > 1)
            name = _stem(output) + part + output.name[len(_stem(output)) :]
            target = output.with_name(name) if single else output / f"{stem}{part}{ENDING}{suffix}"
            yield Item(source, scene if count > 1 else None, target)


def _stem(path: Path) -> str:
    return path.stem.removesuffix(".ome")


def _check_inputs_are_safe(items: Sequence[Item], inputs: Sequence[Path]) -> None:
    def identity(path: Path) -> tuple[int, int]:
        return path.stat().st_dev, path.stat().st_ino

    present = [path.resolve() for path in inputs if path.exists()]
    files = {identity(path) for path in present}
    holders = {identity(folder) for path in present for folder in path.parents}
    for item in items:
        output = item.output.resolve()
        inside = any(identity(folder) in files for folder in output.parents if folder.exists())
        if inside or (output.exists() and identity(output) in files | holders):
            raise ValueError(
                f"{item.output} would overwrite or alter an input. Choose another output."
            )
