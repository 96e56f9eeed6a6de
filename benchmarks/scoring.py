"""Scores, clocks and tables that the benchmarks share."""

import time
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def psnr(result: Array, truth: Array, peak: float = 1.0) -> float:
    return float(10 * np.log10(peak**2 / np.mean(np.square(result - truth, dtype=float))))


def aligned(result: Array, truth: Array, border: int = 15, reach: int = 5) -> tuple[Array, Array]:
    """A 0..1 result in 8 bits, at the quarter-pixel shift that suits it best, and the truth.

    An estimated kernel leaves the picture's position open. Both lose `border` pixels a side.
    """
    stored = np.rint(result.clip(0, 1).astype(float) * 255) / 255
    inner = truth[border:-border, border:-border]

    def moved(shift: Sequence[float]) -> Array:
        image = stored
        for axis, step in enumerate(shift):
            whole, part = divmod(step, 1)
            first = border + int(whole)
            near, far = (
                image[(slice(None),) * axis + (slice(n, n + inner.shape[axis]),)]
                for n in (first, first + 1)
            )
            image = near + part * (far - near) if part else near
        return image

    def best(shifts: Iterable[Sequence[float]]) -> Sequence[float]:
        allowed = (shift for shift in shifts if max(map(abs, shift)) <= reach)
        return max(allowed, key=lambda shift: psnr(moved(shift), inner))

    coarse = best(product(range(-reach, reach + 1), repeat=2))
    return moved(best(product(*(n + np.arange(-4, 5) / 4 for n in coarse)))), inner


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[Any, float]:
    """The work's result, and the shortest of its times in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return result, min(times)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float | np.floating) else cell for cell in cells)
    print("|", " | ".join(map(str, texts)), "|", flush=True)
