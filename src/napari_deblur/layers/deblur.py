"""Deblurring layers, for the widgets and the console alike."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array
import numpy as np
from napari.layers import Image as ImageLayer

from napari_deblur.api.devices import choose_device
from napari_deblur.api.functions import deblur, residual, resolve_settings
from napari_deblur.api.job import BYTES_A_PIXEL, Shared, tile_pixels
from napari_deblur.api.layout import Layout, calibrated, is_lazy
from napari_deblur.api.progress import Callback, Reporter
from napari_deblur.api.result import Result
from napari_deblur.api.settings import Settings
from napari_deblur.api.worker import Worker
from napari_deblur.io.image import Image
from napari_deblur.io.read import with_axes
from napari_deblur.jobs.report import classical, widths
from napari_deblur.layers.convert import NewLayer, Snapshot, calibration, psf_layer
from napari_deblur.layers.view import placed

# A result larger than this, or a series an eighth of it, is computed as it is looked at.
MOST_BYTES = 2**32


@dataclass(frozen=True)
class Deblurred:
    source: Snapshot
    image: Image
    result: Result

    def layer(self, suffix: str = "deblurred") -> NewLayer:
        data = self.result.image
        limits = _limits(self.source, data, self.result.settings)
        return self.source.result(
            data, suffix, self.image, limits, settings=self.result.settings, notes=self.result.notes
        )

    def evidence(self, like: Snapshot, shared: Shared) -> list[NewLayer]:
        """The residual, what the network added, and the PSFs before and after."""
        source, image, settings = like, self.image, self.result.settings
        signed = {} if source.rgb else {"colormap": "twilight_shifted", "gamma": 1.0}
        maps = [("residual", residual(image, self.result, **shared), 4.0)]
        if self.result.model:
            reach = 0.1 * max(channel.span for channel in settings.channels)
            maps.append(
                (
                    "CNN less classical",
                    self.result.image - classical(image, settings, shared),
                    reach,
                )
            )
        layers = [
            replace(source, look=source.look | signed).result(data, name, image, (-reach, reach))
            for name, data, reach in maps
        ]
        for number, channel in enumerate(settings.channels):
            for label, psf in (("given", channel.given_psf), ("used", channel.psf)):
                if psf is not None:
                    which = f" {number}" * (len(settings.channels) > 1)
                    # With a source, it is not proposed as the next run's PSF.
                    name = f"PSF{which} {label}, {widths(psf)}"
                    layers.append(psf_layer(psf, name, source=source.name))
        return layers


def prepared(
    source: Snapshot,
    axes: str | None,
    spacing: Sequence[float] | None,
    optics: Mapping[str, Any] | None,
) -> Image:
    image = source.image()
    return calibrated(with_axes(image, axes) if axes else image, spacing, optics)


def planned(image: Image, psf: Any, *, blind: bool = False, **options: Any) -> Settings:
    psf = psf.psf() if isinstance(psf, Snapshot) else psf
    return resolve_settings(replace(image, optics=()) if blind else image, psf, **options)


def deblur_snapshot(
    source: Snapshot,
    psf: Any = None,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    optics: Mapping[str, Any] | None = None,
    settings: Settings | None = None,
    device: str = "auto",
    progress: Callback | None = None,
    **options: Any,
) -> Deblurred:
    reporter, share = Reporter(progress), 0.0 if settings else 0.6
    image = prepared(source, axes, spacing, optics)
    settings = settings or planned(
        image, psf, **options, device=device, progress=reporter.part(0, share).relay
    )
    if len(settings.axes) == image.ndim and "Q" in image.axes:
        image = replace(image, axes=settings.axes)
    frames = math.prod(n for axis, n in zip(image.axes, image.shape, strict=True) if axis in "TQ")
    size = 4 * math.prod(image.shape)
    if size > MOST_BYTES or (frames > 1 and (size > MOST_BYTES / 8 or is_lazy(image.data))):
        data, out = (
            dask.array.from_array(image.data, name=False)
            if not is_lazy(image.data)
            else image.data,
            None,
        )
    else:
        data, out = image.data, np.empty(image.shape, np.float32)
    part = reporter.part(share, 1).relay
    result = deblur(
        replace(image, data=data), settings=settings, out=out, device=device, progress=part
    )
    return Deblurred(source, image, result)


def previewed(
    source: Snapshot,
    image: Image,
    settings: Settings,
    region: Sequence[slice],
    device: str,
    progress: Callback,
) -> tuple[NewLayer, str]:
    """A layer of the region as the full run will give it, and a forecast of that run."""
    layout = Layout.of(image, settings.channels[0].psf.ndim)
    halos, _ = Worker(layout, settings, device).reach()
    inner, outer = list(region), list(region)
    for axis, halo in zip(layout.spatial, halos, strict=True):
        most = 128 if len(halos) == 3 else layout.shape[axis]
        start = max(region[axis].start, (region[axis].start + region[axis].stop - most) // 2)
        inner[axis] = slice(start, min(region[axis].stop, start + most))
        outer[axis] = slice(max(start - halo, 0) // 8 * 8, inner[axis].stop + halo)
    channel = settings.channels[layout.channel_of(tuple(region))]
    part = replace(image, data=np.asarray(image.data[tuple(outer)]), axes=layout.axes)
    started = time.perf_counter()
    data = deblur(
        part, settings=replace(settings, channels=(channel,)), device=device, progress=progress
    ).image
    seconds = (time.perf_counter() - started) * math.prod(image.shape) / data.size
    kept = tuple(
        slice(i.start - o.start, i.stop - o.start) for i, o in zip(inner, outer, strict=True)
    )
    chosen = choose_device(device)
    tile = min(math.prod(layout.space) * layout.colours, tile_pixels(chosen, None, halos))
    needed = (4 * math.prod(image.shape) + 1.5 * BYTES_A_PIXEL * tile) / 1e9
    forecast = (
        f"The full run will take about {max(seconds, 1):.0f} s and {needed:.1f} GB, "
        f"on the {chosen.type.upper()}."
    )
    new = source.result(data[kept], "preview", image, _limits(source, data, settings))
    return placed(new, [axis.start for axis in inner]), forecast


def _limits(source: Snapshot, data: Any, settings: Settings) -> tuple[float, float]:
    """The source's contrast; but gathering a volume's haze makes its objects far brighter."""
    if not isinstance(data, np.ndarray) or source.rgb or settings.channels[0].psf.ndim == 2:
        return source.limits
    bright = float(np.quantile(data.ravel()[:: 1 + 2 * (data.size // 10**6)], 0.9998))
    return min(source.limits[0], *(c.offset for c in settings.channels)), max(
        bright, source.limits[1]
    )


def finished_layer(layer: ImageLayer, done: Deblurred, new: NewLayer) -> ImageLayer:
    """The result's layer. If napari's reader dropped the calibration, both layers get it back."""
    bare = not any(done.source.steps) and np.all(np.equal(done.source.placement["scale"], 1))
    if (
        bare
        and done.source.path
        and done.image.spacing
        and done.image.spacing == done.source.image().spacing
    ):
        found = calibration(done.image)
        new = replace(new, options=new.options | found)
        for name, value in found.items():
            setattr(layer, name, value)
    return new.build()


def deblur_layers(
    layers: ImageLayer | Sequence[ImageLayer], psf: Any = None, **options: Any
) -> list[ImageLayer]:
    """Deblur napari image layers, and return new ones that lie and look as they do.

    Each one's ``metadata["napari-deblur"]`` holds its "settings" and "notes". Add them to a
    viewer with ``viewer.add_layer``.

    Parameters
    ----------
    layers
        One or several. Their scale, with its units, is the spacing; the optics come from
        their files.
    psf
        A layer, or anything that `deblur` takes.
    options
        Those of `resolve_settings`; `settings`; `optics`, as for `deblur_files`; and
        ``blind=True`` to estimate the PSF although the optics are known.
    """
    chosen = [layers] if isinstance(layers, ImageLayer) else layers
    given = Snapshot.of(psf) if isinstance(psf, ImageLayer) else psf
    results = [deblur_snapshot(Snapshot.of(layer), given, **options) for layer in chosen]
    return [
        finished_layer(layer, done, done.layer())
        for layer, done in zip(chosen, results, strict=True)
    ]
