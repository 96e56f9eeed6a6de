"""One HTML page of evidence for a result, with a methods paragraph."""

import base64
from collections.abc import Sequence
from html import escape
from importlib.metadata import version
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
from numpy.typing import NDArray

from napari_deblur.api.functions import deblur, residual, resolve_settings
from napari_deblur.api.job import Shared
from napari_deblur.api.layout import Layout
from napari_deblur.api.result import Result, describe
from napari_deblur.api.settings import ChannelSettings, Settings
from napari_deblur.io.atomic import whole_file
from napari_deblur.io.image import Image
from napari_deblur.psf.beads import full_widths
from napari_deblur.psf.core import PSF

STYLE = (
    "body{font:15px sans-serif;max-width:70em;margin:2em auto;padding:0 1em}"
    "figure{display:inline-block;margin:.3em;vertical-align:top;width:21em}"
    "img,svg{width:100%;image-rendering:pixelated}figcaption{color:#555}"
)


def widths(psf: PSF) -> str:
    """The PSF's full widths at half maximum, in words."""
    peak = [int(n) for n in np.unravel_index(psf.data.argmax(), psf.shape)]
    found = full_widths(psf.data, peak) * (psf.spacing or 1)
    sizes = ", ".join(f"{axis} {n:.3g}" for axis, n in zip("ZYX"[-psf.ndim :], found, strict=True))
    return f"FWHM {sizes} {'µm' if psf.spacing else 'px'}"


def methods_paragraph(settings: Settings) -> str:
    sentences = [f"Images were deconvolved with napari-deblur {version('napari-deblur')}."]
    for number, channel in enumerate(settings.channels):
        sentences += [f"Channel {number}:"] * (len(settings.channels) > 1)
        if channel.given_psf and (optics := channel.given_psf.optics):
            sentences.append(
                "The PSF was computed by vectorial diffraction "
                f"({optics.modality.replace('_', ' ')}, "
                f"NA {optics.na:g}, immersion index {optics.immersion_index:g}, "
                f"emission {1000 * optics.wavelength:.0f} nm)."
            )
        sentences += [*channel.psf.notes, describe(channel)]
    if any(channel.model for channel in settings.channels):
        sentences.append(
            "The model is a convolutional network that fuses deconvolutions of several "
            "strengths, after Vasu, Maligireddy and Rajagopalan (CVPR 2018)."
        )
    return " ".join(sentences)


def classical(image: Image, settings: Settings, shared: Shared) -> Any:
    """What the same PSFs give without a network."""
    psfs = {n: channel.psf for n, channel in enumerate(settings.channels)}
    plain = resolve_settings(
        image, psfs if "C" in image.axes else psfs[0], refine=False, model=None, **shared
    )
    return deblur(image, settings=plain, **shared).image


def write_report(path: Path, name: str, image: Image, result: Result, shared: Shared) -> None:
    """Show the middle of each channel's first frame, restored anew with the result's settings."""
    layout = Layout.of(image, result.settings.channels[0].psf.ndim)
    most = (64, 256, 256) if len(layout.space) == 3 else (640, 640)
    window = [
        slice(max(n - m, 0) // 2, min(n, (n + m) // 2))
        for n, m in zip(layout.space, most, strict=True)
    ]
    parts = [
        f"<h1>{escape(name)}</h1><ul>",
        *(f"<li>{escape(note)}</li>" for note in result.notes),
        "</ul>",
    ]
    parts.append(
        f"<p>The residual is {result.misfit:.2f} times the noise; about one or less is right.</p>"
    )
    for number, channel in enumerate(result.settings.channels):
        planes = layout.unpack(image.data[layout.index(number, [0] * len(layout.batch), window)])[
            0, :3
        ]
        axes = "ZYX"[-len(window) :] + "S" * (len(planes) > 1)
        crop = Image(np.moveaxis(planes, 0, -1) if len(planes) > 1 else planes[0], axes)
        settings = Settings((channel,), axes)
        title = (
            image.channel_names[number]
            if number < len(image.channel_names)
            else f"Channel {number}"
        )
        parts += [
            f"<h2>{escape(title)}</h2>",
            *_section(crop, channel, deblur(crop, settings=settings, **shared), shared),
        ]
    parts.append(f"<h2>Methods</h2><p>{escape(methods_paragraph(result.settings))}</p>")
    page = (
        f'<!doctype html><meta charset="utf-8"><title>{escape(name)}</title><style>{STYLE}</style>'
    )
    with whole_file(path) as partial:
        partial.write_text(page + "\n".join(parts), encoding="utf-8")


def _section(crop: Image, channel: ChannelSettings, result: Result, shared: Shared) -> list[str]:
    before, after = crop.data, result.image
    limits = np.quantile(before, 0.001), np.quantile(after, 0.999)
    pictures = [("Before", before, limits), ("After, at the same contrast", after, limits)]
    pictures.append(("Residual, ±4 times the noise", residual(crop, result, **shared), (-4, 4)))
    if channel.model:
        reach = 0.1 * (limits[1] - limits[0])
        added = after - classical(crop, result.settings, shared)
        pictures.append(("The CNN's result less the classical one, ±10%", added, (-reach, reach)))
    volume = "Z" in crop.axes
    plane = int(after.reshape(len(after), -1).std(1).argmax())
    figures = [
        _figure(caption, data[plane] if volume else data, span) for caption, data, span in pictures
    ]
    if volume:
        row = int(after[plane].reshape(after.shape[1], -1).max(1).argmax())
        figures += [
            _figure(f"{caption}: XZ", data[:, row], span) for caption, data, span in pictures[:2]
        ]
    for label, psf in (("Given PSF", channel.given_psf), ("PSF used", channel.psf)):
        if psf:
            views = {"XY": psf.data.max(0), "XZ": psf.data.max(1)} if volume else {"XY": psf.data}
            figures += [
                _figure(f"{label}, {n}; {widths(psf)}", v**0.5, (0, v.max() ** 0.5))
                for n, v in views.items()
            ]
    greys = [
        (x[plane] if volume else x).reshape(*x.shape[volume : volume + 2], -1).mean(-1)
        for x in (before, after)
    ]
    row = int(greys[1].std(1).argmax())
    return [
        *figures,
        _plot(f"Row {row}, before (grey) and after (blue)", [grey[row] for grey in greys]),
    ]


def as_picture(data: NDArray[Any], limits: Sequence[Any]) -> NDArray[np.uint8]:
    scaled = (data - limits[0]) / max(limits[1] - limits[0], 1e-30)
    return np.asarray(np.rint(255 * scaled.clip(0, 1)), dtype=np.uint8)


def _figure(caption: str, data: NDArray[Any], limits: Sequence[Any]) -> str:
    png = base64.b64encode(
        iio.imwrite("<bytes>", as_picture(data, limits), extension=".png")
    ).decode()
    return (
        f'<figure><img alt="" src="data:image/png;base64,{png}"><figcaption>'
        f"{escape(caption)}</figcaption></figure>"
    )


def _plot(caption: str, lines: Sequence[NDArray[Any]]) -> str:
    heights = 255 - as_picture(np.array(lines), (np.min(lines), np.max(lines)))
    paths = "".join(
        f'<polyline fill="none" stroke="{colour}" points="'
        + " ".join(f"{400 * x / len(line):.1f},{y}" for x, y in enumerate(line))
        + '"/>'
        for colour, line in zip(("grey", "royalblue"), heights, strict=True)
    )
    return (
        f'<figure><svg viewBox="0 0 400 256">{paths}</svg><figcaption>'
        f"{escape(caption)}</figcaption></figure>"
    )
