"""PSNR and SSIM on the 32 camera-shake captures of Levin et al. 2009, and the ablations.

python benchmarks/levin.py levin.npz [--ablations BSDS_TRAIN_FOLDER]
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scoring import Array, aligned, heading, psnr, row, timed
from skimage.metrics import structural_similarity
from skimage.restoration import denoise_bilateral

import napari_deblur as nd
from napari_deblur.estimation.evidence import on_canvas
from napari_deblur.estimation.kernel_fit import KernelFit
from napari_deblur.estimation.l0 import interior
from napari_deblur.operators.blur import Blur, Grid
from napari_deblur.operators.edge import bridge
from napari_deblur.operators.gradient import gradient
from napari_deblur.operators.registration import kernel_offset

KERNELS = ("fergus", "cho", "levin", "true")
Method = Callable[[Array, Array], Any]
ABLATED: dict[str, dict[str, Any]] = {
    "three inputs, α = 2/3, both kinds of kernel error": {},
    "one input": {"inputs": 1},
    "α = 2": {"alpha": 2},
    "synthetic kernel errors only": {"errors": "synthetic"},
    "real kernel errors only": {"errors": "real"},
}


class Captures:
    def __init__(self, path: Path, every: int) -> None:
        self.data, self.every = dict(np.load(path)), every

    def cases(self, kernels: str) -> Iterator[list[Array]]:
        """The blurred image, the kernel, the sharp image and the true kernel of each capture."""
        names = sorted(key.partition("/")[2] for key in self.data if key.startswith(kernels + "/"))
        for name in names[:: self.every]:
            yield [self.data[f"{group}/{name}"] for group in ("blurred", kernels, "sharp", "true")]

    def scores(self, kernels: str, method: Method) -> Array:
        """For each capture: PSNR, SSIM, seconds, and the error of the given and the used kernel."""
        found = []
        for blurred, kernel, sharp, true in self.cases(kernels):
            result, seconds = timed(lambda: method(blurred, kernel))  # noqa: B023
            pair = aligned(getattr(result, "image", result), sharp)
            similarity = structural_similarity(*pair, data_range=1, gaussian_weights=True)
            errors = [kernel_error(k, true) for k in (kernel, getattr(result, "psf", kernel))]
            found.append([psnr(*pair), similarity, seconds, *errors])
        return np.array(found)


def kernel_error(kernel: Any, true: Array) -> float:
    """The share of the light that is misplaced, once the two are registered."""
    given, truth = (on_canvas(torch.tensor(nd.PSF(np.asarray(k)).data), 63) for k in (kernel, true))
    moved = Grid(given.shape, given).shift(given, -kernel_offset(given, truth))
    return float((moved.clamp(min=0) / moved.clamp(min=0).sum() - truth).abs().sum() / 2)


def cell(scores: Array) -> str:
    return "{:.2f} / {:.3f}".format(*scores.mean(0))


def published_refinement(blurred: Array, kernel: Array) -> Any:
    """Eq. 7 as the paper has it: five rounds on the bilaterally filtered result, with β = 20."""
    given = torch.from_numpy(kernel / kernel.sum()).float()
    for _ in range(5):
        restored = nd.restore(blurred, given.numpy()).clip(0, 1)
        latent = denoise_bilateral(restored, 5, sigma_color=0.1, sigma_spatial=2, mode="edge")
        blur = Blur(given, blurred.shape)
        edges, observed = (
            gradient(bridge(torch.from_numpy(x).float(), blur), blur.axes)
            for x in (latent, blurred)
        )
        left = observed - blur.filter(edges, blur.otf)
        fit = KernelFit(blur, edges * interior(blur, given), left, given)
        given = fit.solve(ridge=20 / fit.energy, steps=100)
    return nd.restore(blurred, given.numpy())


def without_plug_in(blurred: Array, _: Array) -> Any:
    return nd.deblur(blurred, nd.estimate_psf(blurred, model=None))


def main_table(captures: Captures) -> None:
    methods: dict[str, Method] = {
        "`deconvolve`, λ = 2000": lambda b, k: nd.deconvolve(b, k, lambdas=[2e3])[0],
        "`restore`": nd.restore,
        "`deblur`, `model=None`": lambda b, k: nd.deblur(b, k, model=None),
        "`deblur`": nd.deblur,
    }
    heading("PSNR / SSIM", *KERNELS)
    found = {}
    for name, method in methods.items():
        found[name] = [captures.scores(kernels, method) for kernels in KERNELS]
        row(name, *map(cell, found[name]))
    restored, deblurred = found["`restore`"], found["`deblur`"]
    pairs = zip(deblurred, restored, strict=True)
    row("worst capture, `deblur` less `restore`", *((a - b)[:, 0].min() for a, b in pairs))
    row("misplaced light", *("{:.0%} → {:.0%}".format(*s.mean(0)[3:]) for s in deblurred))
    row("longest `deblur`, s", *(scores[:, 2].max() for scores in deblurred))
    blind = captures.scores("true", lambda blurred, _: nd.deblur(blurred))
    print(
        f"\nNo kernel: {cell(blind)}, worst {blind[:, 0].min():.2f} dB, {blind[:, 2].max():.1f} s"
    )


def ablations(captures: Captures, images: Path, minutes: float) -> None:
    heading("ablation", "cho", "true")
    with tempfile.TemporaryDirectory() as folder:
        for name, options in ABLATED.items():
            path = Path(folder, f"{len(name)}.safetensors")
            nd.train(images, path, scratch=True, minutes=minutes, overwrite=True, **options)
            method = lambda b, k, path=path: nd.restore(b, k, model=path)  # noqa: E731
            row(name, *(cell(captures.scores(kernels, method)) for kernels in ("cho", "true")))
    scores = (captures.scores(kernels, published_refinement) for kernels in ("cho", "true"))
    row("Eq. 7 as published, shipped network", *map(cell, scores))
    print(f"\nNo kernel, without the plug-in: {cell(captures.scores('true', without_plug_in))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("levin", type=Path, help="with the keys GROUP/imI_kerJ")
    parser.add_argument("--ablations", type=Path, metavar="FOLDER", help="photographs to train on")
    parser.add_argument("--minutes", type=float, default=3, help="for each ablated network")
    parser.add_argument("--every", type=int, default=1, help="score only every nth capture")
    arguments = parser.parse_args()
    levin = Captures(arguments.levin, arguments.every)
    main_table(levin)
    if arguments.ablations:
        ablations(levin, arguments.ablations, arguments.minutes)
