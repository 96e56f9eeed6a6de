"""The CNN restoration widget: from an image and a PSF, or from the λ layers just made."""

from typing import Any

import napari
from magicgui.widgets import ComboBox

from napari_deblur.layers.convert import own
from napari_deblur.widgets.controls import Advanced, field
from napari_deblur.widgets.inputs import Inputs
from napari_deblur.widgets.task import TaskWidget, Work


class RestorationWidget(TaskWidget):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(
            viewer, "Restore", "Fuse several strengths into one image, with the PSF as given."
        )
        self.start_from = ComboBox(
            choices=[("An image and a PSF", "image"), ("The λ layers", "estimates")]
        )
        self.inputs = Inputs(viewer, blind=False)
        self.image, self.psf = self.inputs.image, self.inputs.psf
        self.advanced = Advanced()
        tip = (
            "The λ layers are the selected ones, or else the last that Multi-λ deconvolution made."
        )
        self.lay_out(
            [field("Start from", self.start_from, tip), self.inputs.box], [self.advanced.box]
        )
        self.start_from.changed.connect(
            lambda value: setattr(self.inputs.box, "visible", value == "image")
        )

    def prepare(self) -> Work:
        model, device = self.advanced.model, self.advanced.device.value
        if self.start_from.value == "estimates":
            ladder, estimates = self._estimates()
            return lambda report: (
                ladder.fused(estimates, model, device=device, progress=report),
                (),
            )
        [order] = self.inputs.orders(self.advanced.shared()["axes"])

        def work(report: Any) -> Any:

            done = order.deblur(report, model=model, refine=False, device=device)
            return done.layer("restored"), done.result.notes

        return work

    def _estimates(self) -> tuple[Any, list[Any]]:
        layers = [layer for layer in self.viewer.layers if "ladder" in own(layer)]
        if not layers:
            raise ValueError("There are no λ layers. Make them with Multi-λ deconvolution.")
        ladder = own(
            max(reversed(layers), key=lambda layer: layer in self.viewer.layers.selection)
        )["ladder"]
        rungs = {
            own(layer)["rung"]: layer.data for layer in layers if own(layer)["ladder"] is ladder
        }
        if len(rungs) < ladder.count:
            raise ValueError(
                f"Only {len(rungs)} of the {ladder.count} λ layers are left. Make them again."
            )
        return ladder, [rungs[number] for number in range(ladder.count)]

    def finish(self, outcome: Any) -> str:
        new, notes = outcome
        return "\n".join([f"Added {self.viewer.add_layer(new.build()).name}.", *notes])
