import imagecodecs
import numpy as np
import pytest
import tifffile

import napari_deblur as nd
from napari_deblur.io import tiff
from napari_deblur.io.write import writing


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 4000, shape).astype(np.uint16)


@pytest.mark.parametrize(
    ("shape", "options", "axes", "spacing"),
    [
        ((3, 8, 9), {"photometric": "rgb", "planarconfig": "separate"}, "QYX", None),
        ((8, 9, 3), {"photometric": "rgb"}, "YXS", None),
        ((8, 9), {"resolution": (72, 72)}, "YX", None),
        ((8, 9), {"resolution": (28.35, 28.35), "resolutionunit": "CENTIMETER"}, "YX", None),
        (
            (5, 8, 9),
            {
                "imagej": True,
                "resolution": (10, 5),
                "metadata": {"axes": "TYX", "unit": "um", "spacing": 3},
            },
            "TYX",
            (0.2, 0.1),
        ),
        (
            (5, 8, 9),
            {"imagej": True, "resolution": (10, 10), "metadata": {"axes": "ZYX", "unit": "micron"}},
            "ZYX",
            (None, 0.1, 0.1),
        ),
        ((2, 8, 9), {"byteorder": ">", "compression": "lzw", "bigtiff": True}, "QYX", None),
    ],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_tiff_axes_and_spacing(tmp_path, shape, options, axes, spacing, lazy):
    tifffile.imwrite(tmp_path / "a.tif", pixels(*shape), **options)
    image = nd.read_image(tmp_path / "a.tif", lazy=lazy)
    assert (image.axes, image.spacing) == (axes, spacing)
    np.testing.assert_array_equal(image, pixels(*shape))


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr"])
@pytest.mark.parametrize("axes", ["TZCYX", "CZYX", "ZYXC"])
def test_results_keep_their_calibration(tmp_path, name, axes):
    sizes = {"T": 2, "Z": 3, "C": 2, "Y": 8, "X": 9}
    like = nd.Image(pixels(*(sizes[a] for a in axes)) / 7, axes, (0.5, 0.2, 0.1), ("<α>", "b & c"))
    with writing(tmp_path / name, like, {"format": 1}) as sink:
        sink[(slice(None),) * len(axes)] = like.data.astype(np.float32)
    back = nd.read_image(tmp_path / name)
    assert (back.spacing, back.channel_names, back.record) == (
        like.spacing,
        like.channel_names,
        {"format": 1},
    )
    np.testing.assert_allclose(
        back.data.transpose([back.axes.index(a) for a in axes]), like.data, rtol=1e-6
    )


def test_integers_are_clipped_and_counted(tmp_path):
    like = nd.Image(np.array([[-3.0, 0.6], [254.7, 300]], np.float32), "YX")
    with writing(tmp_path / "a.tif", like, {}, "uint8") as sink:
        sink[:, :] = like.data
    assert (tifffile.imread(tmp_path / "a.tif").tolist(), sink.clipped) == ([[0, 1], [255, 255]], 2)


def test_a_failed_write_leaves_nothing(tmp_path):
    with (
        pytest.raises(KeyboardInterrupt),
        writing(tmp_path / "a.tif", nd.Image(pixels(4, 5), "YX"), {}),
    ):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"ome": True}, {"compression": "zlib"}, {"metadata": None}]
)
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.9])
def test_truncated_files_are_refused(tmp_path, options, share):
    path = tmp_path / "cut.tif"
    tifffile.imwrite(path, pixels(6, 40, 50), **options)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"cut\.tif"):
        nd.read_image(path)


def test_an_impossible_header_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", pixels(8, 9), metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(2**30)
    with pytest.raises(ValueError, match="claims"):
        nd.read_image(tmp_path / "a.tif")


def test_a_numbered_series(tmp_path):
    data = pixels(2, 11, 8, 9)
    for t, z in np.ndindex(2, 11):
        tifffile.imwrite(tmp_path / f"cell3_t{t}_z{z}.tif", data[t, z])
    image = nd.read_image(tmp_path)
    assert image.axes == "TZYX"
    np.testing.assert_array_equal(image, data)
    (tmp_path / "cell3_t1_z4.tif").unlink()
    with pytest.raises(ValueError, match="missing"):
        nd.read_image(tmp_path)


def test_16_bit_colour_png_keeps_its_depth(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels(8, 9, 3)))
    np.testing.assert_array_equal(nd.read_image(tmp_path / "a.png"), pixels(8, 9, 3))


def test_large_files_stay_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "EAGER_BYTES", 100)
    tifffile.imwrite(tmp_path / "a.tif", pixels(5, 8, 9))
    data = nd.read_image(tmp_path / "a.tif").data
    assert data.chunksize == (1, 8, 9)
