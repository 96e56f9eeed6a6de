import numpy as np
import pytest
import torch
from scenes import lopsided
from scipy import ndimage, signal

from napari_deblur.operators.blur import Blur
from napari_deblur.operators.camera import measure_camera
from napari_deblur.operators.gradient import gradient, gradient_adjoint
from napari_deblur.operators.levels import measure_levels
from napari_deblur.operators.registration import kernel_offset

SHAPES = [((23, 41), (5, 7)), ((19, 13), (4, 3)), ((7, 15, 11), (3, 7, 6)), ((9, 8), (21, 17))]


@pytest.mark.parametrize(("shape", "psf_shape"), SHAPES)
def test_blur_is_true_convolution_with_its_origin_in_the_middle(shape, psf_shape, device):
    psf, image = lopsided(psf_shape), np.random.default_rng(1).random(shape)
    full = signal.convolve(image, psf)
    expected = full[tuple(slice(k // 2, k // 2 + n) for k, n in zip(psf_shape, shape, strict=True))]
    blur = Blur(torch.tensor(psf, device=device).float(), shape)
    got = blur.forward(torch.tensor(image, device=device).float())
    np.testing.assert_allclose(got.cpu(), expected, atol=1e-5)


@pytest.mark.parametrize(("shape", "psf_shape"), SHAPES)
def test_adjoints(shape, psf_shape):
    rng = torch.Generator().manual_seed(0)
    blur = Blur(torch.tensor(lopsided(psf_shape)), shape)
    x, y = (torch.randn(s, generator=rng, dtype=torch.float64) for s in (blur.shape, shape))
    torch.testing.assert_close((blur.forward(x) * y).sum(), (x * blur.adjoint(y)).sum())
    field = torch.randn((len(shape), *blur.shape), generator=rng, dtype=torch.float64)
    left, right = gradient(x, blur.axes) * field, x * gradient_adjoint(field, blur.axes)
    torch.testing.assert_close(left.sum(), right.sum())


@pytest.mark.parametrize("sigma", [1e-6, 0.02, 300])
def test_noise_is_measured_beside_a_masked_area(sigma):
    image = np.random.default_rng(0).normal(0, sigma, (120, 130)) + np.linspace(0, 50 * sigma, 130)
    image[:70] = 0
    assert measure_levels(torch.tensor(image).float()).noise == pytest.approx(sigma, rel=0.06)


def test_camera_gain_and_dark_level():
    rng = np.random.default_rng(0)
    light = np.linspace(0, 30, 400) ** 2 * np.ones((300, 1))
    image = 100 + 2.5 * rng.poisson(light) + rng.normal(0, 4, light.shape)
    gain, dark, _ = measure_camera(torch.tensor(image / 1000).float())
    assert 1000 * gain == pytest.approx(2.5, rel=0.08)
    assert 1000 * dark == pytest.approx(100 - 16 / 2.5, abs=4)
    even = light + rng.normal(0, 10, light.shape)
    assert measure_camera(torch.tensor(even / 1000).float()).gain == 0


def test_kernel_offset():
    kernel = ndimage.gaussian_filter(np.pad(lopsided((7, 5)), 7), 1)
    moved = ndimage.shift(kernel, (1.4, -2.3))
    np.testing.assert_allclose(
        kernel_offset(*map(torch.tensor, (moved, kernel))), (1.4, -2.3), atol=0.03
    )


@pytest.mark.parametrize("frame", [(9, 20, 23), (3, 31, 17)])
def test_slabs_give_what_whole_transforms_give(frame, monkeypatch):
    psf = torch.from_numpy(lopsided((5, 4, 7)))
    operator = Blur(psf, frame)
    scene = torch.rand((2, *operator.shape), dtype=torch.float64)
    image = operator.crop(scene)

    def results():
        return (
            operator.forward(scene),
            operator.adjoint(image),
            operator.filter(scene, operator.power),
        )

    expected = results()
    monkeypatch.setattr("napari_deblur.operators.blur.SLAB_VOXELS", 3000)
    torch.testing.assert_close(results(), expected)
