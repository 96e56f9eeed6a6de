"""The Batch widget: a folder in, a folder out."""

from typing import Any

import napari
from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, FileEdit

import napari_deblur as nd
from napari_deblur.widgets.controls import Advanced, chosen_path, field
from napari_deblur.widgets.optics import OpticsForm
from napari_deblur.widgets.task import TaskWidget, Work

SOURCES = (
    ("Automatic", "auto"),
    ("These optics", "optics"),
    ("A PSF file", "file"),
    ("Saved settings", "settings"),
)


class BatchWidget(TaskWidget):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(
            viewer, "Deblur all", "Write a result for each image. What is done already is skipped."
        )
        self.folder, self.output = (
            FileEdit(mode=FileDialogMode.EXISTING_DIRECTORY),
            FileEdit(mode=FileDialogMode.EXISTING_DIRECTORY),
        )
        self.source, self.file, self.optics = ComboBox(choices=SOURCES), FileEdit(), OpticsForm()
        self.format = ComboBox(choices=[("OME-TIFF", "tiff"), ("OME-Zarr", "zarr")])
        self.classical = CheckBox(
            text="Classical: no network", tooltip="For work that has to use none."
        )
        self.separate = CheckBox(
            text="Treat each file on its own",
            tooltip="By default, files with the same optics share their settings, "
            "so that they can be compared.",
        )
        self.report = CheckBox(
            text="Write reports", tooltip="An HTML page of evidence beside each result."
        )
        self.overwrite = CheckBox(text="Overwrite results", tooltip="Inputs are never overwritten.")
        self.advanced = Advanced(
            self.classical,
            self.separate,
            self.report,
            self.overwrite,
            field("Format", self.format, "Of the results."),
        )
        self._file_line = field(
            "File", self.file, "The PSF; or settings from Deblur, or an earlier result."
        )
        self.lay_out(
            [
                field("Images", self.folder, "A folder, or a pattern such as data/*.tif."),
                field("Results", self.output, "The folder to write into."),
                field(
                    "PSF",
                    self.source,
                    "Automatic takes each file's optics, or else estimates the PSF.",
                ),
                self._file_line,
                self.optics.box,
            ],
            [self.advanced.box],
        )
        self.source.changed.connect(self._reveal)
        self._reveal()

    def _reveal(self) -> None:
        self._file_line.visible = self.source.value in ("file", "settings")
        self.optics.box.visible = self.source.value == "optics"

    def prepare(self) -> Work:
        folder, output, source = (
            chosen_path(self.folder),
            chosen_path(self.output),
            self.source.value,
        )
        file = chosen_path(self.file) if source in ("file", "settings") else None
        if not folder or not output or (source in ("file", "settings") and not file):
            raise ValueError(
                "Choose the images, a folder for the results, and the file if one is asked for."
            )
        options = self.advanced.shared() | {
            name: getattr(self, name).value
            for name in ("format", "separate", "report", "overwrite")
        }
        options["model"] = None if self.classical.value else self.advanced.model
        if source == "optics":
            options["spacing"], options["optics"] = self.optics.values()

        def work(report: Any) -> Any:
            psf = nd.load_psf(file) if file and source == "file" else None
            settings = nd.load_settings(file) if file and source == "settings" else None
            return nd.deblur_files(
                folder,
                output,
                psf,
                settings=settings,
                protect=[file] if file else [],
                progress=report,
                **options,
            )

        return work

    def finish(self, outcome: Any) -> str:
        failed = [
            f"{one.source.name}: {one.messages[0]}" for one in outcome if one.status == "failed"
        ]
        return "\n".join(
            [f"{len(outcome) - len(failed)} of {len(outcome)} images are done.", *failed]
        )
