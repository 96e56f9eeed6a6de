"""Calibration and optics from OME-XML."""

from dataclasses import replace
from typing import Any

import tifffile

from napari_deblur.io.image import Image, micrometres, recorded, spacing_of

IMMERSIONS = {"Oil": 1.515, "Water": 1.333, "WaterDipping": 1.333, "Air": 1.0, "Glycerol": 1.47}
MODALITIES = {
    "WideField": "widefield",
    "LaserScanningConfocalMicroscopy": "confocal",
    "SpinningDiskConfocal": "spinning_disk",
    "MultiPhotonMicroscopy": "two_photon",
    "SPIM": "light_sheet",
}


def with_ome(image: Image, xml: str, scene: int) -> tuple[Image, str]:
    """The image with the metadata of one scene, and that scene's description."""
    root = tifffile.xml2dict(xml)["OME"]
    entry = _each(root, "Image")[scene]
    pixels = entry["Pixels"]
    settings = entry.get("ObjectiveSettings", {})
    objectives = [o for one in _each(root, "Instrument") for o in _each(one, "Objective")]
    used = [o for o in objectives if len(objectives) == 1 or o.get("ID") == settings.get("ID")]
    objective = used[0] if used else {}
    channels = _each(pixels, "Channel")
    optics = tuple(
        recorded(
            na=objective.get("LensNA"),
            immersion_index=settings.get("RefractiveIndex")
            or IMMERSIONS.get(objective.get("Immersion", "")),
            wavelength=_length(channel, "EmissionWavelength", "nm"),
            excitation=_length(channel, "ExcitationWavelength", "nm"),
            modality=MODALITIES.get(mode := channel.get("AcquisitionMode", ""), mode),
        )
        for channel in channels
    )
    names = tuple(str(channel.get("Name", "")) for channel in channels)
    image = replace(
        image,
        spacing=spacing_of(image.axes, *(_length(pixels, f"PhysicalSize{a}", "µm") for a in "ZYX")),
        channel_names=names if any(names) else (),
        optics=optics if any(optics) else (),
    )
    return image, str(entry.get("Description", ""))


def _each(parent: dict[str, Any], name: str) -> list[dict[str, Any]]:
    found = parent.get(name) or []
    return found if isinstance(found, list) else [found]


def _length(element: dict[str, Any], name: str, unit: str) -> float | None:
    return micrometres(element.get(name), element.get(name + "Unit", unit))
