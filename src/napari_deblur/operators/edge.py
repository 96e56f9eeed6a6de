"""The data that the camera did not record: past the frame's edge, and under bad pixels."""

from collections.abc import Callable

import torch
from torch import Tensor

from napari_deblur.operators.blur import Blur

# One fill serves every strength: its effect on the estimates hardly depends on this weight.
SMOOTHNESS = 0.01
STEPS = 10
# The steps between two looks at the progress, each of which makes a GPU wait.
CHECKS = 6


def complete(
    image: Tensor,
    blur: Blur,
    unknown: Tensor | None = None,
    *,
    smoothness: float = SMOOTHNESS,
    steps: int = STEPS,
    tolerance: float = 0.0,
    tick: Callable[[], None] = lambda: None,
) -> Tensor:
    """Extend `image` over the whole grid with the data that the smoothest scene would give.

    With the scene eliminated from ``|k*x - y|² + smoothness |∇x|²``, what is left is a
    quadratic form in `y`. Conjugate gradients minimise it over the missing values, so that a
    periodic solver then gives the result that a solver with a masked data term would.
    `unknown` marks pixels inside the frame whose values are not to be trusted. With a
    `tolerance`, the steps end once they lower the form by less than that share of it.
    """
    data = bridge(image, blur)
    missing = torch.ones_like(data)
    blur.crop(missing)[...] = 0 if unknown is None else unknown
    total = blur.power + smoothness * blur.roughness
    cost = (smoothness * blur.roughness / total).to(blur.otf.dtype)
    near_inverse = (total / (smoothness * (blur.roughness + 0.01))).to(blur.otf.dtype)

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(blur.axes, keepdim=True).clamp_(min=1e-30)

    residual = blur.filter(data, cost)
    form = checked = dot(data, residual) if tolerance else data.new_zeros(())
    residual.mul_(missing).neg_()
    direction, previous = torch.zeros_like(data), data.new_ones(())
    for step in range(1, steps + 1):
        tick()
        guess = blur.filter(residual, near_inverse).mul_(missing)
        current = dot(residual, guess)
        direction = guess.addcmul_(direction, current / previous)
        change = blur.filter(direction, cost).mul_(missing)
        length = current / dot(direction, change)
        data.addcmul_(direction, length)
        residual.addcmul_(change, length, value=-1)
        previous, form = current, form - length * current
        if tolerance and step % CHECKS == 0:
            if bool((checked - form <= tolerance * form).all()):
                break
            checked = form
    return data


def bridge(image: Tensor, blur: Blur) -> Tensor:
    """Join each edge to the opposite one by a straight ramp."""
    for axis, size in zip(blur.axes, blur.shape, strict=True):
        n = image.shape[axis]
        ramp = torch.linspace(0, 1, size - n + 2, dtype=image.dtype, device=image.device)[1:-1]
        ends = image.narrow(axis, n - 1, 1), image.narrow(axis, 0, 1)
        image = torch.cat([image, torch.lerp(*ends, ramp.reshape(-1, *[1] * (-1 - axis)))], axis)
    return image
