"""The controls that show why a result can, or cannot, be trusted."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from magicgui.widgets import FloatSlider, PushButton
from napari.layers import Image as ImageLayer

from napari_deblur.layers.convert import Snapshot
from napari_deblur.layers.view import PassingLayer, placed, region_of
from napari_deblur.widgets.controls import column, field
from napari_deblur.widgets.plot import Plot
from napari_deblur.widgets.task import TaskWidget, Work

if TYPE_CHECKING:
    from napari_deblur.layers.deblur import Deblurred


class Evidence:
    def __init__(self, owner: TaskWidget) -> None:
        self.owner, self.viewer = owner, owner.viewer
        self.curtain = FloatSlider(min=0, max=1, step=0.01, value=0, readout=False)
        self.button = PushButton(
            text="Show evidence",
            tooltip="Add the residual, the CNN's result less the classical one, and the PSFs, "
            "as layers.",
        )
        self.profile = Plot(
            "The brightness along the middle row of the view: before in grey, after in blue."
        )
        self.box = column(
            field(
                "Before | after",
                self.curtain,
                "Draw the blurred image over the result, at the same contrast.",
            ),
            self.button,
            self.profile.box,
        )
        self.pairs: Sequence[tuple[ImageLayer, ImageLayer]] = ()
        self.done: Sequence[Deblurred] = ()
        self._before = PassingLayer(self.viewer)
        self.curtain.changed.connect(self._draw_curtain)
        self.button.clicked.connect(self.show)

    def offer(
        self, pairs: Sequence[tuple[ImageLayer, ImageLayer]], done: Sequence[Deblurred]
    ) -> None:
        self.pairs, self.done, self.curtain.value = pairs, done, 0
        self.profile.box.visible = False

    def _in_view(self) -> tuple[ImageLayer, Deblurred, tuple[slice, ...]] | None:
        """The selected result, or else the last one that is still there."""
        present = [
            (after, done)
            for (_, after), done in zip(self.pairs, self.done, strict=True)
            if after in self.viewer.layers
        ]
        present.sort(key=lambda pair: pair[0] in self.viewer.layers.selection)
        return (
            (*present[-1], region_of(self.viewer, present[-1][0], largest=4096))
            if present
            else None
        )

    def _draw_curtain(self) -> None:
        if not self.curtain.value or not (found := self._in_view()):
            self._before.remove()
            return
        after, done, region = found
        edge = region[-1].start + max(
            round(self.curtain.value * (region[-1].stop - region[-1].start)), 1
        )
        data = np.asarray(
            done.source.data[(*region[:-1], slice(region[-1].start, edge))], np.float32
        )
        new = Snapshot.of(after).result(data, "before", done.image)
        new.options["blending"] = "translucent_no_depth"
        self._before.show(placed(new, [part.start for part in region]))

    def show(self) -> None:
        self.owner.start(self._prepare, self._finish)

    def _prepare(self) -> Work:
        if not (found := self._in_view()):
            raise ValueError("The result's layer is gone. Deblur the image again.")
        after, done, region = found
        source, row = Snapshot.of(after), (region[-2].start + region[-2].stop) // 2
        line = (*(part.start for part in region[:-2]), row, region[-1])

        def work(report: Any) -> Any:
            rows = [np.asarray(data[line]) for data in (done.image.data, done.result.image)]
            return done.evidence(source, {"progress": report}), row, rows, done.result.misfit

        return work

    def _finish(self, outcome: Any) -> str:
        layers, row, rows, misfit = outcome
        for new in layers:
            self.viewer.add_layer(new.build()).visible = new.options["name"].endswith("residual")
        self.profile.draw(
            f"Row {row}", *(line.reshape(len(line), -1)[:, :3].mean(1) for line in rows)
        )
        size = (
            f"It is {misfit:.2f} times the noise, and about one or less is right. "
            if misfit
            else ""
        )
        return (
            f"The residual should look like noise. {size}Outlines in it mean that the PSF is "
            "wrong there."
        )
