import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scenes import OPTICS, photograph, photons, psnr
from scipy import ndimage, signal

import napari_deblur as nd
from napari_deblur.network import model as models
from napari_deblur.network import restoration
from napari_deblur.training.specimens import specimen


@pytest.mark.parametrize("spacing", [(0.08, 0.08), (0.25, 0.1, 0.1)])
@pytest.mark.parametrize("peak", [50, 1000])
def test_fluorescence_models_beat_richardson_lucy(spacing, peak, device):
    ndim = len(spacing)
    psf = nd.optical_psf(spacing=spacing, **OPTICS, shape=(25, 49, 49)[-ndim:])
    scene = specimen(
        np.random.default_rng(9), (48, 96, 96) if ndim == 3 else (200, 200), "filaments", 2.5
    )
    image, truth = photons(scene, psf, peak, 10)
    result = nd.deblur(image, psf, refine=False, device=device)
    assert result.model == f"fluorescence-{ndim}d"
    assert (
        psnr(result.image, truth) > psnr(nd.richardson_lucy(image, psf, device=device), truth) + 0.5
    )


def test_spots_keep_their_light_and_place():
    rng, psf = np.random.default_rng(0), nd.optical_psf(spacing=(0.08, 0.08), **OPTICS)
    scene, lights = np.zeros((200, 200)), np.geomspace(3000, 90_000, 25)
    places = [(30 + 35 * y, 30 + 35 * x) for y, x in np.ndindex(5, 5)]
    scene[tuple(np.transpose(places))] = rng.permutation(lights)
    image = (
        100
        + rng.poisson(signal.fftconvolve(scene, psf.data, "same").clip(0) + 5)
        + rng.normal(0, 1.5, scene.shape)
    )
    result = nd.deblur(image, psf).image - 105
    for y, x in places:
        spot = result[y - 5 : y + 6, x - 5 : x + 6]
        assert spot.sum() == pytest.approx(scene[y, x], rel=0.1)
        np.testing.assert_allclose(ndimage.center_of_mass(spot), (5, 5), atol=0.2)


def test_a_bleaching_series_keeps_its_decay():
    psf, decay = nd.optical_psf(spacing=(0.08, 0.08), **OPTICS), 0.6 ** np.arange(6)
    scene = specimen(np.random.default_rng(0), (140, 140), "filaments")
    series = np.stack([photons(scene, psf, 1000 * share, 10)[0] for share in decay])
    light = (nd.deblur(series, psf).image - 100).sum((1, 2))
    np.testing.assert_allclose(light / light[0], decay, rtol=0.03)


def test_auto_goes_by_the_noise_and_none_uses_no_network(monkeypatch):
    psf = nd.gaussian_psf(1.5)
    cells, _ = photons(specimen(np.random.default_rng(0), (180, 180), "nuclei"), psf, 200, 10)
    assert nd.deblur(cells, psf, refine=False).model == "fluorescence-2d"
    assert nd.deblur(*photograph(96)[:2], refine=False).model == "photograph"
    monkeypatch.setattr(torch.nn.Module, "__call__", None)
    assert nd.deblur(cells, psf, model=None).model is None
    assert nd.deblur(photograph(96)[0], model=None).model is None


def test_float32_agrees_with_bfloat16(monkeypatch):
    results = []
    for reduced in (True, False):
        monkeypatch.setattr(models, "has_bfloat16", lambda _, reduced=reduced: reduced)
        results.append(nd.restore(*photograph(64)[:2]))
    assert psnr(*results) > 55


def test_files_that_are_not_models(tmp_path):
    save_file({"x": torch.zeros(1)}, tmp_path / "other.safetensors")
    torch.save({}, tmp_path / "pickled.safetensors")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="cannot be used as a model"):
            nd.restore(np.eye(9), np.ones((3, 3)), model=path)


def test_keeping_the_light_puts_no_noise_back(monkeypatch):
    psf = nd.optical_psf(spacing=(0.065, 0.065), **OPTICS)
    image, truth = photons(specimen(np.random.default_rng(3), (200, 200), "nuclei"), psf, 50, 12)
    kept = psnr(nd.restore(image, psf), truth)
    monkeypatch.setattr(restoration, "RECONCILING", 0)
    assert kept > psnr(nd.restore(image, psf), truth) - 0.2
