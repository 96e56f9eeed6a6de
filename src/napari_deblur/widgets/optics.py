"""The form for a microscope's optics, with where each value came from, and presets."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from magicgui.widgets import ComboBox, Label, LineEdit, PushButton
from qtpy.QtCore import QSettings
from qtpy.QtWidgets import QInputDialog

from napari_deblur.io.image import Image
from napari_deblur.psf.optics import MODALITIES, Optics
from napari_deblur.widgets.controls import column, field, folded, numbers, plain_label

# The keyword, its label and tooltip, micrometres for one typed unit, and what is assumed.
FIELDS = (
    ("na", "NA", "The numerical aperture, engraved on the objective.", 1, None),
    ("immersion_index", "Immersion index", "1 for air, 1.33 for water, 1.515 for oil.", 1, None),
    (
        "wavelength",
        "Emission (nm)",
        "One wavelength, or one for each channel or selected layer.",
        1e-3,
        None,
    ),
    ("pixel", "Pixel size (µm)", "In the sample. Give Y and X if they differ.", 1, None),
    (
        "step",
        "Z step (µm)",
        "The distance between planes. Leave it empty for a single plane.",
        1,
        None,
    ),
    ("excitation", "Excitation (nm)", "By default, typical of the emission.", 1e-3, "typical"),
    (
        "pinhole",
        "Pinhole (AU)",
        "Its diameter in Airy units, for confocal and spinning disk.",
        1,
        "1",
    ),
    ("sheet_thickness", "Sheet (µm)", "A light sheet's thickness at half maximum.", 1, "2"),
    ("sample_index", "Sample index", "The mounting medium's refractive index.", 1, "matched"),
    ("depth", "Depth (µm)", "How far past the coverslip the focus is.", 1, "0"),
)
BASIC = 5


def _store() -> QSettings:
    return QSettings(
        QSettings.Format.IniFormat, QSettings.Scope.UserScope, "napari-deblur", "presets"
    )


class OpticsForm:
    """`boxes` holds a text box for each of `FIELDS`, and `marks` says where its value is from."""

    def __init__(self) -> None:
        self.boxes = {name: LineEdit() for name, *_ in FIELDS}
        self.marks = {name: Label() for name in ("modality", *self.boxes)}
        self.modality = ComboBox(choices=[(name.replace("_", " "), name) for name in MODALITIES])
        self.preset = ComboBox(choices=lambda _: ["", *self._presets()])
        self.save_button = PushButton(text="Save", tooltip="Keep these optics under a name.")
        self.fitted = plain_label()
        self.fitted.visible = False
        self._read: dict[str, str] = {}
        self._assumed = {"modality": "widefield"} | {name: assumed for name, *_, assumed in FIELDS}
        self.save_button.native.setMinimumWidth(64)
        for mark in self.marks.values():
            mark.native.setMinimumWidth(64)
        lines = [
            field(label, self.boxes[name], tip, self.marks[name]) for name, label, tip, *_ in FIELDS
        ]
        self.box = column(
            field("Microscope", self.modality, "The kind of microscope.", self.marks["modality"]),
            *lines[:BASIC],
            self.fitted,
            folded(
                "More optics",
                *lines[BASIC:],
                field("Preset", self.preset, "A microscope that was saved.", self.save_button),
            ),
        )
        for name, box in self.boxes.items():
            box.native.setPlaceholderText(self._assumed[name] or "")
            box.changed.connect(self._mark)
        self.modality.changed.connect(self._mark)
        self.preset.changed.connect(self.load_preset)
        self.save_button.clicked.connect(self._ask_name)
        self._mark()

    def texts(self) -> dict[str, str]:
        return {"modality": self.modality.value} | {n: box.value for n, box in self.boxes.items()}

    def _set(self, texts: Mapping[str, str]) -> None:
        for name, text in texts.items():
            (self.modality if name == "modality" else self.boxes[name]).value = text
        self._mark()

    def _mark(self) -> None:
        for name, text in self.texts().items():
            unset = not text.strip() or (name == "modality" and text == "widefield")
            mark = "assumed" if self._assumed[name] else "" if name == "step" else "needed"
            self.marks[name].value = (
                "read" if self._read.get(name) == text else mark if unset else "given"
            )

    def show(self, images: Sequence[Image]) -> None:
        """Fill in what the images know, and clear what the last ones had filled in."""
        channels = [known for image in images for known in image.optics]
        spacing = images[0].spacing if images else None
        values = {
            name: [known[name] for known in channels if name in known] for name in self.texts()
        }
        values["pixel"] = list(spacing[-2:]) if spacing else []
        values["step"] = [spacing[0]] if spacing and len(spacing) == 3 and spacing[0] else []
        stale = {
            n: "widefield" * (n == "modality")
            for n, text in self.texts().items()
            if self._read.get(n) == text
        }
        self._read = (
            {"modality": kinds[0]}
            if (kinds := values["modality"]) and kinds[0] in MODALITIES
            else {}
        )
        for name, _, _, unit, _ in FIELDS:
            found = values[name][:1] if len(set(values[name])) == 1 else values[name]
            if found:
                self._read[name] = " ".join(f"{value / unit:.6g}" for value in found)
        self._set(stale | self._read)
        self.fitted.visible = False

    def show_fitted(self, fits: Sequence[Optics]) -> None:
        """Say what a run has fitted; the boxes keep the values that it started from."""
        self.fitted.value = "\n".join(f"fitted: {one.describe()}" for one in fits)
        self.fitted.visible = bool(fits)

    def values(self) -> tuple[tuple[float, ...] | None, dict[str, Any]]:
        """The spacing, and the keywords of `optical_psf`; a list has a value for each channel."""
        found: dict[str, Any] = {}
        for name, label, _, unit, _ in FIELDS:
            given = [round(n * unit, 9) for n in numbers(self.boxes[name], label)]
            if unit != 1 and any(n < 0.1 for n in given):
                raise ValueError(
                    f"{label} is {self.boxes[name].value}. Give nanometres, such as 520."
                )
            if given:
                found[name] = given
        pixel, step = found.pop("pixel", None), found.pop("step", [])
        spacing = (*step[:1], *(pixel * 2)[:2]) if pixel else None
        optics = {name: given[0] if len(given) == 1 else given for name, given in found.items()}
        return spacing, optics | {"modality": self.modality.value}

    def _presets(self) -> dict[str, dict[str, str]]:
        return dict(json.loads(_store().value("microscopes", "{}")))

    def save_preset(self, name: str) -> None:
        _store().setValue("microscopes", json.dumps(self._presets() | {name: self.texts()}))
        self.preset.reset_choices()

    def load_preset(self, name: str) -> None:
        """What the image's file records of its sampling outranks the preset."""
        kept = self._read.keys() & {"pixel", "step"}
        self._set({n: text for n, text in self._presets().get(name, {}).items() if n not in kept})

    def _ask_name(self) -> None:
        name, accepted = QInputDialog.getText(
            self.box.native, "Save preset", "The microscope's name:"
        )
        if accepted and name:
            self.save_preset(name)
