"""Controls that several widgets use."""

import html
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from magicgui.widgets import ComboBox, Container, FileEdit, Label, LineEdit, PushButton, Widget
from napari.layers import Image as ImageLayer
from napari.layers import Layer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QSizePolicy, QWidget

from napari_deblur.layers.convert import looks_like_psf, own

if TYPE_CHECKING:
    import napari

LABEL_WIDTH = 120


def plain_label(text: str = "") -> Label:
    """A label that wraps, and that never reads names or messages as markup."""
    label = Label(value=text)
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.native.setWordWrap(True)
    policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Minimum)
    policy.setHeightForWidth(True)
    label.native.setSizePolicy(policy)
    return label


def row(*widgets: Widget) -> Container[Widget]:
    return _tight(Container(widgets=widgets, layout="horizontal", labels=False))


def column(*widgets: Widget, visible: bool | None = None) -> Container[Widget]:
    return _tight(Container(widgets=widgets, labels=False, visible=visible))


def _tight(box: Container[Widget]) -> Container[Widget]:
    box.margins = (0, 0, 0, 0)
    box.native.layout().setSpacing(4)
    return box


def field(text: str, control: Widget, tooltip: str, *after: Widget) -> Container[Widget]:
    """A labelled control that shrinks to fit a narrow dock."""
    label = Label(value=text)
    label.tooltip = control.tooltip = html.escape(tooltip, quote=False)
    label.native.setMinimumWidth(LABEL_WIDTH)
    control.native.setMinimumWidth(40)
    control.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    if isinstance(control.native, QComboBox):
        control.native.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
    for part in control.native.findChildren(QWidget):
        part.setToolTip(label.tooltip)
    if isinstance(control, FileEdit):
        control.choose_btn.text = "…"
    line = row(label, control, *after)
    line.native.layout().setStretch(1, 1)
    return line


def folded(title: str, *widgets: Widget) -> Container[Widget]:
    inside = column(*widgets, visible=False)
    button = PushButton(text=f"▸ {title}", tooltip="Show or hide these controls.")
    button.native.setStyleSheet("text-align: left; background: none")

    @button.clicked.connect
    def toggle() -> None:
        inside.visible = inside.native.isHidden()
        button.text = f"{'▸' if inside.native.isHidden() else '▾'} {title}"

    return column(button, inside)


def numbers(control: LineEdit, what: str) -> list[float]:
    """The numbers typed into a box, with commas, semicolons or spaces between them."""
    text = control.value.strip()
    # A lone comma between digits, as in 1,4, is a decimal one unless the numbers have points.
    parts = text.replace(", ", " ").replace(";", " ").split()
    try:
        return [
            float(n)
            for part in parts
            for n in (
                part.split(",")
                if "." in part or "e" in part or part.count(",") > 1
                else [part.replace(",", ".")]
            )
            if n
        ]
    except ValueError:
        raise ValueError(f"{what} is {text!r}. Type numbers, with spaces between them.") from None


def chosen_path(control: FileEdit) -> Path | None:
    text = control.line_edit.value.strip().strip('"')
    return Path(text).expanduser() if text not in ("", ".") else None


def is_picture(layer: Layer) -> bool:
    return (
        isinstance(layer, ImageLayer) and not looks_like_psf(layer) and "source" not in own(layer)
    )


def is_psf(layer: Layer) -> bool:
    return isinstance(layer, ImageLayer) and looks_like_psf(layer)


class LayerChoice(ComboBox):
    """Lists a viewer's layers of some kinds, and picks a `likely` one until the user has picked."""

    def __init__(
        self,
        viewer: napari.Viewer,
        likely: Callable[[Layer], bool],
        kinds: Sequence[type[Layer]] = (ImageLayer,),
    ) -> None:
        self._viewer, self._likely, self._kinds = viewer, likely, tuple(kinds)
        self._picked = self._updating = False
        super().__init__(choices=self._listed, nullable=True)
        events = viewer.layers.events
        for event in (
            events.inserted,
            events.removed,
            events.renamed,
            viewer.layers.selection.events.changed,
        ):
            event.connect(self._refresh)
        self.changed.connect(self._on_pick)
        self._refresh()

    def _listed(self, _: Any = None) -> list[tuple[str, Layer]]:
        layers = (layer for layer in self._viewer.layers if isinstance(layer, self._kinds))
        return [(layer.name, layer) for layer in layers if not own(layer).get("passing")]

    def _on_pick(self) -> None:
        self._picked |= not self._updating

    def _refresh(self, _: Any = None) -> None:
        self._updating = True
        try:
            before = self.value
            with self.changed.blocked():
                self.reset_choices()
                if before is not None and before not in self.choices:
                    self._picked, self.value = False, None
                if not self._picked:
                    likely = [layer for _, layer in self._listed() if self._likely(layer)]
                    selected = [layer for layer in likely if layer in self._viewer.layers.selection]
                    self.value = (
                        selected[0]
                        if selected and before not in selected
                        else before
                        if before in likely
                        else likely[-1]
                        if likely
                        else None
                    )
            if self.value is not before:
                self.changed.emit(self.value)
        except RuntimeError:  # The widget was closed, and Qt has deleted its half.
            pass
        finally:
            self._updating = False


class Advanced:
    """The choices that few runs need."""

    def __init__(self, *extra: Widget, model: bool = True) -> None:
        self.axes = LineEdit()
        self.axes.native.setPlaceholderText("automatic")
        self.model_file = FileEdit(filter="*.safetensors")
        self.device = ComboBox(choices=["auto", "cpu", "cuda", "mps"])
        fields = [
            field(
                "Axes",
                self.axes,
                "A letter for each axis, such as ZYX or TCYX: T is time, C channel, S colour.",
            ),
            field(
                "Model file", self.model_file, "A model from Train, in place of the shipped ones."
            ),
            field(
                "Device", self.device, "Where the work runs. 'auto' takes a GPU if there is one."
            ),
        ]
        self.box = folded("Advanced", *extra, *(fields if model else fields[::2]))

    @property
    def model(self) -> str:
        return str(chosen_path(self.model_file) or "auto")

    def shared(self) -> dict[str, Any]:
        return {"axes": self.axes.value.strip() or None, "device": self.device.value}
