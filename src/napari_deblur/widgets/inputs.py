"""The choice of an image and of where its PSF comes from."""

from dataclasses import dataclass
from dataclasses import field as data_field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from magicgui.widgets import ComboBox, FileEdit
from napari.layers import Image as ImageLayer

from napari_deblur.io.image import Image
from napari_deblur.layers.convert import Snapshot
from napari_deblur.psf.files import load_psf
from napari_deblur.psf.optics import missing_optics
from napari_deblur.widgets.controls import (
    LayerChoice,
    chosen_path,
    column,
    field,
    is_picture,
    is_psf,
)
from napari_deblur.widgets.optics import OpticsForm

if TYPE_CHECKING:
    import napari

    from napari_deblur.layers.deblur import Deblurred

SOURCES = (
    ("From the optics", "optics"),
    ("From a layer", "layer"),
    ("From a file", "file"),
    ("Estimate from the image", "estimate"),
)
STACKS = (("automatic", ""), ("depth (Z)", "Z"), ("time", "T"), ("channels", "C"))


@dataclass(frozen=True)
class Order:
    """One layer to work on, its PSF's layer or file, and keywords for `deblur_layers`."""

    layer: ImageLayer
    source: Snapshot
    given: Snapshot | Path | None
    options: dict[str, Any] = data_field(default_factory=dict)

    def psf(self) -> Any:
        if isinstance(self.given, Path):
            return load_psf(self.given)
        return self.given and self.given.psf()

    def image(self) -> Image:
        from napari_deblur.layers.deblur import prepared

        return prepared(
            self.source, *(self.options.get(name) for name in ("axes", "spacing", "optics"))
        )

    def deblur(self, report: Any, **options: Any) -> Deblurred:
        from napari_deblur.layers.deblur import deblur_snapshot

        return deblur_snapshot(self.source, self.psf(), **self.options, **options, progress=report)

    def script(self, options: dict[str, Any]) -> str:
        """Python that makes the same layer in a viewer called `viewer`."""
        arguments = [f"viewer.layers[{self.source.name!r}]"]
        if isinstance(self.given, Path):
            arguments.append(f"napari_deblur.load_psf({str(self.given)!r})")
        elif self.given:
            arguments.append(f"viewer.layers[{self.given.name!r}]")
        arguments += [f"{name}={value!r}" for name, value in (self.options | options).items()]
        listed = "".join(f"    {argument},\n" for argument in arguments)
        return f"[layer] = napari_deblur.deblur_layers(\n{listed})\nviewer.add_layer(layer)\n"


class Inputs:
    """`image`, `source`, and whichever of `psf`, `psf_file` and `optics` the source needs."""

    def __init__(self, viewer: napari.Viewer, *, blind: bool = True, several: bool = False) -> None:
        self.viewer, self.blind, self.several = viewer, blind, several
        self.image = LayerChoice(viewer, is_picture)
        self.stack = ComboBox(choices=STACKS)
        self.source = ComboBox(choices=SOURCES if blind else SOURCES[:-1])
        self.psf = LayerChoice(viewer, is_psf)
        self.psf_file = FileEdit()
        self.optics = OpticsForm()
        self._stack_line = field(
            "The stack is", self.stack, "What the image's extra axis is; its file does not say."
        )
        self._lines = {
            "layer": field(
                "PSF layer", self.psf, "A layer that holds the PSF. Kernel loader makes one."
            ),
            "file": field("PSF file", self.psf_file, "TIFF, PNG, .npy, .mat, text or CSV."),
            "optics": self.optics.box,
        }
        more = " Select several layers in the layer list to do them all." * several
        self.box = column(
            field("Image", self.image, "The blurred image." + more),
            self._stack_line,
            field(
                "PSF",
                self.source,
                "Where the point-spread function, the image of a point, comes from.",
            ),
            *self._lines.values(),
        )
        self._shown: list[ImageLayer] | None = None
        self.image.changed.connect(self._propose)
        self.psf.changed.connect(self._on_psf)
        self.psf_file.changed.connect(lambda: setattr(self.source, "value", "file"))
        self.source.changed.connect(self._reveal)
        viewer.layers.selection.events.changed.connect(self._propose, position="last")
        self._propose()

    def layers(self) -> list[ImageLayer]:
        """The chosen image, or all the selected ones if it is among them."""
        selected = [
            layer
            for layer in self.viewer.layers
            if layer in self.viewer.layers.selection and is_picture(layer)
        ]
        chosen = self.image.value
        return (
            selected if self.several and chosen in selected else [] if chosen is None else [chosen]
        )

    def _propose(self, _: Any = None) -> None:
        try:
            layers = self.layers()
        except RuntimeError:  # The widget was closed, and Qt has deleted its half.
            return
        if layers == self._shown:
            return
        self._shown = layers
        images = [Snapshot.of(layer).image() for layer in layers]
        self.optics.show(images)
        axes = images[0].axes if images else ""
        self._stack_line.visible = "Q" in axes
        self.stack.value = ""
        known = bool(images) and any(
            not missing_optics(one, images[0].spacing or (None,)) for one in images[0].optics
        )
        if self.source.value != "file" or not chosen_path(self.psf_file):
            unknown = "optics" if "Z" in axes else "estimate" if self.blind else "layer"
            self.source.value = (
                "layer" if self.psf.value is not None else "optics" if known else unknown
            )
        self._reveal()

    def _on_psf(self) -> None:
        if self.psf.value is not None:
            self.source.value = "layer"

    def _reveal(self) -> None:
        for name, line in self._lines.items():
            line.visible = name == self.source.value

    def orders(self, axes: str | None = None) -> list[Order]:
        layers = self.layers()
        sources = [Snapshot.of(layer) for layer in layers] or [Snapshot.of(None)]
        given: Snapshot | Path | None = None
        spacing, optics = None, None
        match self.source.value:
            case "layer":
                given = Snapshot.of(self.psf.value, "a PSF")
                if self.psf.value in layers:
                    raise ValueError(
                        "The image and the PSF are the same layer. Choose another PSF."
                    )
            case "file":
                if not (given := chosen_path(self.psf_file)):
                    raise ValueError("Choose a PSF file first.")
            case "optics":
                spacing, optics = self.optics.values()
        orders = []
        for number, (layer, source) in enumerate(zip(layers, sources, strict=True)):
            options = {"axes": axes, "spacing": spacing, "blind": self.source.value == "estimate"}
            if self.stack.value and not axes:
                options["axes"] = self.stack.value.join(source.image().axes.rsplit("Q", 1))
            if optics:
                options["optics"] = {
                    name: _for_layer(name, value, number, len(layers))
                    for name, value in optics.items()
                }
            orders.append(
                Order(
                    layer, source, given, {name: value for name, value in options.items() if value}
                )
            )
        return orders


def _for_layer(name: str, value: Any, number: int, count: int) -> Any:
    if count == 1 or not isinstance(value, list):
        return value
    if len(value) != count:
        raise ValueError(
            f"There are {len(value)} values of {name} for {count} selected layers. Give one, "
            "or one for each."
        )
    return value[number]
