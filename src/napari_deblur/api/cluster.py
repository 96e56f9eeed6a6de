"""Running tiles: here in turn, lazily on dask, or on the workers of an active dask client."""

import copy
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from napari_deblur.api.progress import Reporter
from napari_deblur.api.tiles import Cut, Tile, tiles
from napari_deblur.api.worker import Tally, TileWorker

Done = tuple[Tile, NDArray[np.float32], Tally]


def run_tiles(
    worker: TileWorker, todo: Sequence[Tile], data: Any, earlier: Any, reporter: Reporter
) -> Iterator[Done]:
    client = _active_client()
    if client is not None and earlier is None:
        yield from _spread(client, worker, todo, data, reporter)
        return
    for number, tile in enumerate(todo):
        part = reporter.part(number / len(todo), (number + 1) / len(todo))
        blocks = None if earlier is None else [one[tile.outer] for one in earlier]
        yield tile, *worker(tile, data[tile.outer], blocks, part.tick)


def _active_client() -> Any:
    """The script's dask client. A program that has not imported distributed has none."""
    distributed = sys.modules.get("distributed")
    try:
        return distributed.default_client() if distributed else None
    except ValueError:
        return None


def cluster_size() -> int:
    """How many workers the active client has, at least one; zero if there is no client."""
    client = _active_client()
    return 0 if client is None else max(len(client.nthreads()), 1)


def _spread(
    client: Any, worker: TileWorker, todo: Sequence[Tile], data: Any, reporter: Reporter
) -> Iterator[Done]:
    from dask.delayed import delayed
    from distributed import wait

    hosts: Counter[str] = Counter()
    ranks = {}
    for address, details in sorted(client.scheduler_info(n_workers=-1)["workers"].items()):
        ranks[address] = hosts[details["host"]]
        hosts[details["host"]] += 1
    waiting, finished = iter(todo), 0
    running: set[Any] = set()
    try:
        while finished < len(todo):
            # Only a few tiles are in flight, so that results do not pile up in memory.
            for tile in islice(waiting, 2 * max(len(ranks), 1) - len(running)):
                task = delayed(_on_worker)(_Sealed((worker, tile, ranks)), data[tile.outer])
                running.add(client.compute(task))
            reporter.send(finished / len(todo))
            try:
                ready = wait(running, timeout=0.5, return_when="FIRST_COMPLETED").done
            except TimeoutError:
                continue
            for future in ready:
                yield future.result()
                running.remove(future)
                finished += 1
    finally:
        client.cancel(list(running))


class _Sealed:
    """Keeps dask from searching through, and rebuilding, the settings and their PSFs."""

    def __init__(self, value: tuple[TileWorker, Tile, Mapping[str, int]]) -> None:
        self.value = value


def _on_worker(sealed: _Sealed, block: Any) -> Done:
    worker, tile, ranks = sealed.value
    if ranks and worker.device in ("auto", "cuda") and torch.cuda.device_count() > 1:
        from distributed import get_worker

        card = ranks.get(get_worker().address, 0) % torch.cuda.device_count()
        worker = copy.copy(worker)
        worker.device = f"cuda:{card}"
    return tile, *worker(tile, block)


def lazy_stack(worker: TileWorker, data: Any, along: Sequence[Sequence[Cut]]) -> Any:
    """A dask array with a chunk for each tile, which is computed when it is looked at."""
    import dask.array

    source = dask.array.asarray(data)
    # Each axis is gathered with its overlaps repeated, so that a chunk is a tile's outer block.
    for axis, cuts in enumerate(along):
        if any(cut.outer != cut.inner for cut in cuts):
            parts = [source[(slice(None),) * axis + (cut.outer,)] for cut in cuts]
            source = dask.array.concatenate(parts, axis)
    source = source.rechunk(tuple(tuple(c.outer.stop - c.outer.start for c in a) for a in along))

    def compute(block: Any, block_id: tuple[int, ...] = ()) -> NDArray[np.float32]:
        [tile] = tiles([[cuts[n]] for cuts, n in zip(along, block_id[1:], strict=True)])
        return worker(tile, block)[0]

    chunks = [(worker.outputs,), *(tuple(c.inner.stop - c.inner.start for c in a) for a in along)]
    empty = np.empty((0,) * len(chunks), np.float32)
    return source.map_blocks(compute, new_axis=0, chunks=chunks, meta=empty)
