"""Nikon ND2 files."""

from pathlib import Path
from typing import Any

import nd2

from napari_deblur.io.image import EAGER_BYTES, Image, micrometres, recorded, spacing_of

MODALITIES = {
    "multiphoton": "two_photon",
    "spinningDiskConfocal": "spinning_disk",
    "laserScanConfocal": "confocal",
    "sweptFieldConfocalPinhole": "confocal",
    "brightfield": "brightfield",
    "fluorescence": "widefield",
}


def count_scenes(path: Path) -> int:
    with nd2.ND2File(path) as file:
        return int(file.sizes.get("P", 1))


def read(path: Path, scene: int, lazy: bool) -> Image:
    with nd2.ND2File(path) as file:
        data: Any = file.to_dask() if lazy or file.nbytes > EAGER_BYTES else file.asarray().copy()
        data = data[tuple(scene if axis == "P" else slice(None) for axis in file.sizes)]
        axes = "".join(a if a in "TZCYXS" else "Q" for a in file.sizes if a != "P")
        channels = [] if file.is_legacy else file.metadata.channels or []
    if not channels:
        return Image(data, axes)
    volume = channels[0].volume
    x, y, z = (
        micrometres(step) if known else None
        for step, known in zip(volume.axesCalibration, volume.axesCalibrated, strict=True)
    )
    names = tuple(channel.channel.name for channel in channels)
    return Image(data, axes, spacing_of(axes, z, y, x), names, tuple(map(_optics, channels)))


def _optics(channel: Any) -> dict[str, Any]:
    scope = channel.microscope
    emission = micrometres(channel.channel.emissionLambdaNm, "nm")
    magnification = (scope.objectiveMagnification or 0) * (scope.projectiveMagnification or 1)
    airy = 1.22 * (emission or 0) * magnification / (scope.objectiveNumericalAperture or 1)
    return recorded(
        pinhole=round((scope.pinholeDiameterUm or 0) / airy, 2) if airy > 0 else None,
        na=scope.objectiveNumericalAperture,
        immersion_index=scope.immersionRefractiveIndex,
        wavelength=emission,
        excitation=micrometres(channel.channel.excitationLambdaNm, "nm"),
        modality=next((v for k, v in MODALITIES.items() if k in scope.modalityFlags), None),
    )
