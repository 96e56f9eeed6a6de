"""The widgets, opened through the real manifest in a real viewer."""

import subprocess
import sys
import threading
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from qtpy.QtCore import QSettings, Qt
from qtpy.QtWidgets import QAbstractSlider, QApplication, QComboBox, QLineEdit, QPushButton
from scenes import OPTICS, photograph, psnr, too_wide
from scipy import ndimage

import napari_deblur as nd
from napari_deblur.api import methods

NAMES = [
    "Deblur",
    "Kernel loader",
    "Multi-λ deconvolution",
    "CNN restoration",
    "Kernel refinement",
    "Sharpen region",
    "Batch",
    "Train",
]
BLURRED, KERNEL, TRUTH = photograph(128)


@pytest.fixture
def viewer(plugin, tmp_path):
    import napari

    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(tmp_path))
    viewer = napari.Viewer(show=False)
    yield viewer
    viewer.close()


@pytest.fixture
def loaded(viewer):
    viewer.add_image(
        BLURRED, name="<b>cat", scale=(2, 3), translate=(5, 7), rotate=20, colormap="green"
    )
    viewer.add_image(too_wide(KERNEL), name="kernel")
    return viewer


def opened(viewer, name):
    return viewer.window.add_plugin_dock_widget("napari-deblur", name)[1]


def press(widget):
    widget.run_button.native.click()
    widget.wait()
    assert widget.error is None
    return widget.viewer.layers[-1]


def names(viewer):
    return [layer.name for layer in viewer.layers]


def test_there_is_one_valid_manifest():
    top = Path(__file__).parents[2] / "napari.yaml"
    assert top.resolve().parent.name == "napari_deblur"
    done = subprocess.run(
        [sys.executable, "-m", "npe2", "validate", "--imports", "napari-deblur"],
        capture_output=True,
        check=False,
    )
    assert b"valid!" in done.stdout, done.stdout + done.stderr


def test_opening_the_widgets_does_not_load_torch():
    code = (
        "import sys; from napari_deblur.widgets import batch, deblur, deconvolution, "
        "kernel_loader, refinement, restoration, sharpen, train; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("name", NAMES)
def test_widgets_fit_have_tooltips_and_say_what_is_missing(viewer, name):
    widget = opened(viewer, name)
    assert widget.column.native.minimumSizeHint().width() <= 330
    for control in widget.column.native.findChildren(
        (QPushButton, QComboBox, QLineEdit, QAbstractSlider)
    ):
        while not control.toolTip():
            control = control.parent()
            assert control is not widget
    widget.run()
    assert widget.status.value.startswith("Choose")
    assert widget.status.native.textFormat() == Qt.TextFormat.PlainText


def test_deblur_takes_one_click_and_its_script_repeats_it(loaded):
    widget, source = opened(loaded, "Deblur"), loaded.layers[0]
    assert (widget.image.value, widget.psf.value) == (source, loaded.layers[1])
    threads = set()
    widget.run()
    widget.run()
    threads |= {thread.name for thread in threading.enumerate()}
    widget.wait()
    assert "napari-deblur" in threads
    assert names(loaded) == ["<b>cat", "kernel", "<b>cat deblurred"]
    result = loaded.layers[-1]
    np.testing.assert_array_equal(result.data, nd.deblur(BLURRED, too_wide(KERNEL)).image)
    np.testing.assert_allclose(result.data_to_world((9, 4)), source.data_to_world((9, 4)))
    assert result.colormap.name == "green"
    assert widget.image.value is source
    widget.copy_button.native.click()
    exec(QApplication.clipboard().text(), {"viewer": loaded})
    assert loaded.layers[-1] is not result
    np.testing.assert_array_equal(loaded.layers[-1].data, result.data)


def test_a_calibrated_file_takes_one_click(viewer, tmp_path):
    channels = "".join(
        f'<Channel ID="Channel:{n}" AcquisitionMode="WideField" EmissionWavelength="{w}" '
        'SamplesPerPixel="1"/>'
        for n, w in enumerate((610, 520, 425))
    )
    xml = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
        '<Instrument ID="Instrument:0">'
        '<Objective ID="Objective:0" Immersion="Oil" LensNA="1.4"/></Instrument><Image '
        'ID="Image:0">'
        '<Pixels ID="Pixels:0" DimensionOrder="XYZTC" Type="int16" SizeX="128" SizeY="128" '
        'SizeZ="1" SizeC="3" SizeT="1" '
        f'PhysicalSizeX="0.067" PhysicalSizeY="0.067">{channels}<TiffData/></Pixels></Image></OME>'
    )
    data = np.stack([BLURRED * 3000] * 3).astype(np.int16)
    tifffile.imwrite(
        tmp_path / "cells.ome.tiff", data, description=xml, metadata=None, photometric="minisblack"
    )
    [source] = viewer.open(tmp_path / "cells.ome.tiff")
    widget = opened(viewer, "Deblur")
    form = widget.inputs.optics
    assert (
        form.boxes["wavelength"].value,
        form.marks["na"].value,
        form.marks["pinhole"].value,
    ) == ("610 520 425", "read", "assumed")
    result = press(widget)
    assert result.data.shape == data.shape
    assert list(result.scale) == list(source.scale) == [1, 0.067, 0.067]
    settings = result.metadata["napari-deblur"]["settings"]
    assert [channel.psf.optics.wavelength for channel in settings.channels] == [0.61, 0.52, 0.425]


def test_selected_layers_get_their_own_wavelengths_from_a_preset(viewer):
    for colour in ("cyan", "magenta"):
        viewer.add_image(
            BLURRED, name=colour, colormap=colour, blending="additive", scale=(100, 100), units="nm"
        )
    viewer.layers.select_all()
    widget = opened(viewer, "Deblur")
    widget.inputs.source.value, widget.refine.value, form = "optics", False, widget.inputs.optics
    for name, text in {"na": "1,2", "immersion_index": "1.33", "wavelength": "450, 650"}.items():
        form.boxes[name].value = text
    form.save_preset("ours")
    form.boxes["na"].value = ""
    form.preset.value = "ours"
    press(widget)
    for layer, colour, wavelength in zip(
        viewer.layers[2:], ("cyan", "magenta"), (0.45, 0.65), strict=True
    ):
        [channel] = layer.metadata["napari-deblur"]["settings"].channels
        assert (layer.colormap.name, layer.blending) == (colour, "additive")
        assert channel.psf == nd.optical_psf(
            spacing=(0.1, 0.1), **OPTICS | {"wavelength": wavelength}
        )


def test_preview_is_what_the_run_gives_and_evidence_follows(loaded):
    loaded.layers[0].rotate = 0
    loaded.add_shapes([[(45, 67), (45, 247), (165, 247), (165, 67)]])
    widget = opened(loaded, "Deblur")
    widget.preview.value = True
    widget.wait()
    middle = loaded.layers[-1].data
    widget.strength.value = -0.5
    widget.wait()
    preview = loaded.layers[-1]
    assert preview.data.shape == (61, 61)
    assert np.abs(np.diff(preview.data)).mean() < np.abs(np.diff(middle)).mean()
    assert "on the" in widget.status.value
    np.testing.assert_allclose(preview.data_to_world((0, 0)), (45, 67))
    result = press(widget)
    assert preview not in loaded.layers
    assert psnr(preview.data, result.data[20:81, 20:81]) > 50
    widget.evidence.curtain.value = 0.5
    assert loaded.layers[-1].contrast_limits == result.contrast_limits
    widget.evidence.curtain.value = 0
    widget.evidence.button.native.click()
    widget.wait()
    assert 0.3 < loaded.layers[f"{result.name} residual"].data.std() < 2
    assert [name.split(",")[0] for name in names(loaded)[-2:]] == ["PSF given", "PSF used"]
    assert widget.psf.value is loaded.layers["kernel"]


@pytest.mark.parametrize(
    "name", ["Deblur", "Kernel refinement", "CNN restoration", "Multi-λ deconvolution"]
)
def test_errors_cancel_and_memory_leave_the_layers_as_they_were(loaded, name, monkeypatch):
    widget, before = opened(loaded, name), names(loaded)
    widget.run()
    widget.cancel_button.native.click()
    widget.wait()
    assert (widget.status.value, names(loaded)) == ("Cancelled.", before)

    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(methods, "solve", exhausted)
    widget.run()
    widget.wait()
    assert "memory" in widget.status.value
    loaded.layers[1].data = np.zeros((5, 5))
    widget.run()
    widget.wait()
    assert "all zero" in widget.error
    assert (names(loaded), widget.run_button.enabled) == (before, True)


def test_deleting_the_layer_or_closing_the_widget_during_a_run(loaded, qtbot):
    widget = opened(loaded, "Deblur")
    widget.run()
    source = loaded.layers.pop(0)
    widget.wait()
    assert names(loaded) == ["kernel", "<b>cat deblurred"]
    loaded.layers.pop()
    loaded.add_image(source.data, name=source.name)
    widget.run()
    loaded.window.remove_dock_widget(widget)
    qtbot.waitUntil(
        lambda: all(t.name != "napari-deblur" for t in threading.enumerate()), timeout=30_000
    )
    qtbot.wait(50)
    loaded.add_image(BLURRED, name="later")
    assert names(loaded) == ["kernel", "<b>cat", "later"]


def test_kernel_loader(viewer, tmp_path):
    widget = opened(viewer, "Kernel loader")
    np.save(tmp_path / "k.npy", 100 + 5000 * np.pad(nd.gaussian_psf(1).data, 4))
    widget.file.value = tmp_path / "k.npy"
    assert press(widget).data.sum() == pytest.approx(1)
    assert "17 × 17 px" in widget.status.value
    assert "background" in widget.status.value
    widget.source.value, widget.length.value, widget.angle.value = "Motion", 9, 30
    np.testing.assert_array_equal(press(widget).data, nd.motion_psf(9, 30))
    widget.source.value = "Optics"
    for name, text in {
        "na": "1.2",
        "immersion_index": "1.33",
        "wavelength": "520",
        "pixel": "0.1",
    }.items():
        widget.optics.boxes[name].value = text
    psf = press(widget)
    image = viewer.add_image(BLURRED, scale=(0.1, 0.1), units="um")
    [result] = nd.deblur_layers(image, psf, refine=False)
    assert result.metadata["napari-deblur"]["settings"].channels[0].psf.optics.na == 1.2


def test_lambda_layers_feed_the_cnn_only_if_it_expects_them(loaded):
    ladder, cnn = opened(loaded, "Multi-λ deconvolution"), opened(loaded, "CNN restoration")
    expected = press(cnn).data
    ladder.lambdas.value = "200, 2e3"
    press(ladder)
    assert names(loaded)[-2:] == ["<b>cat λ=200", "<b>cat λ=2000"]
    cnn.start_from.value = "estimates"
    cnn.run()
    cnn.wait()
    assert "trained on" in cnn.error
    ladder.lambdas.value = ""
    press(ladder)
    assert psnr(press(cnn).data, expected) > 60
    ladder.method.value, ladder.iterations.value = "richardson_lucy", "4"
    np.testing.assert_array_equal(
        press(ladder).data, nd.richardson_lucy(BLURRED, too_wide(KERNEL), num_iter=4)
    )


def test_refinement_shows_its_rounds(loaded):
    widget, seen = opened(loaded, "Kernel refinement"), set()
    loaded.layers.events.inserted.connect(lambda event: seen.add(event.value.name))
    press(widget)
    assert {"PSF (refining)", "<b>cat (refining)"} < seen
    assert names(loaded)[2:] == ["PSF of <b>cat, refined", "<b>cat refined"]
    assert len(widget.rounds) > 2
    np.testing.assert_array_equal(loaded.layers[2].data, nd.refine_psf(BLURRED, too_wide(KERNEL)))


@pytest.mark.parametrize("kind", ["labels", "shapes"])
def test_sharpen_follows_a_region_of_another_scale(viewer, qtbot, kind):
    soft = np.float32(ndimage.gaussian_filter(TRUTH, 1.5))
    viewer.add_image(soft, name="soft", scale=(0.5, 0.5), translate=(10, 20))
    place = {"scale": (2, 2), "translate": (10.75, 20.75)}
    drawn = (
        viewer.add_labels(np.zeros((32, 32), int), **place)
        if kind == "labels"
        else viewer.add_shapes(ndim=2, **place)
    )
    widget = opened(viewer, "Sharpen region")
    widget.preview.value = True
    widget.wait()
    if kind == "labels":
        drawn.data_setitem(tuple(np.mgrid[5:20, 10:25].reshape(2, -1)), 1)
    else:
        drawn.add_rectangles([[(4.63, 9.63), (19.37, 24.37)]])
    qtbot.waitUntil(
        lambda: not widget.busy and not np.array_equal(viewer.layers["soft preview"].data, soft),
        timeout=20_000,
    )
    assert viewer.layers.selection.active is drawn
    changed = np.argwhere(press(widget).data != soft)
    np.testing.assert_allclose([changed.min(0), changed.max(0)], [(20, 40), (79, 99)], atol=1)
    assert (changed >= (20, 40)).all()
    assert (changed <= (79, 99)).all()


def test_batch_train_and_opening_a_result(viewer, tmp_path):
    (tmp_path / "in").mkdir()
    iio.imwrite(tmp_path / "in" / "a.png", np.uint8(BLURRED.clip(0, 1) * 255))
    nd.as_psf(KERNEL).save(tmp_path / "k.tif")
    train, batch = opened(viewer, "Train"), opened(viewer, "Batch")
    train.folder.value, train.output.value, train.minutes.value = (
        tmp_path / "in",
        tmp_path / "mine",
        0.01,
    )
    train.run()
    train.wait()
    batch.folder.value, batch.output.value = tmp_path / "in", tmp_path / "out"
    batch.source.value, batch.file.value = "file", tmp_path / "k.tif"
    batch.advanced.model_file.value = tmp_path / "mine.safetensors"
    batch.run()
    batch.wait()
    assert batch.status.value == "1 of 1 images are done."
    [layer] = viewer.open(tmp_path / "out" / "a_deblurred.ome.tif", plugin="napari-deblur")
    assert psnr(layer.data / 255, TRUTH) > psnr(BLURRED, TRUTH) + 5


@pytest.mark.parametrize("key", ["camera_shake", "defocused_filaments", "aberrated_stack"])
def test_samples_open_with_their_psf_chosen(viewer, key):
    psf, image = viewer.open_sample("napari-deblur", key)
    widget = opened(viewer, "Deblur")
    assert (widget.image.value, widget.psf.value, widget.inputs.source.value) == (
        image,
        psf,
        "layer",
    )
    widget.refine.value = False
    result = press(widget)
    assert (result.data.shape, result.rgb) == (image.data.shape, image.rgb)


def test_the_first_training_after_a_viewer_has_drawn_does_not_crash():
    code = (
        "import napari, numpy; viewer = napari.Viewer(); viewer.add_image(numpy.eye(9)); "
        "viewer.screenshot(); import torch; from napari_deblur.training.learner import Learner; "
        "Learner(torch.nn.Linear(1, 1), 0.1); viewer.screenshot(); viewer.close()"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
