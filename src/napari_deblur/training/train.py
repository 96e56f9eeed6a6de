"""Training or fine-tuning a model on folders of sharp images."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from napari_deblur.api.devices import choose_device
from napari_deblur.api.layout import as_image
from napari_deblur.io.read import find_images, read_image
from napari_deblur.network.model import SHIPPED, Design, Model, load_model
from napari_deblur.psf.core import PSF, as_psf
from napari_deblur.solvers.map_estimate import SPARSE, noise_lambdas
from napari_deblur.training.example import Source
from napari_deblur.training.fluorescence import Microscope
from napari_deblur.training.loop import Status, fit
from napari_deblur.training.photographs import ERROR_MIXES, Camera, Plane

PRESETS = {
    "photograph": Design(),
    "fluorescence-2d": Design(widths=(48, 64, 96), strengths=(2, 6, 16), solver="richardson_lucy"),
    "fluorescence-3d": Design(
        widths=(32, 48, 64), strengths=(5, 11, 22), solver="richardson_lucy", ndim=3
    ),
    "paper": Design("paper", (64, 128, 512)),
}
MOST_PIXELS = 5e8
SMALLEST_IMAGE = 32
FINE_TUNING_RATE = 0.3
LUMA = np.array([0.299, 0.587, 0.114], np.float32)

Place = str | PathLike[str]


def train(
    images: Place | Sequence[Place],
    output: Place,
    *,
    psf: PSF | ArrayLike | None = None,
    model: Place = "photograph",
    scratch: bool = False,
    minutes: float = 10.0,
    inputs: int | None = None,
    alpha: float | None = None,
    errors: str = "both",
    simulated: float = 0.3,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    progress: Callable[[Status], object] | None = None,
) -> Status:
    """Train a model on sharp images, and write it as a file that `model=` takes.

    The images are blurred, and their PSFs spoilt, by simulation. Every tenth image is kept for
    validation. After a kill, the same call goes on from its last checkpoint.

    Parameters
    ----------
    images
        Files, folders or globs.
    output
        The .safetensors file to write.
    psf
        The blur to train for; by default, random ones.
    model
        What to start from: "photograph", "fluorescence-2d", "fluorescence-3d", a model file,
        or "paper" for the network of Vasu et al. 2018, which has no weights.
    scratch
        Start from random weights, taking only the design of `model`.
    minutes
        The time budget.
    inputs, alpha
        How many λ estimates the network takes (1 to 5), and their prior (2/3 or 2). Giving
        either implies `scratch`.
    errors
        Kernel errors to train on: "synthetic" (Eq. 5 and 6), "real" (estimated) or "both".
    simulated
        For fluorescence, the share of scenes that are simulated specimens.
    progress
        Called with a `Status` after each step; it may raise to cancel.
    """
    path = Path(output)
    if path.suffix != ".safetensors" or (path.exists() and not overwrite):
        raise ValueError(
            f"Cannot write {path}. Give a new name ending in .safetensors, or overwrite."
        )
    if not (0 < minutes < math.inf and 0 <= simulated <= 1 and errors in ERROR_MIXES):
        raise ValueError(
            f"minutes is {minutes}, simulated {simulated} and errors {errors!r}. Give a positive "
            f"time, a share from 0 to 1, and one of {', '.join(ERROR_MIXES)}."
        )
    chosen = choose_device(device)
    start, pretrained = _starting_model(str(model), scratch, inputs, alpha, seed)
    kernel = None if psf is None else as_psf(psf).data.astype(np.float64)
    if kernel is not None and kernel.ndim != start.design.ndim:
        raise ValueError(
            f"The PSF is {kernel.ndim}D, but the model is {start.design.ndim}D. "
            f"Start from the model 'fluorescence-{kernel.ndim}d'."
        )
    files = find_images([images] if isinstance(images, str | PathLike) else images)
    scenes = sharp_scenes(files, start.design.ndim)
    held = scenes[::10]
    kept = [scene for number, scene in enumerate(scenes) if number % 10] or scenes

    def source(groups: Sequence[Sequence[Plane]]) -> Source:
        planes = [plane for group in groups for plane in group]
        if start.design.solver == "map":
            return Camera(planes, start, kernel, errors)
        return Microscope(planes, start, kernel, 1 - simulated)

    rng, checker = np.random.default_rng(seed + 1), source(held)
    count = int(np.clip(4 * minutes, 2, 40)) // (1 if start.design == PRESETS["photograph"] else 2)
    validation = [checker.example(rng) for _ in range(count)]
    return fit(
        source(kept),
        validation,
        path,
        seconds=60 * minutes,
        device=chosen,
        seed=seed,
        rate=FINE_TUNING_RATE if pretrained else 1.0,
        report=progress or (lambda _: None),
    )


def _starting_model(
    name: str, scratch: bool, inputs: int | None, alpha: float | None, seed: int
) -> tuple[Model, bool]:
    """The model, and whether it has been trained."""
    changed = inputs is not None or alpha is not None
    if not (scratch or changed) and (name in SHIPPED or name not in PRESETS):
        return copy.deepcopy(load_model(name)), True
    design = PRESETS[name] if name in PRESETS else load_model(name).design
    if changed:
        count, prior = 3 if inputs is None else inputs, SPARSE if alpha is None else alpha
        if (
            design.solver != "map"
            or count not in range(1, 6)
            or not (prior == 2 or abs(prior - SPARSE) < 0.01)
        ):
            raise ValueError(
                "inputs (1 to 5) and alpha (2/3 or 2) are for the models that take λ estimates."
            )
        prior = 2.0 if prior == 2 else SPARSE
        middle = noise_lambdas(1.0, prior)[1]
        # Further inputs lie on both sides of the best single one.
        strengths = tuple(middle * 10.0 ** (n - (count - 1) // 2) for n in range(count))
        design = replace(design, alpha=prior, strengths=strengths)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return Model(design), False


def sharp_scenes(files: Sequence[Path], ndim: int) -> list[list[Plane]]:
    """Each file's grey planes or volumes, scaled to about 0..1."""
    scenes, pixels = [], 0
    for file in files:
        image = as_image(read_image(file))
        pixels += math.prod(image.shape)
        if pixels > MOST_PIXELS:
            raise ValueError(
                f"The images hold over {MOST_PIXELS:.0e} pixels. Train on a part of them."
            )
        data, axes = np.asarray(image, dtype=np.float32), image.axes
        if "S" in axes:
            data = np.moveaxis(data, axes.index("S"), -1)[..., :3] @ LUMA
        axes = axes.replace("S", "")
        depth = axes.find("Z") if "Z" in axes else axes.rfind("Q")
        if ndim == 3 and depth < 0:
            raise ValueError(f"{file.name} is {axes}, but a 3D model trains on Z stacks.")
        spatial = [depth, axes.index("Y"), axes.index("X")][-ndim:]
        data = np.moveaxis(data, spatial, range(-ndim, 0))
        if min(data.shape[-2:]) < SMALLEST_IMAGE:
            raise ValueError(f"{file.name} is {image.shape}, under {SMALLEST_IMAGE} px a side.")
        planes = []
        for plane in data.reshape(-1, *data.shape[-ndim:]):
            low, high = np.quantile(plane, [0.001, 0.9995]).tolist()
            if high > low:
                planes.append((plane - low) / (high - low) * 0.95)
        scenes += [planes] * bool(planes)
    if not scenes:
        raise ValueError("The images are all blank. Train on sharp images with detail in them.")
    return scenes
