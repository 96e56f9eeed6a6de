import numpy as np
import pytest
import torch
from scenes import OPTICS, lopsided, photograph
from scipy import ndimage, signal, special

import napari_deblur as nd
from napari_deblur.psf.beads import full_widths
from napari_deblur.psf.diffraction import intensity
from napari_deblur.psf.resampling import resampled


def widths(psf):
    return full_widths(psf.data, [n // 2 for n in psf.shape]) * psf.spacing


def test_models():
    assert nd.disk_psf(6).data.max() == pytest.approx(1 / (36 * np.pi), rel=0.005)
    assert nd.gaussian_psf(2).data.max() == pytest.approx(1 / (8 * np.pi), rel=0.001)
    streak = nd.motion_psf(20, 30).data
    places = np.indices(streak.shape).reshape(2, -1)
    spreads, axes = np.linalg.eigh(np.cov(places, aweights=streak.ravel(), ddof=0))
    assert np.sqrt(12 * spreads[1]) == pytest.approx(20, abs=0.2)
    assert np.degrees(np.arctan(-axes[0, 1] / axes[1, 1])) == pytest.approx(30, abs=0.5)


@pytest.mark.parametrize("make", [nd.gaussian_psf, nd.disk_psf, nd.motion_psf])
@pytest.mark.parametrize("size", [0, -1, np.nan, 1e9])
def test_models_refuse_bad_sizes(make, size):
    with pytest.raises(ValueError, match=r"positive|limit"):
        make(size)


@pytest.mark.parametrize("noise", [0, 3])
@pytest.mark.parametrize("sigma", [(2, 2), (2.5, 1.5, 1.5)])
def test_pedestal_is_taken_off(sigma, noise):
    clean = np.pad(nd.gaussian_psf(sigma).data, 6)
    psf = nd.as_psf(
        100 + 3000 * clean / clean.max() + np.random.default_rng(0).normal(0, noise, clean.shape)
    )
    assert np.abs(psf.data - clean).sum() < 0.05
    assert "background" in psf.notes[0]


@pytest.mark.parametrize(
    "kernel",
    [
        np.ones((9, 9)),
        np.eye(9),
        np.eye(9)[::-1],
        [[1, 2, 1], [2, 3, 2], [1, 2, 1]],
        lopsided((8, 11)),
        nd.disk_psf(7).data,
        nd.gaussian_psf(5).data[14:-14, 14:-14],
        np.exp(-np.arange(9) / 3)[None],
        nd.optical_psf(spacing=(0.3, 0.1, 0.1), **OPTICS, shape=(15, 31, 31)).data,
        nd.optical_psf(spacing=(0.1, 0.1), **OPTICS).data,
    ],
)
def test_sound_kernels_are_left_alone(kernel):
    psf = nd.as_psf(kernel)
    assert psf.notes == ()
    np.testing.assert_allclose(psf, kernel / np.sum(kernel), rtol=1e-5)


@pytest.mark.parametrize(
    "kernel", [nd.gaussian_psf((1, 2, 2)).data, np.pad(photograph()[1], (3, 4))]
)
def test_a_centre_in_the_corner_is_moved(kernel):
    psf = nd.as_psf(np.fft.ifftshift(kernel))
    np.testing.assert_allclose(psf, kernel, atol=1e-7)
    assert "corner" in psf.notes[0]


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (np.zeros((0, 3)), "empty"),
        (np.zeros((3, 3)), "all zero"),
        (np.full((3, 3), np.nan), "NaN"),
        (np.fft.fft2(np.eye(5)), "OTF"),
        (np.fft.rfft2(np.fft.ifftshift(np.pad(np.ones((3, 3)), 5))).real, "OTF"),
        ([[0, -1, 0], [-1, 4, -1], [0, -1, 0]], "negative"),
        (1 - np.pad(np.eye(5), 3), "Invert"),
        (np.ones((2, 3, 3, 3)), "4 axes"),
        (np.broadcast_to(1.0, (5000, 5000)), "limit"),
    ],
)
def test_bad_kernels_name_their_fault(kernel, cause):
    with pytest.raises(ValueError, match=cause):
        nd.as_psf(kernel)


@pytest.mark.parametrize("step", [0.05, 0.17])
def test_resampling_keeps_the_physical_width(step):
    psf = resampled(nd.as_psf(nd.gaussian_psf(4), spacing=(0.1, 0.1)), (step, step))
    np.testing.assert_allclose(widths(psf), 2.355 * 0.4, rtol=0.02)


def test_low_na_gives_the_airy_pattern_and_its_axial_sinc():
    psf = nd.optical_psf(
        spacing=(3.0, 0.3, 0.3), na=0.2, wavelength=0.5, immersion_index=1.0, shape=(21, 41, 41)
    ).data
    v = 2 * np.pi * 0.2 / 0.5 * 0.3 * np.arange(1, 21)
    np.testing.assert_allclose(
        psf[10, 20, 21:] / psf.max(), (2 * special.j1(v) / v) ** 2, atol=0.01
    )
    np.testing.assert_allclose(
        psf[10:, 20, 20] / psf.max(),
        np.sinc(3 * np.arange(11) * (1 - 0.96**0.5) / 0.5) ** 2,
        atol=0.01,
    )


@pytest.mark.parametrize("z", [0, 2])
def test_high_na_matches_the_richards_wolf_integrals(z):
    psf = nd.optical_psf(
        spacing=(0.2, 0.05, 0.05), na=1.4, wavelength=0.52, immersion_index=1.515, shape=(5, 41, 41)
    ).data
    angle = np.linspace(0, np.arcsin(1.4 / 1.515), 2000)[:, None]
    cos, sin, k = np.cos(angle), np.sin(angle), 2 * np.pi * 1.515 / 0.52

    def profile(depth):
        common, radial = (
            np.sqrt(cos) * sin * np.exp(1j * k * depth * cos),
            k * sin * 0.05 * np.arange(15),
        )
        terms = [(1, 1 + cos), (2, sin), (1, 1 - cos)]
        return sum(
            w * abs((common * f * special.jv(n, radial)).sum(0)) ** 2
            for n, (w, f) in enumerate(terms)
        )

    np.testing.assert_allclose(
        psf[2 + z, 20, 20:35] / psf.max(), profile(0.2 * z) / profile(0)[0], atol=0.012
    )


def test_coarse_pixels_integrate_the_light():
    fine = nd.optical_psf(spacing=(0.04, 0.04), **OPTICS, shape=(81, 81)).data
    coarse = nd.optical_psf(spacing=(0.36, 0.36), **OPTICS, shape=(9, 9))
    np.testing.assert_allclose(coarse, fine.reshape(9, 9, 9, 9).sum((1, 3)), atol=0.01)
    assert "Nyquist" in coarse.notes[0]


def test_modalities_order_as_in_theory():
    def measured(**options):
        return widths(
            nd.optical_psf(spacing=(0.1, 0.04, 0.04), **OPTICS, shape=(31, 41, 41), **options)
        )

    wide, confocal = measured(), measured(modality="confocal")
    np.testing.assert_allclose(
        measured(modality="confocal", pinhole=0.1, excitation=0.52), wide / 1.39, rtol=0.03
    )
    assert (confocal < wide).all()
    assert (confocal <= 1.001 * measured(modality="spinning_disk")).all()
    assert measured(modality="two_photon", excitation=1.04)[1] == pytest.approx(
        2 * wide[1] / 1.39, rel=0.03
    )
    assert measured(modality="light_sheet", sheet_thickness=0.4)[0] < 0.4
    assert measured(sample_index=1.47, depth=30)[0] > 1.15 * wide[0]


def test_the_strehl_ratio_follows_marechal_and_has_a_gradient():
    optics = nd.optical_psf(spacing=(0.2, 0.2), na=0.3, wavelength=0.5, immersion_index=1).optics
    amount = torch.tensor(0.3, requires_grad=True)
    ideal, aberrated = (
        intensity(optics, (0.2, 0.2), (101, 101), {"spherical": a})[50, 50] for a in (0.0, amount)
    )
    assert (aberrated / ideal).item() == pytest.approx(np.exp(-0.09), abs=0.01)
    [slope] = torch.autograd.grad(aberrated / ideal, amount)
    assert slope.item() == pytest.approx(-0.6 * np.exp(-0.09), rel=0.1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"wavelength": 520}, "nanometres"),
        ({"na": 1.4}, "immersion index"),
        ({"spacing": (100, 100)}, "nanometres"),
        ({"spacing": 0.1}, "spacing"),
        ({"modality": "sted"}, "modality"),
        ({"aberrations": {"wobble": 1}}, "wobble"),
    ],
)
def test_bad_optics(change, cause):
    with pytest.raises(ValueError, match=cause):
        nd.optical_psf(**{"spacing": (0.1, 0.1), **OPTICS, **change})


def test_beads_are_sorted_aligned_and_corrected_for_their_size():
    rng, sigma, spacing = np.random.default_rng(0), np.array([2.5, 2.0, 2.0]), (0.1, 0.05, 0.05)
    good = [(20.3, 30.4, 30.1), (22.5, 30.5, 90.6), (18.1, 90.2, 30.8), (21.0, 90.7, 90.4)]
    beads = [(p, 900) for p in (*good, (20, 150, 30), (20, 150, 40), (20, 2, 140))] + [
        ((20, 150, 100), 9000)
    ]
    places = np.indices((41, 180, 170), sparse=True)
    points = sum(
        h * np.exp(-sum(((a - c) / s) ** 2 for a, c, s in zip(places, p, sigma, strict=True)) / 2)
        for p, h in beads
    )
    z, y, x = np.mgrid[-0.15:0.151:0.01, -0.15:0.151:0.01, -0.15:0.151:0.01]
    inside = z**2 + y**2 + x**2 <= 0.12**2
    edges = [(np.arange(8) - 3.5) * step for step in spacing]
    ball = np.histogramdd(np.c_[z[inside], y[inside], x[inside]], edges)[0]
    image = np.minimum(
        rng.poisson(100 + signal.fftconvolve(points, ball / ball.sum(), "same")), 4095
    )
    psf = nd.psf_from_beads(image, spacing=spacing, bead_diameter=0.24)
    assert psf.notes[0] == "Averaged 4 beads; dropped 2 touching, 1 saturated, 1 cut off, 0 odd."
    np.testing.assert_allclose(widths(psf), 2.355 * sigma * spacing, rtol=0.06)
    np.testing.assert_allclose(
        ndimage.center_of_mass(psf.data), np.array(psf.shape) // 2, atol=0.15
    )
    with pytest.raises(ValueError, match="No beads"):
        nd.psf_from_beads(rng.poisson(100, (20, 50, 50)), spacing=spacing, bead_diameter=0.1)
