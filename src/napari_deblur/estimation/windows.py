"""The parts of an image that say most about its PSF."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from napari_deblur.estimation.evidence import Capture

# About as many pixels as a round of refinement works on.
PIXELS = 150_000


def informative(
    images: Tensor, size: Sequence[int], count: int, clipped: Tensor | None = None
) -> list[tuple[int, tuple[slice, ...]]]:
    """The `count` separate windows of grey `images` (count, *space) with the clearest edges.

    Each is given by its image's number and its slices. Edges must run in both directions.
    """
    cell = 16
    planes = functional.avg_pool2d(
        images.reshape(len(images), -1, *images.shape[-2:]), 4, ceil_mode=True
    )
    slopes = [planes.diff(dim=a, append=planes.narrow(a, -1, 1)).square() for a in (-2, -1)]
    energy = functional.avg_pool2d(torch.stack(slopes).mean(2), cell // 4, ceil_mode=True).sqrt()
    if clipped is not None:
        spoilt = clipped.reshape(len(images), -1, *images.shape[-2:]).any(1).float()
        energy *= 1 - functional.max_pool2d(spoilt, cell, ceil_mode=True)
    size = [min(a, b) for a, b in zip(size, images.shape[1:], strict=True)]
    cells = [min(math.ceil(a / cell), b) for a, b in zip(size[-2:], energy.shape[-2:], strict=True)]
    scores = functional.avg_pool2d(energy, (cells[0], cells[1]), 1).amin(0).cpu()
    chosen: list[tuple[int, tuple[slice, ...]]] = []
    while len(chosen) < count and float(scores.max()) >= 0:
        number, *corner = (int(n) for n in torch.unravel_index(scores.argmax(), scores.shape))
        rows, columns = (
            slice(max(c - n + 1, 0), c + n) for c, n in zip(corner, cells, strict=True)
        )
        scores[number, rows, columns] = -1
        starts = [
            min(c * cell, n - s)
            for c, n, s in zip(corner, images.shape[-2:], size[-2:], strict=True)
        ]
        if images.ndim == 4:
            depths = torch.stack(slopes).sum(0)[number].sum((1, 2)).unfold(0, size[0], 1).sum(1)
            starts.insert(0, int(depths.argmax()))
        chosen.append((number, tuple(slice(a, a + s) for a, s in zip(starts, size, strict=True))))
    return chosen


def focused(capture: Capture, kernel_side: int) -> tuple[Capture, tuple[int, tuple[slice, ...]]]:
    """The capture's best windows for a kernel of this size, and where the first one lies."""
    shape = capture.image.shape[1:]
    side = max(256, 5 * kernel_side)
    size = list(shape) if math.prod(shape) <= max(1.3 * PIXELS, side**2) else [side, side]
    count = max(round(PIXELS / math.prod(min(a, b) for a, b in zip(size, shape, strict=True))), 1)
    places = informative(capture.image, size, count, capture.clipped)
    image, clipped = (
        None if whole is None else torch.stack([whole[n][window] for n, window in places])
        for whole in (capture.image, capture.clipped)
    )
    assert image is not None
    return Capture(image, capture.noise, clipped), places[0]
