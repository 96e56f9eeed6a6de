"""Fluorescence against the best plain Richardson-Lucy, and how well light is measured afterwards.

python benchmarks/microscopy.py MICROSCOPY_FOLDER
"""

import argparse
from collections.abc import Iterable, Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from scipy import ndimage, signal
from scoring import Array, heading, psnr, row
from simulation import OFFSET, SPACING, acquire, padded_plain, widefield

import napari_deblur as nd
from napari_deblur.training.specimens import specimen

PHOTONS = (50, 1000)
MARGINS = {2: (24, 24), 3: (10, 16, 16)}
ABERRATED = {
    "3D, 0.6 rad spherical": {"spherical": 0.6},
    "3D, 0.9 rad spherical, 0.3 coma and astigmatism": {
        "spherical": 0.9,
        "coma_x": 0.3,
        "astigmatism": 0.3,
    },
    "3D, exact PSF": {},
}


def unit(image: Array) -> Array:
    return np.asarray(image - np.quantile(image, 0.001), dtype=np.float32).clip(0)


def volumes(folder: Path) -> Iterator[Array]:
    """Simulated specimens from seeds that training never drew, and a stack that it left out."""
    for seed, kind in enumerate(("filaments", "puncta", "membranes"), 9000):
        yield specimen(np.random.default_rng(seed), (56, 128, 128), kind, SPACING[0] / SPACING[1])
    yield np.pad(
        unit(tifffile.imread(folder / "sharp3d/nuclei.tif")), [(9, 9), (0, 0), (0, 0)], "reflect"
    )


def baseline(image: Array, psf: Any, truth: Array) -> float:
    """The best of up to 300 iterations; it gives up 20 after the best."""
    scores = []
    for scene in islice(padded_plain(image, psf), 300):
        scores.append(psnr(scene.numpy(), truth))
        if len(scores) > np.argmax(scores) + 20:
            break
    return max(scores)


def compare(name: str, scenes: Iterable[Array], true: nd.PSF, given: nd.PSF) -> None:
    gains, errors = [], []
    for scene, photons in product(scenes, PHOTONS):
        image, truth = acquire(scene, true, photons, MARGINS[scene.ndim])
        result = nd.deblur(image, given)
        results = (
            result.image,
            nd.restore(image, result.psf, model=None),
            nd.richardson_lucy(image, given),
        )
        gains.append(np.subtract([psnr(x, truth) for x in results], baseline(image, given, truth)))
        found, actual = (psf.optics.aberrations.get("spherical", 0) for psf in (result.psf, true))
        errors.append(abs(found - actual))
    row(
        name, *(f"{n:+.2f}" for n in np.mean(gains, 0)), f"{np.mean(errors):.2f}, {max(errors):.2f}"
    )


def spots(ndim: int, photons: float, background: float) -> tuple[float, float, float]:
    """Of spots over a 30-fold range: the worst errors in light and place, and false spots."""
    rng = np.random.default_rng(1)
    shape, psf = (44, 160, 160)[-ndim:], widefield(SPACING[-ndim:])
    places = np.array([(22, y, x)[-ndim:] for y, x in product(range(44, 120, 24), repeat=2)])
    scene = np.zeros(shape)
    scene[tuple(places.T)] = rng.permutation(np.geomspace(1, 30, len(places)))
    scene = ndimage.gaussian_filter(scene, 0.8)
    floor = background * signal.fftconvolve(scene, np.asarray(psf), "same").max()
    margins = (6, 16, 16)[-ndim:]
    image, truth = acquire(scene + floor, psf, photons, margins)
    result, level = nd.deblur(image, psf).image, truth.min()
    rest, light, moves = result - level, [], []
    for place in places - margins:
        box, core = (tuple(slice(n - r, n + r + 1) for n in place) for r in (6, 4))
        # As in aperture photometry, the background is that of the box's own rim.
        rim = (result[box].sum() - result[core].sum()) / (13**ndim - 9**ndim)
        light.append((result[core] - rim).sum() / (truth[core] - level).sum())
        moves.append(np.abs(np.subtract(ndimage.center_of_mass(result[core] - rim), 4)).max())
        rest[box] = 0
    dimmest = min(truth[tuple(place)] for place in places - margins) - level
    return np.abs(np.divide(light, np.median(light)) - 1).max(), max(moves), rest.max() / dimmest


def series(ndim: int) -> tuple[float, float]:
    """The worst error in a bleaching curve, and the error in the ratio of two channels."""
    psf, decay = widefield(SPACING[-ndim:]), 0.7 ** np.arange(6)
    scene = specimen(np.random.default_rng(9100), (24, 96, 96)[-ndim:], "filaments")
    scene = np.pad(scene, [(n, n) for n in (14, 40, 40)[-ndim:]])
    frames = [acquire(scene, psf, 1000 * n, (2,) * ndim, seed)[0] for seed, n in enumerate(decay)]
    axes = "ZYX"[-ndim:]
    errors = []
    for stack, letter in ((np.stack(frames), "T"), (np.stack(frames[::5]), "C")):
        after = nd.deblur(stack, psf, axes=letter + axes).image
        kept = np.divide(*((x - OFFSET).reshape(len(x), -1).sum(1) for x in (after, stack)))
        errors.append(float(np.abs(kept / kept[0] - 1).max()))
    return errors[0], errors[1]


def main(folder: Path) -> None:
    heading(
        "dB over the baseline",
        "`deblur`",
        "`model=None`",
        "`richardson_lucy`",
        "spherical error: mean, worst",
    )
    stacks = list(volumes(folder))
    for name, terms in ABERRATED.items():
        compare(name, stacks, widefield(**terms), widefield())
    cells = [
        unit(tifffile.imread(file))[:400, :400]
        for file in sorted(folder.glob("sharp2d/test/*.tif"))
    ]
    compare("2D cells, exact PSF", cells, *[widefield((0.065, 0.065))] * 2)
    heading("spots", "worst light error", "worst shift, px", "brightest false spot / dimmest true")
    for ndim, background in product((2, 3), (0, 0.02)):
        light, shift, false = spots(ndim, 3000, background)
        row(f"{ndim}D{', on a background' * bool(background)}", f"{light:.1%}", shift, false)
    heading("series", "bleaching error", "channel ratio error")
    for ndim in (2, 3):
        row(f"{ndim}D", *(f"{error:.1%}" for error in series(ndim)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds sharp2d/test and sharp3d/nuclei.tif")
    main(**vars(parser.parse_args()))
