"""The Multi-λ deconvolution widget, which also offers Richardson-Lucy and Wiener."""

from typing import Any

import napari
from magicgui.widgets import ComboBox, LineEdit

from napari_deblur.widgets.controls import Advanced, field, numbers
from napari_deblur.widgets.inputs import Inputs
from napari_deblur.widgets.task import TaskWidget, Work

METHODS = (
    ("Hyper-Laplacian", "sparse"),
    ("Gaussian prior", "gaussian"),
    ("Richardson-Lucy", "richardson_lucy"),
    ("Wiener", "wiener"),
)


class DeconvolutionWidget(TaskWidget):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(
            viewer, "Deconvolve", "Add a layer for each strength, with the PSF as given."
        )
        self.inputs = Inputs(viewer, blind=False)
        self.image, self.psf = self.inputs.image, self.inputs.psf
        self.method = ComboBox(choices=METHODS)
        self.lambdas, self.iterations, self.balance = LineEdit(), LineEdit(), LineEdit()
        self.advanced = Advanced(model=False)
        self._lines = [
            (
                {"sparse", "gaussian"},
                field("λ", self.lambdas, "Such as 200 2000 20000; larger is sharper and noisier."),
            ),
            (
                {"richardson_lucy"},
                field("Iterations", self.iterations, "By default it stops by itself."),
            ),
            ({"wiener"}, field("Balance", self.balance, "Such as 0.01; larger is smoother.")),
        ]
        for box in (self.lambdas, self.iterations, self.balance):
            box.native.setPlaceholderText("from the noise")
        method = field(
            "Method", self.method, "Eq. 2 with α = 2/3 or 2, or a classic. None uses a network."
        )
        self.lay_out(
            [self.inputs.box, method, *(line for _, line in self._lines)], [self.advanced.box]
        )
        self.method.changed.connect(self._reveal)
        self._reveal()

    def _reveal(self) -> None:
        for methods, line in self._lines:
            line.visible = self.method.value in methods

    def prepare(self) -> Work:
        [order] = self.inputs.orders(self.advanced.shared()["axes"])
        method, device = self.method.value, self.advanced.device.value
        lambdas = numbers(self.lambdas, "λ") or None
        name, box = (
            ("num_iter", self.iterations)
            if method == "richardson_lucy"
            else ("balance", self.balance)
        )
        given = numbers(box, name)[:1]

        def work(report: Any) -> Any:
            from napari_deblur.layers.steps import estimate_layers

            if method in ("sparse", "gaussian"):
                alpha = 2 / 3 if method == "sparse" else 2
                return estimate_layers(
                    order.source,
                    order.image(),
                    order.psf(),
                    lambdas,
                    alpha,
                    device=device,
                    progress=report,
                ), ()
            options: dict[str, Any] = {name: given[0]} if given else {}
            done = order.deblur(report, **options, method=method, refine=False, device=device)
            return [
                done.layer("Richardson-Lucy" if method == "richardson_lucy" else "Wiener")
            ], done.result.notes

        return work

    def finish(self, outcome: Any) -> str:
        layers, notes = outcome
        names = [self.viewer.add_layer(new.build()).name for new in layers]
        return "\n".join([f"Added {', '.join(names)}.", *notes])
