"""The Kernel loader widget: from a file, a layer, a model, the optics or beads to a PSF layer."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
from magicgui.widgets import ComboBox, FileEdit, FloatSpinBox, LineEdit, PushButton
from qtpy.QtWidgets import QFileDialog

import napari_deblur as nd
from napari_deblur.layers.convert import Snapshot, psf_layer
from napari_deblur.psf.core import PSF
from napari_deblur.psf.optics import missing_optics
from napari_deblur.widgets.controls import (
    LayerChoice,
    chosen_path,
    column,
    field,
    is_picture,
    numbers,
)
from napari_deblur.widgets.optics import OpticsForm
from napari_deblur.widgets.task import TaskWidget, Work

SOURCES = ("File", "Layer", "Gaussian", "Disk", "Motion", "Optics", "Beads")


class KernelLoaderWidget(TaskWidget):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(
            viewer, "Make PSF layer", "Check and repair the PSF, and add it as a layer."
        )
        self.source = ComboBox(choices=SOURCES)
        self.file, self.select = FileEdit(), LineEdit()
        self.layer = LayerChoice(viewer, is_picture)
        self.sigma, self.spacing = LineEdit(value="2"), LineEdit()
        self.radius, self.length = (
            FloatSpinBox(min=0.1, max=1000, value=n, step=0.5) for n in (4, 15)
        )
        self.angle = FloatSpinBox(min=-360, max=360, value=0, step=1)
        self.bead_diameter = FloatSpinBox(min=0, max=10_000, value=100, step=10)
        self.optics = OpticsForm()
        self.save_button = PushButton(
            text="Save PSF", enabled=False, tooltip="Write the last PSF to a file."
        )
        self.spacing.native.setPlaceholderText("from the layer")
        self.select.native.setPlaceholderText("if it holds several")
        self._lines = [
            (
                {"File"},
                column(
                    field("File", self.file, "TIFF, PNG, .npy, .mat, text or CSV."),
                    field(
                        "Which kernel",
                        self.select,
                        "A variable's name, or a part such as kernels[3].",
                    ),
                ),
            ),
            (
                {"Layer", "Beads", "Optics"},
                field(
                    "Layer",
                    self.layer,
                    "The PSF's picture, the beads, or the image whose optics are read.",
                ),
            ),
            (
                {"Gaussian"},
                field("Sigma (px)", self.sigma, "One number, or one for each of Z, Y and X."),
            ),
            (
                {"Disk"},
                field("Radius (px)", self.radius, "Of the circle that a point is spread over."),
            ),
            (
                {"Motion"},
                column(
                    field("Length (px)", self.length, "Of the streak."),
                    field("Angle (°)", self.angle, "Anticlockwise from horizontal."),
                ),
            ),
            ({"Optics"}, self.optics.box),
            (
                {"Beads"},
                column(
                    field("Diameter (nm)", self.bead_diameter, "Of the beads."),
                    field("Spacing (µm)", self.spacing, "Z, Y and X."),
                ),
            ),
        ]
        self.lay_out(
            [
                field("PSF from", self.source, "Where the PSF comes from."),
                *(line for _, line in self._lines),
            ],
            [self.save_button],
        )
        self.made: PSF | None = None
        self.source.changed.connect(self._reveal)
        self.layer.changed.connect(self._reveal)
        self.save_button.clicked.connect(self._ask_where)
        self._reveal()

    def _reveal(self) -> None:
        for sources, line in self._lines:
            line.visible = self.source.value in sources
        if self.source.value == "Optics" and self.layer.value is not None:
            self.optics.show([Snapshot.of(self.layer.value).image()])

    def prepare(self) -> Work:
        makers = self._makers()
        return lambda _: {name: make() for name, make in makers.items()}

    def _makers(self) -> dict[str, Callable[[], PSF]]:
        """Each new layer's name, and what makes its PSF."""
        match self.source.value:
            case "File":
                if not (path := chosen_path(self.file)):
                    raise ValueError("Choose a file first.")
                return {
                    f"PSF {path.stem}": partial(
                        nd.load_psf, path, select=self.select.value.strip() or None
                    )
                }
            case "Layer":
                source = Snapshot.of(self.layer.value)
                return {f"PSF {source.name}": source.psf}
            case "Gaussian":
                return {"PSF Gaussian": partial(nd.gaussian_psf, numbers(self.sigma, "Sigma"))}
            case "Disk":
                return {"PSF disk": partial(nd.disk_psf, self.radius.value)}
            case "Motion":
                return {"PSF motion": partial(nd.motion_psf, self.length.value, self.angle.value)}
            case "Beads":
                beads, spacing = (
                    Snapshot.of(self.layer.value),
                    numbers(self.spacing, "The spacing") or None,
                )
                return {
                    f"PSF {beads.name}": partial(
                        nd.psf_from_beads,
                        beads.image(),
                        spacing=spacing,
                        bead_diameter=self.bead_diameter.value / 1000,
                    )
                }
        steps, optics = self.optics.values()
        if (missing := missing_optics(optics, steps or (None,))) or not steps:
            raise ValueError(f"The optics are incomplete. Also give: {', '.join(missing)}.")
        lists = {name: value for name, value in optics.items() if isinstance(value, list)}
        if len({len(value) for value in lists.values()}) > 1:
            raise ValueError("Give one value in each box, or one for each channel.")
        channels = [
            optics | dict(zip(lists, values, strict=True))
            for values in zip(*lists.values(), strict=True)
        ] or [optics]
        return {
            f"PSF {1000 * one['wavelength']:g} nm": partial(nd.optical_psf, spacing=steps, **one)
            for one in channels
        }

    def finish(self, outcome: Any) -> str:
        lines = []
        for name, psf in outcome.items():
            self.viewer.add_layer(psf_layer(psf, name).build())
            lines += [f"{name}: {psf.describe()}.", *psf.notes]
            self.made, self.save_button.enabled = psf, True
        return "\n".join(lines)

    def _ask_where(self) -> None:
        path, _ = QFileDialog.getSaveFileName(self, "Save PSF", "psf.tif")
        if path and (psf := self.made):
            self.start(lambda: lambda _: psf.save(path), lambda _: f"Saved {Path(path).name}.")
