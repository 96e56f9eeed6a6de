import subprocess
import sys

import dask.array
import numpy as np
import pytest
import torch
from scenes import OPTICS, lopsided, photograph, photons, psnr
from scipy import ndimage, signal
from skimage import data

import napari_deblur as nd
from napari_deblur.api import job, methods
from napari_deblur.training.specimens import specimen


def deblurred(image, psf, **options):
    return nd.deblur(image, psf, **options).image


def middle_estimate(image, psf, **options):
    return nd.deconvolve(image, psf, **options)[1]


METHODS = [nd.restore, deblurred, middle_estimate, nd.richardson_lucy, nd.wiener]


@pytest.mark.parametrize("method", METHODS)
def test_scaling_the_input_scales_the_output(method, device):
    blurred, kernel, _ = photograph(96)
    plain = method(blurred, kernel, device=device)
    assert (plain.dtype, plain.shape) == (np.float32, blurred.shape)
    for factor in (2.0**-20, 1024):
        assert psnr(method(blurred * factor, kernel, device=device) / factor, plain) > 70


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("ndim", [2, 3])
def test_an_empty_field_stays_empty(method, ndim):
    shape, psf = (12, 60, 70)[-ndim:], nd.gaussian_psf([1.5] * ndim)
    for level in (0, 5e-4, 900):
        np.testing.assert_array_equal(
            method(np.full(shape, level, np.float32), psf), np.float32(level)
        )
    result = method(np.random.default_rng(0).normal(100, 3, shape), psf)
    assert result.mean() == pytest.approx(100, abs=0.5)
    assert method is middle_estimate or result.std() < 3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("psf", [nd.gaussian_psf(2).data, np.pad(photograph()[1], (1, 0))])
def test_light_and_position_are_kept(method, psf):
    scene = np.zeros((90, 101))
    scene[40:48, 50:56] = 1000
    scene = ndimage.gaussian_filter(scene, 0.8)
    image = ndimage.convolve(scene, psf) + 200 + np.random.default_rng(0).normal(0, 1, scene.shape)
    light = method(image, psf) - 200
    assert light[24:64, 33:73].sum() == pytest.approx(scene.sum(), rel=0.02)
    np.testing.assert_allclose(ndimage.center_of_mass(light[34:54, 43:63]), (9.5, 9.5), atol=0.2)


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i2", "i8", "f2", ">f4", "f8"])
def test_any_type_gives_the_same_result_and_is_left_unchanged(dtype):
    values = np.rint(photograph(62)[0][:, :53] * 120)
    image = np.repeat(values.astype(dtype), 2, 1).astype(dtype)[::-1, ::2][::-1]
    image.flags.writeable = False
    np.testing.assert_allclose(
        nd.restore(image, photograph()[1]), nd.restore(values, photograph()[1]), atol=1e-3
    )
    np.testing.assert_array_equal(image, values)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("shape", "psf_shape"),
    [((1, 1), (3, 3)), ((2, 37), (1, 5)), ((7, 5), (20, 31)), ((2, 9, 7), (8, 6, 11))],
)
def test_tiny_images_and_large_psfs(method, shape, psf_shape):
    image = np.random.default_rng(0).normal(-5, 1, shape)
    result = method(image, lopsided(psf_shape))
    assert result.shape == shape
    assert np.abs(result + 5).max() < 50


def test_explicit_lambdas_are_for_an_image_in_0_to_1():
    stored = np.rint(photograph(64)[0] * 150).astype(np.uint8)
    options = {"psf": photograph()[1], "lambdas": [2e3]}
    expected = nd.deconvolve(stored / 255, **options)
    np.testing.assert_allclose(nd.deconvolve(stored, **options) / 255, expected, atol=2e-3)
    ranged = nd.deconvolve(stored * 10.0 + 50, **options, intensity_range=(50, 2600))
    assert psnr((ranged - 50) / 2550, expected) > 45


def test_the_steps_add_up_to_restore(device):
    blurred, kernel, truth = photograph()
    lambdas = nd.auto_lambdas(blurred, kernel)
    np.testing.assert_allclose(np.diff(np.log10(lambdas)), 1)
    estimates = nd.deconvolve(blurred, kernel, lambdas=lambdas, device=device)
    fused = nd.fuse(estimates, blurred, kernel, lambdas=lambdas, device=device)
    assert psnr(fused, nd.restore(blurred, kernel, device=device)) > 60
    assert psnr(fused, truth) > max(psnr(one, truth) for one in estimates) + 0.5
    for wrong in (
        {"lambdas": [1, 10, 100]},
        {"lambdas": lambdas, "alpha": 2},
        {"lambdas": lambdas[:2]},
    ):
        with pytest.raises(ValueError, match="trained on"):
            nd.fuse(estimates, blurred, kernel, **wrong)


def test_colour_channels_and_time():
    blurred, kernel, _ = photograph(64)
    alpha = np.random.default_rng(0).random(blurred.shape).astype(np.float32)
    colour = nd.restore(np.dstack([blurred, blurred / 2, blurred / 4, alpha]), kernel)
    np.testing.assert_array_equal(colour[..., 3], alpha)
    np.testing.assert_allclose(
        colour[..., :3].mean((0, 1)) / colour[..., 0].mean(), [1, 0.5, 0.25], rtol=0.01
    )
    psfs = {0: kernel, 1: nd.gaussian_psf(1)}
    stack = np.stack([np.stack([blurred, 500 * blurred])] * 3)
    result = nd.deblur(stack, psfs, axes="TCYX", refine=False)
    assert psnr(result.image[2, 0], nd.restore(blurred, kernel)) > 55
    assert psnr(result.image[1, 1] / 500, nd.restore(blurred, psfs[1])) > 55
    moved = nd.restore(np.moveaxis(stack, 1, -1), psfs, channel_axis=-1)
    np.testing.assert_allclose(np.moveaxis(moved, -1, 1), result.image, rtol=1e-5)
    assert result.psf[1] == psfs[1]


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.full((9, 9), np.nan), {}, "NaN"),
        (np.full((9, 9), np.inf), {}, "infinite"),
        (np.ones((9, 9), complex), {}, "real numbers"),
        (np.ones((0, 9)), {}, "empty"),
        (np.ones(9), {}, "two axes"),
        ("cells.tif", {}, "read_image"),
        (np.ones((9, 9)), {"psf": np.ones((3, 3, 3))}, "PSF is 3D"),
        (np.ones((5, 9, 9)), {"psf": np.ones((3, 3, 3)), "axes": "TYX"}, "no depth"),
        (np.ones((5, 9, 9)), {"psf": None}, "axes"),
        (np.ones((5, 9, 9)), {"psf": None, "axes": "ZYX"}, "optics"),
        (np.ones((2, 9, 9)), {"psf": {0: np.ones((3, 3))}, "channel_axis": 0}, "one for each"),
        (np.ones((9, 9)), {"axes": "ZYX"}, "do not fit"),
        (np.ones((9, 9)), {"device": "tpu"}, "no device"),
        (np.ones((9, 9)), {"intensity_range": (1, 0)}, "intensity_range"),
        (np.ones((9, 9)), {"model": "fluorescence-3d"}, "3D images"),
    ],
)
def test_bad_input_names_its_cause(image, options, cause):
    with pytest.raises(ValueError, match=cause):
        nd.deblur(image, **{"psf": np.ones((3, 3)), **options})


def test_hot_pixels_do_not_ring():
    blurred, kernel, _ = photograph(128)
    spoilt = blurred.copy()
    spoilt[[0, 30, 60, 90], [50, 40, 127, 20]] = 30
    result = nd.deblur(spoilt, kernel, refine=False)
    assert result.hot == 4
    assert psnr(result.image, nd.restore(blurred, kernel)) > 42


def test_clipped_lights_do_not_ring():
    _, kernel, truth = photograph()
    lamps = np.zeros_like(truth)
    lamps[48:53, 58:63], lamps[130:134, 120:124] = 40, 25
    noise = np.random.default_rng(0).normal(0, 0.005, truth.shape)
    image = np.minimum(signal.fftconvolve(truth / 3 + lamps, kernel, "same") + noise, 1)
    result = nd.deblur(image, kernel, refine=False)
    assert result.saturated == (image == 1).sum()
    around = ~ndimage.binary_dilation(image == 1, iterations=3) & ndimage.binary_dilation(
        lamps, iterations=35
    )
    assert psnr(result.image[around], truth[around] / 3) > 33


def test_settings_treat_another_image_alike(tmp_path):
    blurred, kernel, _ = photograph(128)
    first = nd.deblur(blurred, ndimage.gaussian_filter(kernel, 1))
    first.settings.save(tmp_path / "s.json")
    assert nd.load_settings(tmp_path / "s.json") == first.settings
    np.testing.assert_array_equal(nd.deblur(blurred, settings=first.settings).image, first.image)
    assert nd.deblur(blurred.T / 2, settings=first.settings).settings == first.settings
    with pytest.raises(ValueError, match="PSF of their own"):
        nd.deblur(blurred, np.ones((3, 3)), settings=first.settings)


def test_a_darker_image_is_not_cut_off_by_anothers_settings():
    psf = nd.gaussian_psf(1.5)
    image, _ = photons(specimen(np.random.default_rng(0), (140, 140), "nuclei"), psf, 500, 10)
    settings = nd.resolve_settings(image, psf, method="richardson_lucy", refine=False)
    assert nd.deblur(image - 60, settings=settings).image.mean() == pytest.approx(
        image.mean() - 60, rel=0.02
    )


def test_a_psf_is_resampled_to_the_image():
    fine = nd.as_psf(nd.gaussian_psf(4), spacing=(0.05, 0.05))
    result = nd.deblur(photograph(64)[0], fine, spacing=(0.1, 0.1), refine=False)
    assert result.psf.data.max() == pytest.approx(nd.gaussian_psf(2).data.max(), rel=0.03)
    assert "Resampled" in result.notes[0]


def test_progress_rises_shows_rounds_and_cancels():
    blurred, kernel, _ = photograph(96)
    seen = []
    nd.deblur(blurred, kernel, progress=seen.append)
    fractions = [update.fraction for update in seen]
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    assert next(update.image for update in seen if update.psf is not None).shape == blurred.shape
    with pytest.raises(ZeroDivisionError):
        nd.restore(blurred, kernel, progress=lambda _: 1 / 0)


@pytest.mark.parametrize("method", [nd.restore, middle_estimate, nd.richardson_lucy, nd.wiener])
def test_tiles_leave_no_seams(method, monkeypatch):
    blurred, kernel, _ = photograph(370)
    whole = method(blurred, kernel)
    monkeypatch.setattr(job, "CACHE_PIXELS", 335**2)
    assert 50 < psnr(method(blurred, kernel), whole) < np.inf


def test_tiles_in_3d(monkeypatch):
    psf = nd.optical_psf(spacing=(0.3, 0.12, 0.12), **OPTICS, shape=(15, 33, 33))
    image, _ = photons(
        specimen(np.random.default_rng(0), (32, 80, 200), "filaments", 2.5), psf, 300, 8
    )
    whole = nd.restore(image, psf)
    monkeypatch.setattr(job, "working_bytes", lambda *_: 3.5e5 * job.BYTES_A_PIXEL)
    assert 45 < psnr(nd.restore(image, psf), whole, np.ptp(whole)) < np.inf


def test_running_out_of_memory_leads_to_smaller_tiles(monkeypatch):
    blurred, kernel, _ = photograph(370)
    whole, solve = nd.restore(blurred, kernel), methods.solve

    def cramped(prepared, *others):
        if prepared.image.numel() > limit:
            raise torch.OutOfMemoryError
        return solve(prepared, *others)

    monkeypatch.setattr(methods, "solve", cramped)
    limit = 335**2
    assert psnr(nd.restore(blurred, kernel), whole) > 50
    limit = 10
    with pytest.raises(MemoryError, match="smallest tile"):
        nd.restore(blurred, kernel)


def test_a_dask_array_gives_a_lazy_result(monkeypatch):
    blurred, kernel, _ = photograph(370)
    series = np.stack([blurred, blurred / 2])
    monkeypatch.setattr(job, "CACHE_PIXELS", 335**2)
    lazy = nd.restore(dask.array.from_array(series, (1, 70, 90)), kernel, device="cpu")
    assert lazy.numblocks == (2, 2, 2)
    whole = nd.restore(series, kernel, device="cpu")
    np.testing.assert_allclose(lazy[1].compute(), whole[1], atol=1e-6)


def test_every_tensor_names_its_device():
    blurred, kernel, _ = photograph(96)
    psf = nd.optical_psf(spacing=(0.3, 0.1, 0.1), **OPTICS, shape=(7, 15, 15), modality="confocal")
    volume, _ = photons(specimen(np.random.default_rng(0), (20, 50, 50), "filaments"), psf, 300, 5)

    def everything():
        return [
            deblurred(np.dstack([blurred] * 3), kernel, device="cpu"),
            deblurred(blurred, None, device="cpu"),
            deblurred(blurred, kernel, model=None, device="cpu"),
            deblurred(volume, psf, device="cpu"),
            deblurred(volume, psf.data, model=None, device="cpu"),
            nd.wiener(blurred, kernel, device="cpu"),
            nd.sharpen(blurred, mask=blurred > 0.3, device="cpu"),
        ]

    with torch.device("meta"):
        results = everything()
    assert all(np.isfinite(result).all() for result in results)


def test_imports_are_light_and_the_numerics_need_no_napari():
    code = """
import sys
absent = "napari qtpy dask skimage tifffile zarr h5py imageio charset_normalizer rich"
sys.modules.update(dict.fromkeys(absent.split()))
import napari_deblur, napari_deblur.cli.main
assert "torch" not in sys.modules and "numpy" not in sys.modules
import numpy
print(napari_deblur.deblur(numpy.eye(40), napari_deblur.gaussian_psf(1)).image.shape)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout.strip() == "(40, 40)", done.stderr


def test_lamps_do_not_shrink_an_inexact_kernel():
    _, kernel, truth = photograph(255)
    rng, lamps = np.random.default_rng(0), np.zeros_like(truth)
    lamps[tuple(rng.integers(20, 235, (2, 6)))] = 600
    scene = truth / 3 + ndimage.gaussian_filter(lamps, 1.5)
    image = signal.fftconvolve(scene, kernel, "valid")
    image = np.minimum(image + rng.normal(0, 0.005, image.shape), 1)
    assert nd.deblur(image, nd.noisy_kernel(kernel, seed=0)).psf_change < 0.35


def test_colour_is_restored_better_than_its_planes_one_by_one():
    rng, kernel = np.random.default_rng(0), photograph()[1]
    scene, half = data.astronaut()[:200, 120:320] / 255, len(kernel) // 2
    image = signal.fftconvolve(scene, kernel[..., None], "valid", axes=(0, 1))
    image += rng.normal(0, 0.01, image.shape)
    truth = scene[half:-half, half:-half]
    apart = nd.restore(image, kernel, channel_axis=-1)
    assert psnr(nd.restore(image, kernel), truth) > psnr(apart, truth) + 0.5
