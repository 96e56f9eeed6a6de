"""Deblurring files and folders."""

import hashlib
import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_deblur.api.cluster import cluster_size
from napari_deblur.api.functions import deblur, resolve_settings
from napari_deblur.api.job import Shared
from napari_deblur.api.layout import as_image, calibrated
from napari_deblur.api.progress import Callback, Progress, Reporter
from napari_deblur.api.settings import Settings, encoded, header, read_record
from napari_deblur.api.sharpening import sharpen
from napari_deblur.io import write
from napari_deblur.io.image import Image
from napari_deblur.io.read import find_images, read_image
from napari_deblur.jobs.items import Item, check_inputs_are_safe, items_of, without_results
from napari_deblur.jobs.report import write_report
from napari_deblur.psf.core import as_psf

FORMATS = {"tiff": ".ome.tif", "zarr": ".ome.zarr"}


@dataclass(frozen=True)
class Outcome:
    """What became of one image: `status` is "done", "skipped" (done before) or "failed"."""

    source: Path
    output: Path
    status: Literal["done", "skipped", "failed"]
    messages: tuple[str, ...] = ()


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

    def plan(self, item: Item, progress: Callback) -> Callable[[], Outcome]:
        """Settle the item's settings, in turn, and return the work that is left."""
        image = read_image(item.source, axes=self.axes, scene=item.scene)
        image = as_image(calibrated(image, self.spacing, self.optics))
        experiment, origin = self._experiment(image), self._origin(item)
        if not self.overwrite and item.output.exists():
            record = _earlier_record(item.output, origin)
            if experiment and "channels" in record:
                self.experiments.setdefault(experiment, Settings.from_record(record))
            return lambda: Outcome(item.source, item.output, "skipped", ("It was done before.",))
        if self.options.get("method") == "sharpen":
            return partial(self._write, item, image, None, origin, progress)
        settings, reporter = self.settings or self.experiments.get(experiment), Reporter(progress)
        share = 0.0 if settings else 0.5
        if settings is None:
            shared = self._shared(reporter.part(0, share).relay)
            settings = resolve_settings(image, self.psf, **self.options, **shared)
            if experiment:
                self.experiments[experiment] = settings
        if "Q" in image.axes and len(settings.axes) == image.ndim:
            image = replace(image, axes=settings.axes)
        return partial(self._write, item, image, settings, origin, reporter.part(share, 1).relay)

    def _write(
        self, item: Item, image: Image, settings: Settings | None, origin: str, progress: Callback
    ) -> Outcome:
        """Without settings, the image is sharpened."""
        dtype, factor = self._stored_as(image, item.output)
        record = settings.record() if settings else {**header(), "method": "sharpen"}
        notes: tuple[str, ...] = ()
        with write.writing(item.output, image, record | {"origin": origin}, dtype, factor) as sink:
            if settings is None:
                given = {name: value for name, value in self.options.items() if name != "method"}
                sharpen(image, **given, out=sink, **self._shared(progress))
            else:
                result = deblur(image, settings=settings, out=sink, **self._shared(progress))
                notes = result.notes
                if self.report:
                    page = item.output.with_name(item.output.name + ".html")
                    write_report(page, item.source.name, image, result, self._shared(None))
        if sink.clipped:
            notes += (f"{sink.clipped} values lay outside the range of {dtype} and were clipped.",)
        return Outcome(item.source, item.output, "done", notes)

    def _shared(self, progress: Callback | None) -> Shared:
        return Shared(device=self.device, memory=self.memory, progress=progress)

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
    except ValueError, OSError:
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
        else without_results(find_images(places), Path(output))
    )
    items = list(items_of(sources, Path(output), FORMATS[format]))
    check_inputs_are_safe(items, [*sources, *protect])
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
    for outcome in _outcomes(batch, items, progress):
        outcomes.append(outcome)
        if finished:
            finished(outcome)
    return outcomes


def _outcomes(batch: Batch, items: Sequence[Item], progress: Callback | None) -> Iterator[Outcome]:
    """In order. With a cluster, as many images are under way as it has workers."""
    cancelled: list[BaseException] = []
    whole = Reporter(progress)

    def relay(number: int, update: Progress) -> None:
        if cancelled:
            raise cancelled[0]
        stage = f"{items[number].source.name}: {update.stage}"
        try:
            whole.relay(
                replace(update, stage=stage, fraction=(number + update.fraction) / len(items))
            )
        except BaseException as error:
            cancelled.append(error)
            raise

    def outcome(item: Item, future: Future[Outcome]) -> Outcome:
        try:
            return future.result()
        except Exception as error:
            if cancelled:
                raise
            return Outcome(item.source, item.output, "failed", (str(error),))

    workers = cluster_size()
    waiting: deque[tuple[Item, Future[Outcome]]] = deque()
    with ThreadPoolExecutor(max(workers, 1)) as pool:
        try:
            for number, item in enumerate(items):
                future: Future[Outcome] = Future()
                try:
                    work = batch.plan(item, partial(relay, number))
                    if workers:
                        future = pool.submit(work)
                    else:
                        future.set_result(work())
                except Exception as error:
                    future.set_exception(error)
                waiting.append((item, future))
                while waiting and (len(waiting) >= workers or item is items[-1]):
                    yield outcome(*waiting.popleft())
        except BaseException as error:
            cancelled.append(error)  # This stops the images that are still under way.
            raise
