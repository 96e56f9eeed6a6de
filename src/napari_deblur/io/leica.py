"""Leica LIF files."""

from pathlib import Path
from typing import Any

import liffile

from napari_deblur.io.image import EAGER_BYTES, Image, micrometres, recorded, spacing_of
from napari_deblur.io.lazy import RawPixels, in_chunks


def _scenes(file: liffile.LifFile) -> list[tuple[Any, int]]:
    """Each image, once for each position of its mosaic."""
    images = (image for image in file.images if not image.is_flim and "X" in image.sizes)
    return [(image, n) for image in images for n in range(image.sizes.get("M", 1))]


def count_scenes(path: Path) -> int:
    with liffile.LifFile(path) as file:
        return len(_scenes(file))


def read(path: Path, scene: int, lazy: bool) -> Image:
    with liffile.LifFile(path) as file:
        image, position = _scenes(file)[scene]
        block = image.memory_block
        if block.size < image.nbytes or block.offset + block.size > path.stat().st_size:
            raise ValueError("it is cut short: some of its pixels are missing. Copy it again.")
        if (lazy or image.nbytes > EAGER_BYTES) and "S" not in image.sizes:
            pixels = RawPixels(path.resolve(), image.shape, image.dtype, block.offset)
            data = in_chunks(pixels, "".join(name[0] for name in image.dims))
        else:
            data = image.asarray()
        steps = {
            axis: micrometres(abs(places[1] - places[0]), "m")
            for axis, places in image.coords.items()
            if axis in ("Z", "Y", "X")
        }
    data = data[tuple(position if name == "M" else slice(None) for name in image.dims)]
    axes = "".join(name if name in tuple("TZCYXS") else "Q" for name in image.dims if name != "M")
    spacing = spacing_of(axes, *map(steps.get, "ZYX"))
    return Image(data, axes, spacing, (), _optics(image.xml_element, image.sizes.get("C", 1)))


def _optics(element: Any, channels: int) -> tuple[dict[str, Any], ...]:
    """A confocal's detection bands are not matched to its channels, so it has no wavelengths."""
    for kind, modality in (("Confocal", "confocal"), ("Camera", "widefield")):
        scope = element.find(f"Data/Image/Attachment/ATL{kind}SettingDefinition")
        if scope is None:
            continue
        bands = [one.get("EmissionWavelength") for one in scope.iter("WideFieldChannelInfo")]
        return tuple(
            recorded(
                na=float(scope.get("NumericalAperture", 0)),
                immersion_index=float(scope.get("RefractionIndex", 0)),
                pinhole=float(scope.get("PinholeAiry", 0)),
                wavelength=micrometres(band, "nm"),
                modality=modality,
            )
            for band in (bands if len(bands) == channels else [None] * channels)
        )
    return ()
