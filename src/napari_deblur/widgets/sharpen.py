"""The Sharpen region widget: paint over what is soft, and watch it become sharp."""

from dataclasses import replace
from typing import Any

import napari
import numpy as np
from magicgui.widgets import CheckBox, FileEdit, FloatSlider
from napari.layers import Labels, Shapes
from qtpy.QtCore import QTimer

import napari_deblur as nd
from napari_deblur.layers.convert import Snapshot
from napari_deblur.layers.view import Drawing, PassingLayer, placed, region_of
from napari_deblur.widgets.controls import (
    LayerChoice,
    chosen_path,
    field,
    folded,
    is_picture,
    plain_label,
)
from napari_deblur.widgets.task import TaskWidget, Work


class SharpenWidget(TaskWidget):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(viewer, "Apply", "Add a layer with the region sharpened.")
        self.image = LayerChoice(viewer, is_picture)
        self.region = LayerChoice(viewer, lambda _: True, [Shapes, Labels])
        self.strength = FloatSlider(min=0, max=2, step=0.05, value=1, readout=False)
        self.preview = CheckBox(
            text="Preview", tooltip="Follow the brush and the slider in the view."
        )
        self.mapping = FileEdit(filter="*.safetensors")
        self.lay_out(
            [
                plain_label("For viewing, not for measuring intensities."),
                field("Image", self.image, "The image with a soft part."),
                field(
                    "Region", self.region, "A Shapes or Labels layer; without one, the whole image."
                ),
                field("Strength", self.strength, "The middle undoes the measured blur."),
                self.preview,
            ],
            [
                folded(
                    "Advanced",
                    field(
                        "Mapping",
                        self.mapping,
                        "A file from fit_matrix_regression, in place of the shipped bank.",
                    ),
                )
            ],
        )
        self._preview = PassingLayer(viewer)
        self._watched: list[Any] = []
        # A stroke is many events, and its pixels change after they are sent.
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._update_preview)
        self.region.changed.connect(self._watch)
        for control in (self.image, self.strength, self.preview):
            control.changed.connect(self._update_preview)
        viewer.dims.events.point.connect(self._soon)
        self._watch()

    def _watch(self) -> None:
        for event in self._watched:
            event.disconnect(self._soon)
        drawn = self.region.value
        names = (
            ()
            if drawn is None
            else ("data", "paint", "labels_update")
            if isinstance(drawn, Labels)
            else ("data",)
        )
        self._watched = [getattr(drawn.events, name) for name in names]
        for event in self._watched:
            event.connect(self._soon)
        self._update_preview()

    def _soon(self, _: Any = None) -> None:
        try:
            self._timer.start(0)
        except RuntimeError:  # The widget was closed, and Qt has deleted its half.
            return

    def _update_preview(self) -> None:
        if self.preview.value and self.image.value is not None:
            self.start(
                lambda: self._job(region_of(self.viewer, self.image.value)),
                self._show_preview,
                passing=True,
            )
        else:
            self._preview.remove()

    def prepare(self) -> Work:
        return self._job(None)

    def _job(self, window: tuple[slice, ...] | None) -> Work:
        source = Snapshot.of(self.image.value)
        drawing = (
            None if self.region.value is None else Drawing(self.region.value, self.image.value)
        )
        strength, mapping = self.strength.value, chosen_path(self.mapping)
        part = window or tuple(slice(0, n) for n in source.data.shape[: self.image.value.ndim])

        def work(report: Any) -> Any:
            image = source.image()
            mask = drawing.mask(part) if drawing else None
            if window is None and mask is not None and not np.any(mask):
                raise ValueError(
                    "The region is empty. Paint or draw over the image, or choose no region."
                )
            data = nd.sharpen(
                replace(image, data=source.data[part]),
                mask=mask,
                strength=strength,
                mapping=mapping,
                progress=report,
            )
            new = source.result(
                data if window is None else np.asarray(data),
                "preview" if window else "sharpened",
                image,
            )
            return placed(new, [axis.start for axis in part])

        return work

    def _show_preview(self, new: Any) -> str:
        if self.preview.value:
            self._preview.show(new, above=self.image.value)
        return ""

    def finish(self, outcome: Any) -> str:
        self.preview.value = False
        return f"Added {self.viewer.add_layer(outcome.build()).name}."
