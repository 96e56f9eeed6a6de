"""Colour photographs with 1% noise and large, inexact kernels of a kind that was not trained on.

python benchmarks/photographs.py BSDS_TEST_FOLDER
"""

import argparse
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from scipy import interpolate, ndimage, signal
from scoring import Array, aligned, heading, psnr, row

import napari_deblur as nd

SIZES = (31, 45, 61, 75)
LAMBDAS = (600, 1500, 4000, 10_000)


def spline_kernel(rng: np.random.Generator, size: int) -> Array:
    """A path through six random points. Training draws its shake from a smoothed velocity."""
    path = interpolate.CubicSpline(np.arange(6), rng.random((6, 2)))(np.linspace(0, 5, 4000))
    path -= path.mean(0)
    path *= (size / 2 - 2) / np.abs(path).max()
    drawn = np.histogramdd(path, size, [(-size / 2, size / 2)] * 2)[0]
    return np.asarray(ndimage.gaussian_filter(drawn, 0.5) / drawn.sum())


def inexact(kernel: Array, rng: np.random.Generator) -> Array:
    """Uneven by a quarter along the path, and then spoilt by Eq. 5 and 6 at this kernel's scale."""
    field = ndimage.gaussian_filter(rng.normal(size=kernel.shape), len(kernel) / 12)
    uneven = kernel * np.exp(0.25 * field / field.std())
    return nd.noisy_kernel(uneven, variance=0.6 * len(kernel) / 19, seed=rng)


def capture(scene: Array, kernel: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The blurred frame, and the part of the scene that it shows."""
    half = len(kernel) // 2
    light = signal.fftconvolve(scene, kernel[..., None], "valid", axes=(0, 1))
    return (light + rng.normal(0, 0.01, light.shape)).clip(0, 1), scene[half:-half, half:-half]


def at_night(scene: Array, rng: np.random.Generator) -> Array:
    """A dim scene with a dozen lamps that are far past the camera's range."""
    lamps = np.zeros(scene.shape[:2])
    lamps[tuple(rng.integers(lamps.shape, size=(12, 2)).T)] = rng.uniform(100, 1200, 12)
    return np.asarray(0.35 * scene + ndimage.gaussian_filter(lamps, 1.5)[..., None])


def main(folder: Path, count: int) -> None:
    files = sorted(folder.glob("*.jpg"))
    heading("kernel, px", "blurred", "best single λ", "`restore`", "`deblur`", "no kernel")
    for size, night in (*((size, False) for size in SIZES), (SIZES[0], True)):
        scores = []
        for number in range(count):
            rng = np.random.default_rng([size, number])
            scene = iio.imread(files[rng.integers(len(files))]) / 255
            kernel = spline_kernel(rng, size)
            blurred, truth = capture(at_night(scene, rng) if night else scene, kernel, rng)
            given = inexact(kernel, rng)
            results = [
                blurred,
                *nd.deconvolve(blurred, given, lambdas=LAMBDAS),
                nd.restore(blurred, given),
                nd.deblur(blurred, given).image,
                nd.deblur(blurred).image,
            ]
            first, *ladder, a, b, c = (psnr(*aligned(x, truth.clip(0, 1))) for x in results)
            scores.append([first, max(ladder), a, b, c])
        row(f"{size}{', night' * night}", *np.mean(scores, 0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=5, help="photographs for each size")
    main(**vars(parser.parse_args()))
