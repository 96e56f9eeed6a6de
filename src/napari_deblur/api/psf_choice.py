"""Which PSF each channel gets: the one given, else the file's optics, else none yet."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from napari_deblur.api.layout import Layout
from napari_deblur.api.settings import Settings
from napari_deblur.io.image import Image
from napari_deblur.psf.core import PSF, as_psf
from napari_deblur.psf.optical import psf_of
from napari_deblur.psf.optics import Optics, missing_optics
from napari_deblur.psf.resampling import resampled


def choose_psfs(
    image: Image, psf: Any, spacing: Sequence[float] | None, settings: Settings | None
) -> tuple[Image, Layout, list[PSF | None]]:
    """The image, its layout, and a PSF for each channel; None calls for a blind estimate."""
    if settings is not None:
        return _from_settings(image, psf, spacing, settings)
    if psf is None:
        return _from_optics(image, spacing)
    if isinstance(psf, Mapping):
        if "C" not in image.axes:
            image = replace(image, axes=image.axes.replace("S", "C"))
        given = [as_psf(one) for one in in_channel_order(image, psf, "PSF")]
    else:
        given = [as_psf(psf)]
    if len({one.ndim for one in given}) > 1:
        raise ValueError("The channels' PSFs must be all 2D or all 3D.")
    layout = Layout.of(image, given[0].ndim, spacing)
    fitted: list[PSF | None] = [_fitted(one, layout) for one in given]
    return image, layout, fitted * (layout.channels // len(fitted))


def in_channel_order(image: Image, values: Mapping[Any, Any], what: str) -> list[Any]:
    if "C" not in image.axes:
        raise ValueError(
            f"There is a {what} for each channel, but the image, {image.shape}, has no channel "
            "axis. Name it with channel_axis or axes."
        )
    count = image.shape[image.axes.index("C")]
    names = {name: number for number, name in enumerate(image.channel_names)}
    numbered = {names.get(key, key): value for key, value in values.items()}
    if set(numbered) != set(range(count)):
        raise ValueError(
            f"There is a {what} for the channels {list(values)}, but the image has {count}, "
            f"numbered from 0. Give one for each."
        )
    return [numbered[number] for number in range(count)]


def _fitted(psf: PSF, layout: Layout) -> PSF:
    order = "".join(layout.axes[axis] for axis in layout.spatial)
    if psf.optics and psf.ndim == 3 and order[0] != "Z":
        raise ValueError(f"An optical PSF is ZYX, but the image is {order}. Move its Z axis first.")
    other = resampled(psf, layout.spacing)
    if other is psf or psf.optics is None or other.spacing is None:
        return other
    return replace(psf_of(psf.optics, other.spacing), notes=other.notes)


def _from_optics(
    image: Image, spacing: Sequence[float] | None
) -> tuple[Image, Layout, list[PSF | None]]:
    sizes = list(zip(image.axes, image.shape, strict=True))
    if any(axis == "Q" and size > 1 for axis, size in sizes):
        options = " or ".join(
            repr(image.axes.replace("Q", a, 1)) for a in "ZTC" if a not in image.axes
        )
        raise ValueError(
            f"The image is {image.shape}, and nothing says whether its extra axis is depth, "
            f"time or channels. Say so with axes (--axes), as in {options}, or give a PSF."
        )
    layout = Layout.of(image, 3 if dict(sizes).get("Z", 1) > 1 else 2, spacing)
    psfs: list[PSF | None] = []
    for channel in range(layout.channels):
        known = image.optics[channel] if channel < len(image.optics) else {}
        missing = missing_optics(known, layout.spacing)
        if not missing:
            psf = psf_of(Optics(**known), tuple(step or 0 for step in layout.spacing))
            psfs.append(_fitted(psf, layout))
        elif len(layout.spatial) == 3:
            raise ValueError(
                f"A volume needs a PSF or the microscope's optics, and these are unknown: "
                f"{', '.join(missing)}. Give them (optical_psf, or --na, --wavelength, "
                "--immersion-index and --spacing), or give a PSF."
            )
        else:
            psfs.append(None)
    return image, layout, psfs


def _from_settings(
    image: Image, psf: Any, spacing: Sequence[float] | None, settings: Settings
) -> tuple[Image, Layout, list[PSF | None]]:
    channels = settings.channels
    # A bare array takes the axes of the image that the settings were resolved on.
    told = image.axes not in ("YX".rjust(image.ndim, "Q"), "YXS".rjust(image.ndim, "Q"))
    if not told and image.ndim == len(settings.axes):
        image = replace(image, axes=settings.axes)
    layout = Layout.of(image, channels[0].psf.ndim, spacing)
    if layout.channels != len(channels):
        raise ValueError(
            f"The settings are for {len(channels)} channels, but the image, {image.axes} "
            f"{image.shape}, has {layout.channels}. Use settings made from an image like this one."
        )
    if any(resampled(channel.psf, layout.spacing) is not channel.psf for channel in channels):
        raise ValueError(
            f"The settings are for pixels of {channels[0].psf.spacing} µm, but the image's are "
            f"{layout.spacing} µm. Use settings made from an image like this one."
        )
    if psf is not None:
        given = choose_psfs(image, psf, spacing, None)[2]
        if any(p not in (c.psf, c.given_psf) for p, c in zip(given, channels, strict=True)):
            raise ValueError("The settings hold a PSF of their own. Give the settings or the PSF.")
    return image, layout, [channel.psf for channel in channels]
