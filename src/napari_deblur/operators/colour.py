"""Colour planes (..., 3, y, x) as brightness and two colour differences, and back."""

from torch import Tensor

# The rows are orthonormal, so noise keeps its level.
OPPONENT = (
    (3**-0.5, 3**-0.5, 3**-0.5),
    (2**-0.5, 0.0, -(2**-0.5)),
    (6**-0.5, -2 * 6**-0.5, 6**-0.5),
)


def to_opponent(planes: Tensor) -> Tensor:
    return (planes.new_tensor(OPPONENT) @ planes.flatten(-2)).view(planes.shape)


def from_opponent(planes: Tensor) -> Tensor:
    return (planes.new_tensor(OPPONENT).T @ planes.flatten(-2)).view(planes.shape)
