"""Periodic forward differences and their adjoint."""

from collections.abc import Sequence

import torch
from torch import Tensor


def gradient(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The differences along each of `axes` (negative numbers), stacked on a new first axis."""
    result = x.new_empty((len(axes), *x.shape))
    for out, axis in zip(result, axes, strict=True):
        last = x.shape[axis] - 1
        torch.sub(x.narrow(axis, 1, last), x.narrow(axis, 0, last), out=out.narrow(axis, 0, last))
        torch.sub(x.narrow(axis, 0, 1), x.narrow(axis, last, 1), out=out.narrow(axis, last, 1))
    return result


def gradient_adjoint(field: Tensor, axes: Sequence[int]) -> Tensor:
    result = torch.zeros_like(field[0])
    for part, axis in zip(field, axes, strict=True):
        last = part.shape[axis] - 1
        result -= part
        result.narrow(axis, 1, last).add_(part.narrow(axis, 0, last))
        result.narrow(axis, 0, 1).add_(part.narrow(axis, last, 1))
    return result
