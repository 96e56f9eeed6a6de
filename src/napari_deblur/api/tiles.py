"""Cutting an image into overlapping tiles and batches of frames."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

from napari_deblur.api.layout import Index, Layout

# Tiles start on the network's coarsest grid, so that neighbours see the same pixels alike.
ALIGNMENT = 8


class Cut(NamedTuple):
    outer: slice
    inner: slice


class Tile(NamedTuple):
    """`outer` is read and worked on, and `inner` is the part of the image that it answers for."""

    outer: Index
    inner: Index

    @property
    def kept(self) -> Index:
        """Where `inner` lies within `outer`."""
        pairs = zip(self.outer, self.inner, strict=True)
        return tuple(slice(i.start - o.start, i.stop - o.start) for o, i in pairs)


def cuts(
    layout: Layout,
    halos: Sequence[int],
    margins: Sequence[int],
    most: float,
    frames: int | None = None,
) -> list[list[Cut]]:
    """The cuts along each axis for tiles of at most `most` pixels, solver's `margins` included.

    Tiles are never narrower than their halos make worthwhile, even if they then exceed `most`.
    """
    halos = [ALIGNMENT * math.ceil(halo / ALIGNMENT) for halo in halos]
    counts = [1] * len(halos)

    def side(axis: int, count: int) -> int:
        return math.ceil((layout.space[axis] + 2 * halos[axis] * (count - 1)) / count)

    def size(counts: Sequence[int]) -> int:
        return layout.colours * math.prod(side(a, n) + margins[a] for a, n in enumerate(counts))

    while size(counts) > most:
        roomy = [a for a, n in enumerate(counts) if side(a, n + 1) >= 2.5 * halos[a] + ALIGNMENT]
        if not roomy:
            break
        counts[max(roomy, key=lambda a: side(a, counts[a]) / (halos[a] + 8))] += 1
    for axis in range(len(counts)):  # A later cut can make an earlier one needless.
        while counts[axis] > 1 and size([n - (a == axis) for a, n in enumerate(counts)]) <= most:
            counts[axis] -= 1
    sizes = enumerate(zip(layout.axes, layout.shape, strict=True))
    result = [_even(n, n if axis == "S" or i in layout.spatial else 1) for i, (axis, n) in sizes]
    for axis, count, halo in zip(layout.spatial, counts, halos, strict=True):
        result[axis] = _overlapping(layout.shape[axis], count, halo)
    if layout.batch:
        last = layout.batch[-1]
        result[last] = _even(layout.shape[last], frames or max(int(most / size(counts)), 1))
    return result


def tiles(along: Sequence[Sequence[Cut]]) -> list[Tile]:
    return [Tile(*zip(*parts, strict=True)) for parts in product(*along)]


def _even(size: int, step: int) -> list[Cut]:
    return [Cut(*[slice(n, min(n + step, size))] * 2) for n in range(0, size, step)]


def _overlapping(size: int, count: int, halo: int) -> list[Cut]:
    # The first and last tiles need a halo on one side only, so they answer for more.
    inside = (halo + (size - 2 * halo) * n / count for n in range(1, count))
    edges = [0, *(ALIGNMENT * round(edge / ALIGNMENT) for edge in inside), size]
    return [
        Cut(slice(max(a - halo, 0), min(b + halo, size)), slice(a, b)) for a, b in pairwise(edges)
    ]
