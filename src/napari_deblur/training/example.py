"""One training pair, and what makes them."""

from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from napari_deblur.network.model import Model


class Example(NamedTuple):
    planes: Tensor  # The estimates, then the data's noise level, then the truth.
    traits: Tensor


class Source(Protocol):
    model: Model

    def example(self, rng: np.random.Generator) -> Example: ...
