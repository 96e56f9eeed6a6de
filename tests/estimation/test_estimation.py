import numpy as np
import pytest
import torch
from scenes import OPTICS, lopsided, photograph, photons, psnr, too_wide
from scipy import ndimage, signal
from skimage import data

import napari_deblur as nd
from napari_deblur.estimation.kernel_fit import KernelFit
from napari_deblur.operators.blur import Grid
from napari_deblur.psf.resampling import moved_light
from napari_deblur.training.kernels import shake_kernel
from napari_deblur.training.specimens import specimen


def centre(psf):
    return np.array(ndimage.center_of_mass(np.asarray(psf))) - np.array(np.shape(psf)) // 2


def kernel_error(psf, truth):
    return moved_light(nd.as_psf(psf), nd.as_psf(truth))


@pytest.mark.parametrize("shape", [(5, 7), (6, 4)])
def test_least_squares_finds_the_kernel_from_true_edges(shape):
    edges, kernel = (
        np.pad(np.random.default_rng(0).normal(size=(2, 30, 34)), ((0, 0), (8, 8), (8, 8))),
        lopsided(shape),
    )
    start = np.full(shape, 1 / kernel.size)
    residual = ndimage.convolve(edges, (kernel - start)[None])
    edges, residual, start = (torch.tensor(x).float() for x in (edges, residual, start))
    np.testing.assert_allclose(
        KernelFit(Grid(edges.shape[1:], edges), edges, residual, start).solve(), kernel, atol=1e-4
    )


@pytest.mark.parametrize(("model", "gain"), [("auto", 2), (None, 1)])
def test_refinement_corrects_the_kernel_itself(model, gain, device):
    blurred, kernel, truth = photograph()
    given = too_wide(kernel, 1.2)
    result = nd.deblur(blurred, given, model=model, device=device)
    assert kernel_error(result.psf, kernel) < 0.7 * kernel_error(given, kernel)
    assert (
        psnr(result.image, truth)
        > psnr(nd.restore(blurred, given, model=model, device=device), truth) + gain
    )
    np.testing.assert_allclose(centre(result.psf), centre(given), atol=0.25)
    assert result.psf_change == pytest.approx(kernel_error(result.psf, given), abs=1e-4)
    assert 0.3 < result.misfit < 1.5
    assert result.psf == nd.refine_psf(blurred, given, model=model, device=device)


@pytest.mark.parametrize("model", ["auto", None])
def test_an_exact_kernel_comes_to_no_harm(model):
    blurred, kernel, truth = photograph()
    assert (
        psnr(nd.deblur(blurred, kernel, model=model).image, truth)
        > psnr(nd.restore(blurred, kernel, model=model), truth) - 0.3
    )


def test_the_support_grows():
    blurred, kernel, _ = photograph()
    cut = kernel[5:-5, 5:-5]
    refined = nd.refine_psf(blurred, cut)
    assert max(refined.shape) > len(cut)


@pytest.mark.parametrize("scene", ["flat", "noise", "stripes"])
def test_an_uninformative_image_gives_the_psf_back(scene):
    rng, psf = np.random.default_rng(0), nd.as_psf(photograph()[1])
    stripes = ndimage.gaussian_filter(
        np.sin(np.indices((150, 150)).sum(0) / 9) > 0, 2, output=float
    )
    image = {
        "flat": np.ones((150, 150)),
        "noise": rng.normal(size=(150, 150)),
        "stripes": stripes + rng.normal(0, 0.01, (150, 150)),
    }[scene]
    assert nd.refine_psf(image, psf) == psf


@pytest.mark.parametrize("count", [1, 2, 4])
def test_the_shapes_of_a_few_objects_are_not_taken_for_blur(count):
    rng = np.random.default_rng(count)
    kernel, scene = nd.PSF(shake_kernel(rng, 17)), np.zeros((200, 200))
    for y, x in rng.integers(30, 160, (count, 2)):
        scene[y : y + rng.integers(3, 12), x : x + rng.integers(3, 12)] = rng.uniform(0.4, 1)
    image = signal.fftconvolve(too_wide(scene, 0.8), kernel.data, "same")
    assert nd.refine_psf(image + rng.normal(0.2, 0.002, image.shape), kernel) == kernel


def test_blind_estimation(device):
    blurred, kernel, truth = photograph(255)
    result = nd.deblur(blurred, device=device)
    assert psnr(result.image, truth) > psnr(blurred, truth) + 6
    assert kernel_error(result.psf, kernel) < 0.3
    assert nd.estimate_psf(blurred[:128, :128], shape=(21, 24), device=device).shape == (21, 24)


def test_blind_estimation_finds_a_large_size_itself():
    rng = np.random.default_rng(3)
    kernel = shake_kernel(rng, 70)
    blurred = signal.fftconvolve(data.astronaut().mean(-1) / 255, kernel, "valid")
    found = nd.estimate_psf(blurred + rng.normal(0, 0.004, blurred.shape))
    assert kernel_error(too_wide(found, 2), too_wide(kernel, 2)) < 0.3


@pytest.mark.parametrize("name", ["camera", "astronaut"])
def test_a_sharp_image_comes_back_unharmed(name):
    image = getattr(data, name)()[40:296, 120:376]
    np.testing.assert_array_equal(nd.deblur(image).image, image)


@pytest.mark.parametrize("amount", [-0.6, 0.6, 0.0])
def test_spherical_aberration_is_read_from_the_stack(amount, device):
    options = {"spacing": (0.25, 0.1, 0.1), **OPTICS, "shape": (33, 65, 65)}
    ideal, true = (
        nd.optical_psf(**options),
        nd.optical_psf(**options, aberrations={"spherical": amount}),
    )
    image, truth = photons(
        specimen(np.random.default_rng(5), (56, 104, 104), "filaments", 2.5), true, 1000, 12
    )
    result = nd.deblur(image, ideal, device=device)
    assert result.model == "fluorescence-3d"
    assert result.psf.optics.aberrations.get("spherical", 0) == pytest.approx(amount, abs=0.15)
    assert psnr(result.image, truth) > psnr(nd.restore(image, ideal, device=device), truth) + (
        1.5 if amount else -0.2
    )


def test_a_measured_psf_that_is_too_wide_is_narrowed_but_an_exact_one_is_kept():
    true = nd.gaussian_psf(2)
    image, _ = photons(specimen(np.random.default_rng(0), (200, 200), "filaments"), true, 2000, 10)
    assert nd.refine_psf(image, true) == true
    assert nd.refine_psf(image, nd.gaussian_psf(2.6)).data.max() == pytest.approx(
        true.data.max(), rel=0.25
    )


@pytest.mark.parametrize("peak", [10, 100, 1000])
@pytest.mark.parametrize("softness", [(3, 3), (8, 8), (1, 8)])
def test_a_smooth_specimen_is_not_taken_for_a_wider_psf(softness, peak):
    psf = nd.optical_psf(spacing=(0.13, 0.13), **OPTICS)
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(200, 200)), softness)
    image, _ = photons((field / field.std() + 1).clip(0), psf, peak, 12)
    assert nd.refine_psf(image, psf) == psf


def test_defocus_is_read_from_a_plane():
    ideal, true = (
        nd.optical_psf(spacing=(0.065, 0.065), **OPTICS, aberrations={"defocus": n})
        for n in (0, 0.9)
    )
    image, _ = photons(specimen(np.random.default_rng(5), (280, 280), "membranes"), true, 1000, 12)
    assert 0.6 < nd.refine_psf(image, ideal).optics.aberrations["defocus"] < 1
