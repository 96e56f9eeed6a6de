"""The Deblur widget: an image, a PSF, one button."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import napari
from magicgui.widgets import CheckBox, FloatSlider, PushButton, RadioButtons
from napari.layers import Image as ImageLayer
from napari.layers import Shapes
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_deblur.layers.view import PassingLayer, region_of
from napari_deblur.widgets.controls import Advanced, LayerChoice, column, field, row
from napari_deblur.widgets.evidence import Evidence
from napari_deblur.widgets.inputs import Inputs, Order
from napari_deblur.widgets.task import TaskWidget, Work

if TYPE_CHECKING:
    from napari_deblur.api.progress import Callback
    from napari_deblur.api.settings import Settings
    from napari_deblur.layers.deblur import Deblurred


class DeblurWidget(TaskWidget):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(viewer, "Deblur", "Correct the PSF from the image, and add a sharp layer.")
        self.inputs = Inputs(viewer, several=True)
        self.image, self.psf = self.inputs.image, self.inputs.psf
        self.method = RadioButtons(choices=["CNN", "Classical"], orientation="horizontal")
        self.method.value = "CNN"
        self.strength = FloatSlider(min=-1, max=1, step=0.05, value=0, readout=False)
        self.preview = CheckBox(
            text="Preview",
            tooltip="Restore only the view, or the drawn box, as the full run would.",
        )
        self.refine = CheckBox(
            text="Correct the PSF from the image",
            value=True,
            tooltip="Untick it to take the PSF as given.",
        )
        self.box = LayerChoice(viewer, lambda layer: isinstance(layer, Shapes), [Shapes])
        self.advanced = Advanced(
            self.refine,
            field("Preview box", self.box, "A Shapes layer; without one, the view is previewed."),
        )
        self.evidence = Evidence(self)
        self.copy_button = PushButton(
            text="Copy as Python", tooltip="Copy code that makes the same layers."
        )
        self.save_button = PushButton(
            text="Save settings", tooltip="For --settings, or Batch: treat other images alike."
        )
        self._after = column(
            self.evidence.box, row(self.copy_button, self.save_button), visible=False
        )
        self.lay_out(
            [
                self.inputs.box,
                field(
                    "Result",
                    self.method,
                    "A network gives the best result; Classical uses none anywhere.",
                ),
                field(
                    "Strength",
                    self.strength,
                    "From smooth to detailed. The middle suits the noise.",
                ),
                self.preview,
            ],
            [self._after, self.advanced.box],
        )
        self.done: list[Deblurred] = []
        self.script = ""
        self._plans: dict[str, Settings] = {}
        self._preview = PassingLayer(viewer)
        for control in (self.preview, self.strength, self.method, self.refine):
            control.changed.connect(self._update_preview)
        self.copy_button.clicked.connect(self.copy_script)
        self.save_button.clicked.connect(self._ask_where)

    def _options(self) -> dict[str, Any]:
        model = self.advanced.model if self.method.value == "CNN" else None
        return {"model": model, "refine": self.refine.value, "device": self.advanced.device.value}

    def _key(self, order: Order, options: dict[str, Any]) -> str:
        given = order.given
        psf = (
            (given, given.stat().st_mtime_ns)
            if isinstance(given, Path)
            else given and (id(given.data), given.steps)
        )
        return repr((id(order.source.data), order.source.steps, psf, order.options, options))

    def prepare(self) -> Work:
        orders, options = self.inputs.orders(self.advanced.shared()["axes"]), self._options()
        strength = round(self.strength.value, 3)
        plans = [
            self._plans.get(self._key(order, options)) if self.preview.value else None
            for order in orders
        ]

        def work(report: Callback) -> Any:
            from napari_deblur.api.progress import Reporter

            results = []
            for number, (order, plan) in enumerate(zip(orders, plans, strict=True)):
                part = Reporter(report).part(number / len(orders), (number + 1) / len(orders))
                settings = plan and plan.with_strength(strength)
                done = order.deblur(part.relay, **options, strength=strength, settings=settings)
                results.append((order, done, done.layer()))
            return results, "".join(
                order.script(options | {"strength": strength}) for order in orders
            )

        return work

    def finish(self, outcome: Any) -> str:
        from napari_deblur.layers.deblur import finished_layer

        results, script = outcome
        self.preview.value = False
        self.done, self.script = (
            [done for _, done, _ in results],
            f"import napari_deblur\n\n{script}",
        )
        pairs: list[tuple[ImageLayer, ImageLayer]] = []
        rescaled = False
        for order, done, new in results:
            scale = tuple(order.layer.scale)
            pairs.append(
                (order.layer, self.viewer.add_layer(finished_layer(order.layer, done, new)))
            )
            rescaled |= tuple(order.layer.scale) != scale
            # Added to its result, the blurred layer would hide what was gained.
            order.layer.visible &= order.layer.blending != "additive"
        if rescaled:
            self.viewer.reset_view()
        self.evidence.offer(pairs, self.done)
        self._after.visible = True
        self.inputs.optics.show_fitted(
            [
                c.psf.optics
                for d in self.done
                for c in d.result.settings.channels
                if c.psf.optics and c.psf != c.given_psf
            ]
        )
        return "\n".join(note for done in self.done for note in done.result.notes)

    def _update_preview(self) -> None:
        if not self.preview.value:
            self._preview.remove()
            self._plans.clear()
            return
        self.start(self._prepare_preview, self._show_preview, passing=True)

    def _prepare_preview(self) -> Work:
        orders, options = self.inputs.orders(self.advanced.shared()["axes"]), self._options()
        order = next(order for order in orders if order.layer is self.image.value)
        key, strength = self._key(order, options), round(self.strength.value, 3)
        region, plan = region_of(self.viewer, order.layer, self.box.value), self._plans.get(key)

        def work(report: Callback) -> Any:
            from napari_deblur.layers.deblur import planned, previewed

            image = order.image()
            settings = plan or planned(
                image, order.psf(), blind="blind" in order.options, **options, progress=report
            )
            shown = previewed(
                order.source,
                image,
                settings.with_strength(strength),
                region,
                options["device"],
                report,
            )
            return key, settings, *shown

        return work

    def _show_preview(self, outcome: Any) -> str:
        key, settings, layer, forecast = outcome
        if not self.preview.value:
            return ""
        self._plans[key] = settings
        self._preview.show(layer)
        return str(forecast)

    def copy_script(self) -> None:
        if clipboard := QApplication.clipboard():
            clipboard.setText(self.script)
        self.status.value = "Copied. Paste it into the console, or into a script that has a viewer."

    def save_settings(self, path: str | Path) -> None:
        """Several layers are saved as the channels of one image."""
        first = self.done[0].result.settings
        channels = tuple(channel for done in self.done for channel in done.result.settings.channels)
        replace(first, channels=channels, axes="C" * (len(self.done) > 1) + first.axes).save(path)

    def _ask_where(self) -> None:
        path, _ = QFileDialog.getSaveFileName(self, "Save settings", "settings.json", "*.json")
        if path:
            self.start(lambda: lambda _: self.save_settings(path), lambda _: f"Saved {path}.")
