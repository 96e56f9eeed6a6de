"""Check a device against the CPU, and time it beside a plain torch Richardson-Lucy on that device.

python benchmarks/gpu.py [--device cuda]

It needs neither napari nor any data, and exits with 1 if a result differs.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from scoring import Array, heading, psnr, row, timed
from simulation import SPACING, acquire, padded_plain, widefield

import napari_deblur as nd
from napari_deblur.training.specimens import specimen

AGREEMENT = 45


def filaments(*shape: int) -> tuple[Array, Array, nd.PSF]:
    psf = widefield(SPACING[-len(shape) :])
    scene = specimen(np.random.default_rng(9300), [n + 16 for n in shape], "filaments")
    return *acquire(scene, psf, 300, [8] * len(shape)), psf


def agrees(device: str) -> bool:
    methods: dict[str, Callable[..., Any]] = {
        "deconvolve": nd.deconvolve,
        "restore": nd.restore,
        "richardson_lucy": partial(nd.richardson_lucy, num_iter=10),
        "wiener": nd.wiener,
        "deblur": lambda *given, device: nd.deblur(*given, device=device).image,
        "sharpen": lambda image, _, device: nd.sharpen(image, device=device),
    }
    heading(f"{device} against cpu, dB", "2D", "3D")
    cases, worst = [filaments(200, 231), filaments(24, 64, 71)], np.inf
    for name, method in methods.items():
        pairs = [[method(x, psf, device=d) for d in (device, "cpu")] for x, _, psf in cases]
        scores = [
            psnr(there + 1e-9 * np.ptp(here), here.astype(float), np.ptp(here))
            for there, here in pairs
        ]
        row(name, *scores)
        worst = min(worst, *scores)
    return bool(worst > AGREEMENT)


def times(device: str, side: int) -> None:
    heading("with transfers", "seconds")
    image, _, psf = filaments(2 * side, 2 * side)
    work = partial(nd.restore, image, psf, model="photograph", device=device)
    row(f"`restore`, {2 * side}²", f"{timed(work, 4)[1]:.3f}")
    image, truth, psf = filaments(64, side, side)
    row(f"`restore`, 64 × {side}²", timed(partial(nd.restore, image, psf, device=device), 2)[1])
    plain, seconds = timed(
        lambda: next(islice(padded_plain(image, psf, device), 99, None)).cpu().numpy(), 2
    )
    row("100 padded plain iterations", seconds)
    for count in range(2, 41, 2):
        result, seconds = timed(
            partial(nd.richardson_lucy, image, psf, num_iter=count, device=device)
        )
        if psnr(result, truth) >= psnr(plain, truth):
            row(f"`richardson_lucy` to their PSNR, {count} iterations", seconds)
            break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--side", type=int, default=1024, help="of the timed stack")
    arguments = parser.parse_args()
    same = agrees(arguments.device)
    times(arguments.device, arguments.side)
    sys.exit(not same)
