"""Make the manual's pictures from the real widgets. Without a screen, run it under xvfb-run."""

from pathlib import Path
from typing import Any

import napari
from PIL import Image
from qtpy.QtTest import QTest

from napari_deblur.cli.main import main as command_line

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"


def save(viewer: napari.Viewer, name: str) -> None:
    QTest.qWait(500)
    picture = Image.fromarray(viewer.window.screenshot(flash=False)).convert("RGB")
    picture.save(IMAGES / f"{name}.webp", quality=88)


def opened(sample: str, name: str, theme: str = "dark") -> tuple[napari.Viewer, Any]:
    viewer = napari.Viewer()
    viewer.theme = theme
    viewer.window.resize(1280, 760)
    viewer.open_sample("napari-deblur", sample)
    return viewer, viewer.window.add_plugin_dock_widget("napari-deblur", name)[1]


def deblur() -> None:
    viewer, widget = opened("camera_shake", "Deblur")
    widget.run()
    widget.wait()
    viewer.reset_view()
    QTest.qWait(300)
    widget.evidence.curtain.value = 0.5
    save(viewer, "deblur")
    viewer.close()


def optics() -> None:
    viewer, widget = opened("aberrated_stack", "Deblur", "light")
    widget.inputs.source.value = "optics"
    for name, text in {"na": "1.2", "immersion_index": "1.33", "wavelength": "520"}.items():
        widget.inputs.optics.boxes[name].value = text
    widget.run()
    widget.wait()
    viewer.reset_view()
    save(viewer, "optics")
    viewer.close()


if __name__ == "__main__":
    command_line(["demo", "--no-viewer", "-o", str(IMAGES / "demo.jpg")])
    deblur()
    optics()
