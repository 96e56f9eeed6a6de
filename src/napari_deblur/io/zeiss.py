"""Zeiss CZI files."""

import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw import czi

from napari_deblur.io.image import EAGER_BYTES, Image, micrometres, recorded, spacing_of
from napari_deblur.io.lazy import in_chunks
from napari_deblur.io.ome import IMMERSIONS, MODALITIES


def count_scenes(path: Path) -> int:
    with czi.open_czi(str(path)) as file:
        return max(len(file.scenes_bounding_rectangle_no_pyramid), 1)


def read(path: Path, scene: int, lazy: bool) -> Image:
    with czi.open_czi(str(path)) as file:
        scenes = sorted(file.scenes_bounding_rectangle_no_pyramid.items())
        number, box = scenes[scene] if scenes else (None, file.total_bounding_rectangle_no_pyramid)
        sizes = {
            name: stop - start
            for name, (start, stop) in file.total_bounding_box_no_pyramid.items()
            if name not in "YX" and stop - start > 1
        }
        root = ElementTree.fromstring(file.raw_metadata)
    planes = Planes(
        path.resolve(), number, box, {n: sizes[n] for n in sorted(sizes, key="TCZ".find)}
    )
    axes = "".join(n if n in "TCZ" else "Q" for n in planes.sizes) + "YX" + "S" * planes.colour
    if lazy or math.prod(planes.shape) * planes.dtype.itemsize > EAGER_BYTES:
        data = in_chunks(planes, axes)
    else:
        data = planes[(slice(None),) * len(axes)]
    steps = (root.findtext(f".//Scaling/Items/Distance[@Id='{axis}']/Value") for axis in "ZYX")
    channels = root.findall(".//Information/Image/Dimensions/Channels/Channel")
    optics = tuple(_optics(root, channel) for channel in channels)
    return Image(
        data,
        axes,
        spacing_of(axes, *(micrometres(step, "m") for step in steps)),
        tuple(channel.get("Name", "") for channel in channels),
        optics if any(optics) else (),
    )


def _optics(root: ElementTree.Element, channel: ElementTree.Element) -> dict[str, Any]:
    objective = ".//Information/Instrument/Objectives/Objective/"
    index = root.findtext(".//Information/Image/ObjectiveSettings/RefractiveIndex")
    mode = channel.findtext("AcquisitionMode", "")
    return recorded(
        na=float(root.findtext(objective + "LensNA") or 0),
        immersion_index=float(
            index or IMMERSIONS.get(root.findtext(objective + "Immersion", ""), 0)
        ),
        wavelength=micrometres(channel.findtext("EmissionWavelength"), "nm"),
        excitation=micrometres(channel.findtext("ExcitationWavelength"), "nm"),
        pinhole=float(channel.findtext("PinholeSizeAiry") or 0),
        modality=MODALITIES.get(mode, mode),
    )


class Planes:
    """A scene's pixels, read plane by plane. Its tiles are stitched as the file places them."""

    def __init__(self, path: Path, scene: int | None, box: Any, sizes: dict[str, int]) -> None:
        self.path, self.scene, self.origin, self.sizes = path, scene, (box.x, box.y), sizes
        with czi.open_czi(str(path)) as file:
            corner = file.read((*self.origin, 1, 1), scene=scene)
            if len(set(file.pixel_types.values())) > 1:
                raise ValueError("its channels have different pixel types. Export them one by one.")
        self.dtype, self.colour = corner.dtype, corner.shape[-1] == 3
        self.shape = (*sizes.values(), box.h, box.w, *[3] * self.colour)
        self.ndim = len(self.shape)

    def __getitem__(self, index: tuple[slice | int, ...]) -> Any:
        picked = [np.arange(n)[part] for n, part in zip(self.shape, index, strict=True)]
        *leading, rows, columns = map(np.atleast_1d, picked[: len(self.sizes) + 2])
        block = np.empty([np.size(part) for part in picked], self.dtype)
        with czi.open_czi(str(self.path)) as file:
            for place in np.ndindex(block.shape[: len(leading)]) if block.size else ():
                plane = {n: int(a[i]) for n, a, i in zip(self.sizes, leading, place, strict=True)}
                start = np.add(self.origin, (columns.min(), rows.min()))
                area = (*start.tolist(), int(np.ptp(columns)) + 1, int(np.ptp(rows)) + 1)
                pixels = file.read(area, plane, self.scene)[..., ::-1]  # The file holds BGR.
                pixels = pixels[np.ix_(rows - rows.min(), columns - columns.min())]
                block[place] = pixels[..., np.atleast_1d(picked[-1]) if self.colour else 0]
        return block.reshape([len(part) for part in picked if np.ndim(part)])
