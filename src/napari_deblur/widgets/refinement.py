"""The Kernel refinement widget: the PSF and the image, updated as the rounds go."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import napari
import numpy as np

from napari_deblur.layers.convert import Snapshot, psf_layer
from napari_deblur.layers.view import PassingLayer, placed
from napari_deblur.psf.core import PSF
from napari_deblur.psf.resampling import moved_light
from napari_deblur.widgets.controls import Advanced
from napari_deblur.widgets.inputs import Inputs
from napari_deblur.widgets.plot import Plot
from napari_deblur.widgets.task import TaskWidget, Work

if TYPE_CHECKING:
    from napari_deblur.api.progress import Progress


class RefinementWidget(TaskWidget):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(
            viewer, "Refine", "Correct the PSF from the image, and add both as layers."
        )
        self.inputs = Inputs(viewer)
        self.image, self.psf = self.inputs.image, self.inputs.psf
        self.advanced = Advanced()
        self.plot = Plot(
            "The share of the PSF's light that has moved since the start, round by round."
        )
        self.lay_out([self.inputs.box], [self.plot.box, self.advanced.box])
        self.rounds: list[PSF] = []
        self._source: Snapshot | None = None
        self._live_image, self._live_psf = PassingLayer(viewer), PassingLayer(viewer)

    def prepare(self) -> Work:
        [order] = self.inputs.orders(self.advanced.shared()["axes"])
        model, device = self.advanced.model, self.advanced.device.value
        self._source, self.rounds = order.source, []

        def work(report: Any) -> Any:

            done = order.deblur(report, model=model, device=device)
            return done, done.layer("refined")

        return work

    def show_progress(self, update: Progress) -> None:
        super().show_progress(update)
        if update.psf is None or (source := self._source) is None:
            return
        self.rounds.append(update.psf)
        self.plot.draw("Light moved", [moved_light(self.rounds[0], psf) for psf in self.rounds])
        if update.image is not None:
            leading = source.data.ndim - source.rgb - update.image.ndim
            grey = replace(source, rgb=False).result(
                np.expand_dims(update.image, tuple(range(leading))), "(refining)", None
            )
            self._live_image.show(placed(grey, [0] * leading + list(update.origin)))
        live = psf_layer(update.psf, "PSF (refining)")
        if update.psf.ndim == 2:
            live.options.update(
                scale=source.placement["scale"][-2:], units=source.placement["units"][-2:]
            )
        self._live_psf.show(live)

    def clean_up(self) -> None:
        self._live_image.remove()
        self._live_psf.remove()

    def finish(self, outcome: Any) -> str:
        done, new = outcome
        channels = done.result.settings.channels
        for number, channel in enumerate(channels):
            name = f"PSF of {done.source.name}{f' {number}' * (len(channels) > 1)}, refined"
            self.viewer.add_layer(psf_layer(channel.psf, name).build())
        self.viewer.add_layer(new.build())
        return "\n".join(
            [f"{done.result.psf_change:.0%} of the PSF's light moved.", *done.result.notes]
        )
