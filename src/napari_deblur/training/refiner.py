"""Training the kernel refiner on the kernels that it reaches itself, round after round."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from napari_deblur.estimation.evidence import (
    Capture,
    Evidence,
    canvas_size,
    expected_error,
    on_canvas,
)
from napari_deblur.network.model import has_bfloat16
from napari_deblur.network.refiner import Refiner
from napari_deblur.operators.blur import Grid
from napari_deblur.operators.levels import measure_levels
from napari_deblur.operators.registration import kernel_offset
from napari_deblur.training.kernel_errors import distorted
from napari_deblur.training.kernels import normalised, round_kernel
from napari_deblur.training.learner import Learner
from napari_deblur.training.photographs import Camera

BATCH, POOL = 12, 40_000
ROUNDS_PER_STEP = 1


class Lesson(NamedTuple):
    maps: Tensor  # The refiner's inputs, and last the true kernel, registered to the present one.
    figures: Tensor
    smoothness: float  # The Wiener weight that suits the capture.


def fit_refiner(
    net: Refiner,
    camera: Camera,
    *,
    seconds: float,
    seed: int,
    report: Callable[[int, float, float], object],
) -> None:
    """Train in place; `report` gets the step, the seconds spent and the batch's gain in dB."""
    rng = np.random.default_rng(seed)
    learner = Learner(net.to(memory_format=torch.channels_last), 1e-3)
    lessons = _lessons(net, camera, rng)
    pools: dict[int, list[Lesson]] = defaultdict(list)
    start = time.monotonic()
    while (spent := time.monotonic() - start) < seconds:
        for _ in range(ROUNDS_PER_STEP + (learner.steps < 600)):
            lesson = next(lessons)
            pools[lesson.maps.shape[-1]].append(lesson)
        sizes = np.array([len(pool) for pool in pools.values()])
        pool = list(pools.values())[rng.choice(len(pools), p=sizes / sizes.sum())]
        del pool[:-POOL]
        count = min(BATCH, BATCH * 40**2 // pool[0].maps.shape[-1] ** 2)
        chosen = [pool[int(len(pool) * rng.random() ** 0.7)] for _ in range(count)]
        maps = torch.stack([_turned(lesson.maps, rng) for lesson in chosen]).float()
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16("cpu")):
            raw = net(maps[:, :-1], torch.stack([lesson.figures for lesson in chosen]))
        smoothness = torch.tensor([lesson.smoothness for lesson in chosen])[:, None, None]
        before, after = (
            expected_error(k, maps[:, -1], smoothness) for k in (maps[:, 0], raw.relu())
        )
        gain = 10 * (before / after).log10()
        # A weight that is cut off at zero has no gradient to bring it back.
        lost = ((-raw).relu() * maps[:, -1].relu()).sum((1, 2)).mean()
        learner.step(-gain.mean() + 0.05 * lost, spent / seconds)
        report(learner.steps, spent, float(gain.detach().mean()))


def _lessons(net: Refiner, camera: Camera, rng: np.random.Generator) -> Iterator[Lesson]:
    while True:
        kind, truth = camera.kernel(rng)
        coarse = rng.random() < 0.1
        if coarse:  # The first level of blind estimation: a small blur, and a guess of none.
            truth = ndimage.zoom(np.pad(truth, 4), min(rng.uniform(5, 14) / len(truth), 1), order=1)
            truth = normalised(truth + 1e-9)
        size = int(np.clip(len(truth) * rng.uniform(4, 8), 128 if coarse else 176, 256)) // 8 * 8
        _, _, blurred, clipped = camera.exposure(truth, size, rng)
        levels = measure_levels(blurred)
        image = (blurred - levels.offset) / levels.span
        if coarse:
            given = round_kernel("gaussian", (0.7, 0.7), 0)
        elif kind == "shake" and rng.random() < 0.15:  # Enlarged from the level below.
            given = ndimage.gaussian_filter(distorted(truth, rng, 1.5), rng.uniform(0.6, 1.2))
        else:
            given = camera.inexact(kind, truth, image, rng)
        capture = Capture(
            image[None], levels.relative_noise, clipped[None] if clipped.any() else None
        )
        first = kernel = torch.from_numpy(normalised(given)).float()
        true = torch.from_numpy(truth).float()
        for done in range(rng.choice([2, 4, 7, 12], p=[0.4, 0.3, 0.2, 0.1])):
            side = min(canvas_size(kernel), canvas_size(first) + 16, 88)
            kernel = on_canvas(kernel, side)
            with torch.no_grad():
                evidence = Evidence(capture, kernel / kernel.sum(), camera.model)
                maps, figures = evidence.inputs(on_canvas(first, side), done)
                wide = on_canvas(true, side + 32)
                target = Grid(wide.shape, wide).shift(wide, kernel_offset(evidence.kernel, true))
                target = on_canvas(target, side) * 3 / evidence.kernel.norm()
                kernel = net(maps[None], figures[None])[0]
                kernel = torch.threshold(kernel, max(0.004 * float(kernel.max()), 0), 0.0)
            if not (maps.isfinite().all() and target.sum() > 0 and kernel.sum() > 0):
                break
            yield Lesson(torch.cat([maps, target[None]]).half(), figures, evidence.smoothness)


def _turned(maps: Tensor, rng: np.random.Generator) -> Tensor:
    maps = maps.rot90(int(rng.integers(4)), (1, 2))
    return maps.mT if rng.random() < 0.5 else maps
