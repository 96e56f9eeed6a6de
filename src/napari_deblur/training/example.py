"""One training pair, what makes them, and a stream of them."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from napari_deblur.network.model import Model


class Example(NamedTuple):
    planes: Tensor  # The estimates, then the data's noise level, then the truth.
    traits: Tensor


class Source(Protocol):
    model: Model

    def example(self, rng: np.random.Generator) -> Example: ...


@dataclass
class _Endless(IterableDataset[Example]):
    source: Source
    seed: Sequence[int]

    def __iter__(self) -> Iterator[Example]:
        worker = get_worker_info()
        rng = np.random.default_rng([*self.seed, 1 + (worker.id if worker else 0)])
        while True:
            yield self.source.example(rng)


def spare_cores(device: torch.device) -> int:
    """The cores that training on `device` leaves free for simulating examples."""
    # Elsewhere a new process runs the caller's script again, and needs the source pickled.
    if sys.platform == "linux" and device.type != "cpu":
        return len(os.sched_getaffinity(0)) - 1
    return 0


def stream(source: Source, seed: Sequence[int], device: torch.device) -> Iterator[Example]:
    """Examples on `device` without end, which are simulated on the spare cores if there are any."""
    workers = spare_cores(device)
    loader = DataLoader(
        _Endless(source, seed),
        batch_size=None,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
        generator=torch.Generator(),
        in_order=not workers,
    )
    for planes, traits in loader:
        yield Example(planes.to(device), traits.to(device))
