"""`sharpen`, which is not told the blur, against two filters that are tuned on the truth.

python benchmarks/sharpening.py BSDS_TEST_FOLDER CELL_IMAGE_FOLDER
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
from scipy import ndimage, signal
from scoring import Array, heading, psnr, row
from skimage import color, restoration

import napari_deblur as nd

INNER = np.s_[16:-16, 16:-16]


def planes(folder: Path, count: int) -> list[Array]:
    files = sorted(file for file in folder.iterdir() if file.suffix in (".jpg", ".tif"))
    images = (np.asarray(nd.read_image(file)) for file in files[:: max(len(files) // count, 1)])
    return [color.rgb2gray(x) if x.ndim == 3 else (x - x.min()) / np.ptp(x) for x in images]


def best_unsharp(blurred: Array, truth: Array) -> float:
    """For each radius, the best amount is a least-squares fit."""
    scores, missing = [], (truth - blurred)[INNER]
    for radius in np.geomspace(0.6, 6, 10):
        detail = (blurred - ndimage.gaussian_filter(blurred, radius))[INNER]
        scores.append(psnr(detail * np.vdot(detail, missing) / np.vdot(detail, detail), missing))
    return max(scores)


def best_wiener(blurred: Array, kernel: Array, truth: Array) -> float:
    padded = np.pad(blurred, 32, "symmetric")
    results = (restoration.wiener(padded, kernel, n, clip=False) for n in np.geomspace(1e-4, 1, 13))
    return max(psnr(result[32:-32, 32:-32][INNER], truth[INNER]) for result in results)


def gains(truth: Array, kernel: Array, rng: np.random.Generator) -> Array:
    blurred = signal.fftconvolve(np.pad(truth, len(kernel) // 2, "symmetric"), kernel, "valid")
    blurred += rng.normal(0, 0.005, blurred.shape)
    images = blurred, nd.sharpen(blurred), nd.sharpen(blurred, evolve=False)
    before, *ours = (psnr(image[INNER], truth[INNER]) for image in images)
    others = best_unsharp(blurred, truth), best_wiener(blurred, kernel, truth)
    return np.array([*ours, *others]) - before


def edge(noise: float) -> tuple[float, float, float]:
    """A blurred step's width from 10% to 90%, before and after, and its overshoot."""
    step = ndimage.gaussian_filter(np.tile(np.arange(128) >= 64, (128, 1)) * 0.6 + 0.2, 2)
    noisy = step + np.random.default_rng(0).normal(0, noise, step.shape)
    before, after = ((x.mean(0) - 0.2) / 0.6 for x in (step, nd.sharpen(noisy)))
    widths = [
        float(np.ptp(np.interp([0.1, 0.9], np.maximum.accumulate(x[56:72]), np.arange(16))))
        for x in (before, after)
    ]
    return widths[0], widths[1], max(after.max() - 1, -after.min())


def main(photographs: Path, cells: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    heading("gain, dB", "`sharpen`", "without evolution", "unsharp mask", "Wiener, true kernel")
    sets = {"photographs": planes(photographs, count), "cells": planes(cells, count)}
    for (name, images), disk, width in product(sets.items(), (False, True), (1, 1.5, 2.5)):
        kernel = np.asarray(nd.disk_psf(2 * width) if disk else nd.gaussian_psf(width), float)
        blur = f"disk of radius {2 * width:g}" if disk else f"σ = {width}"
        row(f"{name}, {blur}", *np.mean([gains(image, kernel, rng) for image in images], 0))
    changes = [np.std(nd.sharpen(x) - x) / np.ptp(x) for x in planes(photographs, 200)]
    print(f"\nSharp photographs change by {np.mean(changes):.2%} RMS of their range on average.")
    heading("step edge, σ = 2", "width before, px", "after", "overshoot")
    for noise in (0, 0.005):
        before, after, overshoot = edge(noise)
        row(f"{noise:.1%} noise", before, after, f"{overshoot:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("cells", type=Path)
    parser.add_argument("--count", type=int, default=20, help="images from each folder")
    main(**vars(parser.parse_args()))
