import numpy as np
import pytest
import torch
from scenes import psnr
from scipy import ndimage, special
from skimage import data

import napari_deblur as nd
from napari_deblur.api import job
from napari_deblur.sharpening.regression import Mapping, fit_mapping

SHARP = data.camera()[40:296, 120:376] / 255


def soft(image, sigma):
    return ndimage.gaussian_filter(image, sigma) + np.random.default_rng(0).normal(
        0, 0.005, image.shape
    )


def test_regression_recovers_a_bilinear_map():
    rng = torch.Generator().manual_seed(0)
    true = Mapping(*(torch.eye(6) + 0.3 * torch.randn((2, 1, 6, 6), generator=rng)))
    patches = torch.randn((200, 6, 6), generator=rng)
    torch.testing.assert_close(
        fit_mapping(patches, true(patches))(patches), true(patches), atol=2e-3, rtol=0
    )


def test_the_kernel_equals_blending_every_patch():
    rng = torch.Generator().manual_seed(0)
    mapping, image = (
        Mapping(*torch.randn((2, 2, 5, 5), generator=rng)),
        torch.randn((9, 9), generator=rng),
    )
    window = torch.hann_window(7, periodic=False)[1:-1] ** 2
    window /= window.sum()
    blended = sum(
        window[4 - y] * window[4 - x] * mapping(image[y : y + 5, x : x + 5])[4 - y, 4 - x]
        for y, x in np.ndindex(5, 5)
    )
    torch.testing.assert_close((mapping.kernel().flip(0, 1) * image).sum(), blended)


def test_a_users_mapping_is_fitted_saved_and_used(tmp_path):
    nd.fit_matrix_regression(soft(SHARP, (2, 0.5)), SHARP).save(tmp_path / "m.safetensors")
    other = data.astronaut()[:200, 100:300, 1] / 255
    blurred = soft(other, (2, 0.5))
    assert (
        psnr(nd.sharpen(blurred, mapping=tmp_path / "m.safetensors"), other)
        > psnr(blurred, other) + 1.5
    )
    with pytest.raises(ValueError, match="same intensity units"):
        nd.fit_matrix_regression(255 * blurred, other)


@pytest.mark.parametrize("sigma", [1, 2.5])
def test_the_width_need_not_be_given(sigma, device):
    blurred = soft(SHARP, sigma)
    assert psnr(nd.sharpen(blurred, device=device), SHARP) > psnr(blurred, SHARP) + 1.8


def test_what_is_in_focus_is_left_alone():
    scene = np.hstack([SHARP, SHARP[:, ::-1], SHARP])
    image = np.where(np.arange(768) < 384, soft(scene, 0), soft(scene, 2))
    result = nd.sharpen(image)
    assert psnr(result[:, :230], image[:, :230]) > 42
    assert psnr(result[:, 540:], scene[:, 540:]) > psnr(image[:, 540:], scene[:, 540:]) + 1.5


@pytest.mark.parametrize("noise", [0, 0.005])
def test_a_step_becomes_twice_as_steep_without_overshoot(noise):
    step = (
        0.2
        + 0.6 * special.ndtr((np.arange(128) - 63.5) / 2)
        + np.random.default_rng(0).normal(0, noise, (128, 128))
    )
    profile = (nd.sharpen(step).mean(0) - 0.2) / 0.6
    low, high = np.interp([0.1, 0.9], np.maximum.accumulate(profile[58:70]), np.arange(12))
    assert high - low <= 2.563
    assert -0.03 < profile.min() < profile.max() < 1.03


def test_pixels_outside_the_mask_stay_exactly_as_they_were():
    image = np.dstack([soft(SHARP, 2)] * 3).astype(np.float32)
    mask = np.zeros(SHARP.shape, bool)
    mask[50:200, 60:180] = True
    result = nd.sharpen(image, mask=mask)
    np.testing.assert_array_equal(result[~mask], image[~mask])
    change = np.abs(result - image)
    assert change[50, 70:170].mean() < 0.3 * change[60:190, 70:170].mean()
    assert np.ptp(result, axis=-1).max() < 1e-5


def test_tiles_leave_no_seams(monkeypatch):
    image = soft(np.hstack([SHARP, SHARP[:, ::-1]] * 3), 1.5)
    whole = nd.sharpen(image)
    monkeypatch.setattr(job, "CACHE_PIXELS", 3e5)
    assert 50 < psnr(nd.sharpen(image), whole) < np.inf


@pytest.mark.parametrize("period", [3.3, 4.5, 6, 9])
def test_a_sharp_pattern_is_not_blown_up(period):
    rows, columns = np.indices((200, 200))
    image = (
        data.camera()[:200, 150:350]
        / 255
        * (0.7 + 0.3 * np.sin((rows + 2 * columns) * 2.8 / period))
    )
    assert np.std(nd.sharpen(image) - image) < 0.1
