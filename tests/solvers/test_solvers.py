import numpy as np
import pytest
import torch
from scenes import OPTICS, lopsided, photograph, photons, psnr
from scipy import signal, sparse
from scipy.sparse.linalg import spsolve
from skimage import restoration

import napari_deblur as nd
from napari_deblur.solvers.map_estimate import shrink
from napari_deblur.training.specimens import specimen


def direct_solution(image, psf, weight, pad=8):
    """The minimiser of |k*x - y|² + weight |∇x|², with unknowns past the frame."""
    shape = np.add(image.shape, 2 * pad)
    number = np.arange(shape.prod()).reshape(shape)
    select = sparse.identity(number.size, format="csr")
    blur = 0
    for place in np.ndindex(psf.shape):
        starts = pad + np.array(psf.shape) // 2 - place
        window = tuple(slice(s, s + n) for s, n in zip(starts, image.shape, strict=True))
        blur += psf[place] * select[number[window].ravel()]
    normal = blur.T @ blur
    for axis in range(image.ndim):
        step = (
            select[np.delete(number, 0, axis).ravel()] - select[np.delete(number, -1, axis).ravel()]
        )
        normal += weight * step.T @ step
    scene = spsolve(normal.tocsc(), blur.T @ image.ravel()).reshape(shape)
    return scene[(slice(pad, -pad),) * image.ndim]


@pytest.mark.parametrize("strength", [30.0, 2000.0])
def test_gaussian_prior_matches_a_direct_solution(strength, device):
    psf = lopsided((5, 4))
    image = signal.convolve(photograph()[2][40:81, 60:95], psf, "valid")
    expected = direct_solution(image, psf, 2 / strength)
    got = nd.deconvolve(image, psf, lambdas=[strength], alpha=2, device=device)[0]
    assert psnr(got, expected) > 55
    np.testing.assert_allclose(
        nd.wiener(image, psf, balance=2 / strength, device=device), got, atol=1e-4
    )


def test_gaussian_prior_in_3d(device):
    psf = lopsided((3, 2, 3))
    image = signal.convolve(np.random.default_rng(0).random((8, 9, 11)), psf, "valid")
    got = nd.deconvolve(image, psf, lambdas=[100], alpha=2, device=device)[0]
    assert psnr(got, direct_solution(image, psf, 2 / 100, pad=4)) > 48


@pytest.mark.parametrize("weight", [5.0, 300.0])
def test_shrinkage_matches_a_search(weight):
    values, candidates = np.linspace(-1, 1, 200), np.linspace(-1, 1, 8001)[:, None]
    costs = weight / 2 * (candidates - values) ** 2 + np.abs(candidates) ** (2 / 3)
    expected = candidates[costs.argmin(0), 0]
    assert (
        np.abs(shrink(torch.tensor(values), weight).numpy() - expected) <= 0.05 * np.abs(values)
    ).all()


def test_sparse_prior_beats_the_gaussian_one_and_keeps_the_border(device):
    blurred, kernel, truth = photograph()
    sparse_best, gaussian_best = (
        max(
            nd.deconvolve(blurred, kernel, alpha=alpha, device=device), key=lambda x: psnr(x, truth)
        )
        for alpha in (2 / 3, 2)
    )
    assert psnr(sparse_best, truth) > psnr(gaussian_best, truth) > psnr(blurred, truth) + 5
    rim = np.pad(np.zeros((188, 188), bool), 6, constant_values=True)
    assert psnr(sparse_best[rim], truth[rim]) > psnr(blurred[rim], truth[rim]) + 2


def test_an_estimate_does_not_depend_on_the_others():
    blurred, kernel, _ = photograph(64)
    together = nd.deconvolve(blurred, kernel, lambdas=[2e4, 50, 2e3])
    np.testing.assert_array_equal(together[2], nd.deconvolve(blurred, kernel, lambdas=[2e3])[0])


def test_textbook_richardson_lucy_matches_scikit_image(device):
    psf, scene = lopsided((5, 7)), np.pad(photograph()[2][:30, :40], 20)
    image = signal.convolve(scene, psf, "same", "direct")
    expected = restoration.richardson_lucy(image, psf, 12, clip=False)
    got = nd.richardson_lucy(image, psf, num_iter=12, accelerated=False, device=device)
    np.testing.assert_allclose(got[4:-4, 4:-4], expected[4:-4, 4:-4], atol=1e-4)


@pytest.mark.parametrize("peak", [50, 1000])
def test_richardson_lucy_stops_near_its_best(peak, device):
    psf = nd.optical_psf(spacing=(0.06, 0.06), **OPTICS, shape=(41, 41))
    image, truth = photons(
        specimen(np.random.default_rng(1), (200, 200), "membranes"), psf, peak, 20
    )
    scores = [
        psnr(nd.richardson_lucy(image, psf, num_iter=n, device=device), truth)
        for n in (2, 4, 7, 11, 16, 30)
    ]
    assert psnr(nd.richardson_lucy(image, psf, device=device), truth) > max(scores) - 0.5


def test_automatic_wiener_balance_is_near_its_best():
    blurred, kernel, truth = photograph(noise=0.02)
    best = max(psnr(nd.wiener(blurred, kernel, balance=b), truth) for b in np.logspace(-3, 0, 7))
    assert psnr(nd.wiener(blurred, kernel), truth) > best - 0.5


def test_acceleration_stays_stable_on_bright_objects_beside_dark_parts():
    psf = nd.optical_psf(spacing=(0.25, 0.1, 0.1), **OPTICS, shape=(33, 65, 65))
    scene = specimen(np.random.default_rng(5), (56, 112, 112), "nuclei", 2.5)
    image, truth = (x[:, :56, 16:72] for x in photons(scene, psf, 1000, 12))
    assert nd.richardson_lucy(image, psf, num_iter=48).mean() < 1.2 * truth.mean()


def test_a_weakly_damped_wiener_filter_converges_on_a_volume(device):
    psf = nd.optical_psf(spacing=(0.25, 0.1, 0.1), **OPTICS, shape=(25, 41, 41))
    rng = np.random.default_rng(0)
    image, truth = photons(specimen(rng, (36, 64, 64), "filaments"), psf, 1000, 8)
    result, nudged = (
        nd.wiener(x, psf, balance=1e-4, device=device)
        for x in (image, image * rng.normal(1, 1e-7, image.shape))
    )
    # Conjugate gradients that stop early turn rounding into large errors.
    assert np.std(result - nudged) < 0.03 * np.std(result - truth)
