"""Gradient evolution: a shock-type flow that steepens the edges of the mapped image."""

import torch
from torch import Tensor
from torch.nn import functional

from napari_deblur.sharpening.bank import Canvas

STEPS, SPEED, TIE, SHARPNESS = 3, 0.12, 0.2, 6
REACH = 7


def evolved(
    mapped: Tensor, image: Tensor, width: Tensor, canvas: Canvas, spectrum: Tensor
) -> Tensor:
    """Steepen the step edges of `mapped` (count, colours, y, x), and take their overshoot away.

    `image` is the blurred original, `spectrum` that of its grey, and `width` its blur. A step
    is told from a line or texture by gradients that all point one way, and a blurred step
    never leaves the range of its two sides, so the original bounds the result there.
    Every colour moves as the grey does, which keeps fringes from forming.
    """
    smooth = canvas.planes(spectrum * canvas.gaussian(1.0))
    down, across = _slopes(smooth)
    pooled = functional.avg_pool2d(
        torch.stack([down, across, torch.hypot(down, across)], 1), 2, ceil_mode=True
    )
    for _ in range(2):
        pooled = _box(pooled, 5)
    agreement = (torch.hypot(pooled[:, 0], pooled[:, 1]) / (pooled[:, 2] + 1e-4)) ** SHARPNESS
    step = enlarged(agreement[:, None], 2, image) * (2 * width).clamp(max=1)
    rate = step * (SPEED * width).clamp(max=0.5)
    flowing = mapped
    for _ in range(STEPS):
        # Each pixel takes on a little of its neighbour on the side away from the edge's middle.
        padded = functional.pad(flowing, (1, 1, 1, 1), mode="replicate")
        sides = (
            [padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]],
            [padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]],
        )
        level = flowing.mean(1, keepdim=True)
        greys = [[side.mean(1, keepdim=True) for side in pair] for pair in sides]
        slopes = [after - before for before, after in greys]
        size = torch.hypot(*slopes).add_(1e-5)
        bend = (greys[0][0] + greys[0][1] + greys[1][0] + greys[1][1]).sub_(level, alpha=4)
        push = (bend / size).mul_(-6).clamp_(-1, 1).mul_(rate).div_(size)
        moved = torch.lerp(flowing, mapped, TIE)
        for (before, after), slope in zip(sides, slopes, strict=True):
            along = push * slope
            moved.addcmul_(along.clamp(min=0), after - flowing).addcmul_(
                along.clamp_(max=0), flowing - before
            )
        flowing = moved
    halves = functional.avg_pool2d(image, 2, ceil_mode=True)
    high, low = (sign * enlarged(_most(sign * halves, REACH), 2, image) for sign in (1, -1))
    return torch.lerp(
        flowing, torch.minimum(torch.maximum(flowing, low), high), (2 * step).clamp(max=1)
    )


def enlarged(cells: Tensor, factor: int, like: Tensor) -> Tensor:
    full = functional.interpolate(cells, scale_factor=factor, mode="bilinear")
    return full[..., : like.shape[-2], : like.shape[-1]]


def _slopes(planes: Tensor) -> tuple[Tensor, Tensor]:
    padded = functional.pad(planes, (1, 1, 1, 1), mode="replicate")
    return padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1], padded[..., 1:-1, 2:] - padded[
        ..., 1:-1, :-2
    ]


def _box(planes: Tensor, size: int) -> Tensor:
    padded = functional.pad(planes, [size // 2] * 4, mode="replicate")
    return padded.unfold(-2, size, 1).mean(-1).unfold(-1, size, 1).mean(-1)


def _most(planes: Tensor, size: int) -> Tensor:
    padded = functional.pad(planes, [size // 2] * 4, mode="replicate")
    return padded.unfold(-2, size, 1).amax(-1).unfold(-1, size, 1).amax(-1)
