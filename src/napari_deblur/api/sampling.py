"""The parts of an image on which everything is settled, once for each channel."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_deblur.api.devices import on_device
from napari_deblur.api.layout import Layout

MOST_PIXELS, MOST_FRAMES = 4.3e6, 16


class Sample(NamedTuple):
    """Windows (count, colours, *space), and where each starts along the spatial axes."""

    windows: Tensor
    origins: list[tuple[int, ...]]


def take_sample(data: Any, layout: Layout, channel: int, device: torch.device) -> Sample:
    """All of a channel if it is small, and else windows spread over its frames and its field."""
    space = layout.space
    window = list(space)
    if math.prod(space) > MOST_PIXELS:
        window = [
            min(n, most)
            for n, most in zip(
                space, (96, 192, 192) if len(space) == 3 else (512, 512), strict=True
            )
        ]
    counts = [math.ceil(n / w) for n, w in zip(space, window, strict=True)]
    grid = [layout.shape[axis] for axis in layout.batch] + counts
    total = math.prod(grid)
    wanted = int(
        np.clip(MOST_PIXELS / math.prod(window), 1 if window == list(space) else 3, MOST_FRAMES)
    )
    # Steps of the golden ratio spread the windows evenly, and never along one column.
    picks = (
        range(total)
        if total <= wanted
        else sorted({int(total * ((0.5 + 0.618034 * n) % 1)) for n in range(wanted)})
    )
    blocks, origins = [], []
    for pick in picks:
        place = [int(n) for n in np.unravel_index(pick, grid)]
        cells = zip(place[len(layout.batch) :], counts, space, window, strict=True)
        origins.append(tuple((n - w) * i // max(count - 1, 1) for i, count, n, w in cells))
        parts = [slice(start, start + w) for start, w in zip(origins[-1], window, strict=True)]
        index = layout.index(channel, place[: len(layout.batch)], parts)
        blocks.append(on_device(layout.unpack(data[index]), device)[0, :3])
    return Sample(torch.stack(blocks), origins)
