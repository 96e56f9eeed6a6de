"""What File > Open Sample offers, the demo's viewer, and the reader for calibrated files."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_deblur.io.image import Image, reading
from napari_deblur.io.read import count_scenes, read_image
from napari_deblur.layers.convert import KEY, calibration, psf_layer

if TYPE_CHECKING:
    from napari_deblur.api.result import Result
    from napari_deblur.jobs.samples import Sample

LayerData = tuple[Any, dict[str, Any], str]
COLOURS = ("green", "magenta", "cyan", "yellow", "red", "blue")


def image_layers(image: Image, name: str) -> list[LayerData]:
    """A calibrated layer for each channel."""
    if "C" not in image.axes:
        options = {"name": name, "rgb": image.axes.endswith("S"), **calibration(image)}
        if options["rgb"] and (channels := image.record.get("channels")):
            options["contrast_limits"] = (
                0,
                max(channels[0]["unit"], channels[0]["offset"] + channels[0]["span"]),
            )
        return [
            (
                image.data,
                options | {"metadata": {KEY: {"image": replace(image, data=None)}}},
                "image",
            )
        ]
    axis, layers = image.axes.index("C"), []
    for number in range(image.shape[axis]):
        data = image.data[(slice(None),) * axis + (number,)]
        channel = Image(
            data, image.axes.replace("C", ""), image.spacing, (), image.optics[number : number + 1]
        )
        label = image.channel_names[number] if number < len(image.channel_names) else number
        [(_, options, kind)] = image_layers(channel, f"{name} {label}")
        layers.append(
            (
                data,
                options | {"colormap": COLOURS[number % len(COLOURS)], "blending": "additive"},
                kind,
            )
        )
    return layers


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    if not isinstance(path, str):
        return None
    return _read_layers


def _read_layers(name: str) -> list[LayerData]:
    path = Path(name)
    with reading(path):
        count = count_scenes(path)
    stem = path.stem.removesuffix(".ome")
    # Of several scenes, only those that are looked at are read.
    images = (read_image(path, scene=scene, lazy=count > 1) for scene in range(count))
    return [
        (data, options | {"visible": not scene}, kind)
        for scene, image in enumerate(images)
        for data, options, kind in image_layers(image, stem + f" scene {scene}" * (count > 1))
    ]


def _layers(sample: Sample, name: str) -> list[LayerData]:
    psf = psf_layer(sample.psf, f"{name} PSF")
    return [
        (psf.data, psf.options | {"visible": False}, "image"),
        *image_layers(sample.blurred, name),
    ]


def camera_shake() -> list[LayerData]:
    from napari_deblur.jobs import samples

    return _layers(samples.camera_shake(), "Camera shake")


def defocused_filaments() -> list[LayerData]:
    from napari_deblur.jobs import samples

    return _layers(samples.defocused_filaments(), "Filaments")


def aberrated_stack() -> list[LayerData]:
    from napari_deblur.jobs import samples

    return _layers(samples.aberrated_stack(), "Aberrated stack")


def show_demo(sample: Sample, result: Result) -> None:
    import napari

    viewer = napari.Viewer(title="napari-deblur demo")
    for data, options, _ in _layers(sample, "Camera shake"):
        viewer.add_image(data, **options)
    viewer.add_image(
        result.image, name="Camera shake deblurred", rgb=True, contrast_limits=(0, 255)
    )
    viewer.reset_view()
    viewer.window.add_plugin_dock_widget("napari-deblur", "Deblur")
    napari.run()
