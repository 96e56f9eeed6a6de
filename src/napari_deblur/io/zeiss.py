"""Zeiss CZI files."""

import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from czifile import CziFile

from napari_deblur.io.image import EAGER_BYTES, Image, micrometres, recorded, spacing_of
from napari_deblur.io.lazy import in_chunks
from napari_deblur.io.ome import IMMERSIONS, MODALITIES


def count_scenes(path: Path) -> int:
    with CziFile(path) as file:
        return len(file.scenes)


def read(path: Path, scene: int, lazy: bool) -> Image:
    planes = Planes(path.resolve(), scene)
    with CziFile(path) as file:
        root = ElementTree.fromstring(file.metadata() or "<ImageDocument/>")
    axes = "".join(name if name in "TCZYXS" else "Q" for name in planes.starts)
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
    """A scene's pixels, read piece by piece. Its tiles are stitched as the file places them."""

    def __init__(self, path: Path, scene: int) -> None:
        with CziFile(path, squeeze=False) as file:
            self.path, self.scene = path, list(file.scenes)[scene]
            image = file.scenes[self.scene]
            if len({entry.pixel_type for entry in image.directory_entries}) > 1:
                raise ValueError("its channels have different pixel types. Export them one by one.")
            sizes, starts = image.sizes, dict(zip(image.dims, image.start, strict=True))
            self.dtype = image.dtype
        names = [n for n in sorted(sizes, key="TCZYXS".find) if sizes[n] > 1 or n in "YX"]
        self.starts = {name: starts[name] for name in names}
        self.shape = tuple(sizes[name] for name in names)
        self.ndim = len(names)

    def __getitem__(self, index: tuple[slice | int, ...]) -> Any:
        picked = [np.arange(n)[part] for n, part in zip(self.shape, index, strict=True)]
        shape = [len(part) for part in picked if np.ndim(part)]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        parts = dict(zip(self.starts, map(np.atleast_1d, picked), strict=True))
        box = {name: (self.starts[name] + p.min(), np.ptp(p) + 1) for name, p in parts.items()}
        (x, width), (y, height) = (map(int, box[name]) for name in "XY")
        chosen: dict[str, Any] = {
            name: slice(int(start), int(start + size))
            for name, (start, size) in box.items()
            if name not in "YXS"
        }
        with CziFile(self.path, squeeze=False) as file:
            block = file.scenes[self.scene](roi=(x, y, width, height), **chosen).asarray()
        block = block.reshape([-1 if name == "S" else box[name][1] for name in parts])
        inside = (p if name == "S" else p - p.min() for name, p in parts.items())
        return block[np.ix_(*inside)].reshape(shape)
