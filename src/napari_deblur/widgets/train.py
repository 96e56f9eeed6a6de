"""The Train widget: fine-tune a model on a folder of sharp images."""

from typing import Any

import napari
from magicgui.types import FileDialogMode
from magicgui.widgets import ComboBox, FileEdit, FloatSpinBox

import napari_deblur as nd
from napari_deblur.layers.convert import Snapshot
from napari_deblur.widgets.controls import LayerChoice, chosen_path, field
from napari_deblur.widgets.task import TaskWidget, Work


class TrainWidget(TaskWidget):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(viewer, "Train", "Start, or go on from where an interrupted run stopped.")
        self.folder, self.output = (
            FileEdit(mode=FileDialogMode.EXISTING_DIRECTORY),
            FileEdit(mode=FileDialogMode.OPTIONAL_FILE, filter="*.safetensors"),
        )
        self.model = ComboBox(choices=["photograph", "fluorescence-2d", "fluorescence-3d"])
        self.psf = LayerChoice(viewer, lambda _: False)
        self.minutes = FloatSpinBox(min=0.01, max=10_000, value=10, step=1)
        self.lay_out(
            [
                field("Sharp images", self.folder, "A folder of in-focus images like yours."),
                field("Start from", self.model, "The shipped model to fine-tune."),
                field("PSF layer", self.psf, "The blur to train for; without one, random blurs."),
                field("Minutes", self.minutes, "The time budget."),
                field(
                    "Save as",
                    self.output,
                    "The model file. The other widgets take it under Advanced.",
                ),
            ]
        )

    def prepare(self) -> Work:
        folder, output = chosen_path(self.folder), chosen_path(self.output)
        if not folder or not output:
            raise ValueError("Choose the folder of sharp images, and a name for the model.")
        path = (
            output
            if output.suffix == ".safetensors"
            else output.with_name(output.name + ".safetensors")
        )
        psf = None if self.psf.value is None else Snapshot.of(self.psf.value)
        model, minutes = self.model.value, self.minutes.value

        def work(report: Any) -> Any:
            def relay(now: Any) -> None:
                report(
                    nd.Progress(
                        f"Step {now.step}, validation {now.gain:+.2f} dB",
                        min(now.seconds / 60 / minutes, 1),
                    )
                )

            return path, nd.train(
                folder,
                path,
                psf=psf.psf() if psf else None,
                model=model,
                minutes=minutes,
                progress=relay,
            )

        return work

    def finish(self, outcome: Any) -> str:
        path, status = outcome
        return (
            f"Wrote {path.name}. On the validation images it gains {status.gain:+.2f} dB over the "
            "best of its inputs."
        )
