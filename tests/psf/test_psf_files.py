import h5py
import imageio.v3 as iio
import numpy as np
import pytest
import scipy.io
import tifffile
from scenes import OPTICS, lopsided, photograph

import napari_deblur as nd

TABLE = np.array([[0.5, 1.25, 0], [2, 4.5, 1]])


@pytest.mark.parametrize("suffix", [".tif", ".npy", ".mat", ".csv", ".txt", ".png"])
def test_round_trip(tmp_path, suffix):
    psf = nd.as_psf(lopsided((6, 9)))
    psf.save(tmp_path / f"k{suffix}")
    np.testing.assert_allclose(nd.load_psf(tmp_path / f"k{suffix}"), psf, atol=2e-6)


def test_tiff_keeps_spacing_optics_and_origin(tmp_path):
    psf = nd.optical_psf(
        spacing=(0.3, 0.1, 0.1), **OPTICS, aberrations={"spherical": 1}, shape=(9, 15, 15)
    )
    psf.save(tmp_path / "k.tif")
    loaded = nd.load_psf(tmp_path / "k.tif")
    assert (loaded, loaded.spacing, loaded.optics) == (psf, psf.spacing, psf.optics)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "0.5,1.25,0\n2,4.5,1",
        "0.5, 1.25, 0,\r\n\r\n2, 4.5, 1,\r\n,,\r\n",
        "Kernel 7\n0,5;1,25;0\n2;4,5;1\n",
        "# µm\n0,5\t1,25\t0\n2\t4,5\t1\n",
        "  5e-1   1.25 0\n  2      4.5  1\n",
        "0,5 1,25 0\n2 4,5 1\n",
        '"0,5","1,25","0"\n"2","4,5","1"\n',
        ",0,1,2\n0,0.5,1.25,0\n1,2,4.5,1\n",
        "a,b,c\n0.5,1.25,0\n2,4.5,1\n",
    ],
)
def test_text_as_people_write_it(tmp_path, text, encoding):
    (tmp_path / "k.csv").write_bytes(text.encode(encoding))
    np.testing.assert_allclose(nd.load_psf(tmp_path / "k.csv"), TABLE / TABLE.sum(), rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"), [("1,2,3\n4,5\n", "line 2"), ("1,2,3\n4,x,6\n", "'x'"), ("", "empty")]
)
def test_broken_text(tmp_path, text, cause):
    (tmp_path / "k.csv").write_text(text)
    with pytest.raises(ValueError, match=f"k.csv.*{cause}"):
        nd.load_psf(tmp_path / "k.csv")


@pytest.mark.parametrize("shape", [(5, 8), (3, 5, 8)])
@pytest.mark.parametrize("version", ["5", "7.3"])
def test_matlab_axis_order(tmp_path, shape, version):
    kernel, path = lopsided(shape), tmp_path / "k.mat"
    kernel[tuple(n // 2 for n in shape)] *= 2
    matlab = np.moveaxis(kernel, 0, 2) if kernel.ndim == 3 else kernel
    if version == "5":
        scipy.io.savemat(path, {"psf": matlab, "na": 1.4, "title": "beads"})
    else:
        with h5py.File(path, "w", userblock_size=512) as file:
            file["psf"], file["na"] = matlab.T, [[1.4]]
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    np.testing.assert_allclose(nd.load_psf(path), kernel / kernel.sum(), rtol=1e-5)


def test_several_kernels_need_a_choice(tmp_path):
    cells = np.array([lopsided((3, 4)), lopsided((5, 6), 1)], dtype=object)
    scipy.io.savemat(tmp_path / "k.mat", {"kernels": cells})
    with pytest.raises(ValueError, match=r"kernels\[1\] \(5, 6\).*select"):
        nd.load_psf(tmp_path / "k.mat")
    np.testing.assert_allclose(
        nd.load_psf(tmp_path / "k.mat", select="kernels[1]"), cells[1], rtol=1e-5
    )
    np.save(tmp_path / "bank.npy", np.ones((2, 1, 1, 3)) * cells[1][..., None])
    np.testing.assert_allclose(
        nd.load_psf(tmp_path / "bank.npy", select="[1,:,:,2]"), cells[1], rtol=1e-5
    )


def test_a_kernel_saved_as_a_colour_picture(tmp_path):
    grey = np.rint(lopsided((7, 9)) / lopsided((7, 9)).max() * 255).astype(np.uint8)
    iio.imwrite(tmp_path / "k.png", np.dstack([grey, grey, grey, np.full_like(grey, 255)]))
    np.testing.assert_allclose(nd.load_psf(tmp_path / "k.png"), grey / grey.sum(), rtol=1e-5)
    iio.imwrite(tmp_path / "k.png", np.dstack([grey, 0 * grey, 255 - grey]))
    with pytest.raises(ValueError, match="false colours"):
        nd.load_psf(tmp_path / "k.png")


def test_only_a_microscopes_psf_is_centred(tmp_path):
    bead = np.pad(nd.gaussian_psf((1.5, 1, 1)).data, ((4, 0), (0, 6), (1, 1)))
    metadata = {"axes": "ZYX", "unit": "nm", "spacing": 250}
    tifffile.imwrite(
        tmp_path / "bead.tif", bead, imagej=True, resolution=(0.01, 0.01), metadata=metadata
    )
    psf = nd.load_psf(tmp_path / "bead.tif")
    assert np.unravel_index(psf.data.argmax(), psf.shape) == tuple(n // 2 for n in psf.shape)
    assert (psf.spacing, psf.notes[0][:7]) == ((0.25, 0.1, 0.1), "Centred")
    tifffile.imwrite(tmp_path / "shake.tif", photograph()[1])
    np.testing.assert_allclose(nd.load_psf(tmp_path / "shake.tif"), photograph()[1], atol=1e-7)


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "k.npy", np.array([{}, {}], dtype=object))
    for read in (nd.load_psf, nd.read_image):
        with pytest.raises(ValueError, match=r"k\.npy"):
            read(tmp_path / "k.npy")
    with pytest.raises(FileNotFoundError):
        nd.load_psf(tmp_path / "absent.tif")


@pytest.mark.parametrize("cell", ["#N/A", "#DIV/0!", "about 1"])
def test_a_spoilt_first_cell_does_not_drop_its_row(tmp_path, cell):
    (tmp_path / "k.csv").write_text(f"{cell},2,0,1\n2,9,3,1\n0,2,4,1\n")
    with pytest.raises(ValueError, match="line 1 has"):
        nd.load_psf(tmp_path / "k.csv")
