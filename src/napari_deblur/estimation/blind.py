"""A 2D kernel from the image alone, from coarse to fine (Vasu et al. 2018, section 9.2)."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from napari_deblur.estimation.evidence import Capture, Evidence, canvas_size, on_canvas
from napari_deblur.estimation.l0 import l0_fit, pruned
from napari_deblur.estimation.refinement import Watcher, centroid, recentred, refined, trimmed
from napari_deblur.estimation.windows import focused
from napari_deblur.network.model import Model

LARGEST = 101
STEP = math.sqrt(2)
L0_ROUNDS, LEVEL_ROUNDS, SPARSITY, SMALLEST = 3, 3, 2e-3, 56
# A kernel whose RMS radius is under this, in pixels, is the softness that any lens leaves.
SHARP = 1.1


def blind_kernel(
    capture: Capture, model: Model | None, watch: Watcher, largest: int | None = None
) -> Tensor:
    """The kernel, centred on its centroid; a single point if the image is sharp.

    At each level the blur is a few pixels wider than what the level below found, so the
    support grows with it and its size need not be known.
    """
    shortest = min(capture.image.shape[1:])
    largest = largest or min(LARGEST, shortest // 3)
    levels = max(
        min(round(math.log(largest / 6, STEP)), int(math.log(shortest / SMALLEST, STEP))), 0
    )
    point = capture.image.new_ones((1, 1))
    kernel = point
    for level in range(levels, -1, -1):
        if level < levels:
            kernel = enlarged(kernel, STEP)
        limit = max(2 * int(largest / STEP**level / 2) + 3, 9)
        view, _ = focused(_reduced(capture, STEP**level), canvas_size(kernel))
        done = 0.6 * (levels - level) / (levels + 1)
        for _ in range(L0_ROUNDS * (2 if level == levels else 1)):
            kernel = on_canvas(kernel, min(canvas_size(kernel) - 3, limit))
            kernel = kernel / kernel.sum()
            start = Evidence(view, kernel, model).restored if model else None
            watch(done, None)
            fit = l0_fit(view.image, kernel, SPARSITY, start)
            kernel = recentred(pruned(fit.solve(ridge=0.03, steps=25), 0.06), point, 0.7)
        if model and level:
            kernel = refined(
                view, kernel, model, lambda *_: None, rounds=LEVEL_ROUNDS, trusted=False
            )
    kernel = recentred(kernel, point)
    if model:
        kernel = refined(
            view, kernel, model, lambda share, seen: watch(0.6 + 0.4 * share, seen), trusted=False
        )
    return point if spread(kernel) < SHARP else trimmed(kernel)


def spread(kernel: Tensor) -> float:
    """The RMS distance of the kernel's main weights from their centroid."""
    kernel = pruned(kernel, 0.05)
    rows, columns = (torch.arange(n, device=kernel.device) - n // 2 for n in kernel.shape)
    moment = (kernel * (rows[:, None] ** 2 + columns**2)).sum() - centroid(kernel).square().sum()
    return math.sqrt(max(float(moment), 0))


def enlarged(kernel: Tensor, factor: float) -> Tensor:
    side = 2 * (max(kernel.shape) // 2) + 3
    half = math.ceil(side // 2 * factor)
    along = torch.arange(-half, half + 1, device=kernel.device) / factor / (side // 2)
    places = torch.stack(torch.meshgrid(along, along, indexing="xy"), dim=-1)
    canvas = on_canvas(kernel, side)[None, None]
    larger = functional.grid_sample(canvas, places[None].to(canvas), align_corners=True)
    return pruned(larger[0, 0], 0.03)


def _reduced(capture: Capture, factor: float) -> Capture:
    if factor == 1:
        return capture
    size = [round(n / factor) for n in capture.image.shape[1:]]
    image = functional.interpolate(capture.image[:, None], size, mode="bicubic", antialias=True)
    clipped = capture.clipped
    if clipped is not None:
        clipped = (
            functional.interpolate(clipped[:, None].float(), size, mode="bilinear")[:, 0] > 0.3
        )
    return Capture(image[:, 0], max(capture.noise / factor, 0.007), clipped)
