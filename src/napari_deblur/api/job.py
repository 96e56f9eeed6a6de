"""One call's image, PSFs and shared keywords, checked; and the loop over its tiles."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import torch
from numpy.typing import ArrayLike

from napari_deblur.api import cluster
from napari_deblur.api.devices import choose_device, is_out_of_memory, memory_bytes, working_bytes
from napari_deblur.api.layout import Layout, as_image, is_lazy
from napari_deblur.api.progress import Callback, Reporter
from napari_deblur.api.psf_choice import choose_psfs
from napari_deblur.api.settings import Settings
from napari_deblur.api.tiles import Cut, cuts, tiles
from napari_deblur.api.worker import Tally, TileWorker, Worker
from napari_deblur.psf.core import PSF

PSFLike = PSF | ArrayLike | Mapping[int, PSF | ArrayLike] | Mapping[str, PSF | ArrayLike]
# On a CPU, 2D tiles of about this many pixels stay in the cache, and larger ones are slower.
# Past this halo, what neighbours work on twice costs more than the cache saves, so tiles grow.
CACHE_PIXELS, CACHE_HALO = 1.7e6, 144
# Peak memory for each pixel of a tile's grid, with the network's activations.
BYTES_A_PIXEL = 170


class Shared(TypedDict, total=False):
    """The keywords that every method takes.

    Attributes
    ----------
    axes
        A letter for each axis: T, Z, C (channel), Y, X and S (colour). Unless told, a last
        axis of 3 or 4 is colour, the PSF's axes come before it, and the rest are a batch.
    channel_axis
        The axis whose entries each get their own scale, noise level and refined PSF.
    spacing
        Micrometres along the spatial axes. A PSF with another spacing is resampled.
    intensity_range
        The values (low, high) that count as 0 and 1, in place of measured ones.
    camera
        The camera's (offset, gain, read_noise): counts, counts a photon, and counts RMS.
    device
        "auto", "cpu", "cuda", "cuda:1" or "mps".
    memory
        A limit for the whole process, such as "2GB". By default tiles fit what is free.
    progress
        Called with a `Progress`, often; it may raise to cancel.
    """

    axes: str | None
    channel_axis: int | None
    spacing: Sequence[float] | None
    intensity_range: tuple[float, float] | None
    camera: tuple[float, float, float] | None
    device: str | torch.device
    memory: str | float | None
    progress: Callback | None


class Job:
    def __init__(
        self, image: Any, psf: PSFLike | None, shared: Shared, settings: Settings | None = None
    ) -> None:
        if unknown := shared.keys() - Shared.__annotations__.keys():
            raise TypeError(f"There is no keyword {min(unknown)!r}.")
        self.shared = shared
        self.device_name = str(shared.get("device", "auto"))
        self.device = choose_device(self.device_name)
        self.memory = memory_bytes(shared.get("memory"))
        self.reporter = Reporter(shared.get("progress"))
        self.image = as_image(image, shared.get("axes"), shared.get("channel_axis"))
        self.image, self.layout, self.psfs = choose_psfs(
            self.image, psf, shared.get("spacing"), settings
        )

    def run(
        self, worker: TileWorker, reporter: Reporter, *, earlier: Any = None, out: Any = None
    ) -> tuple[Any, Tally | None]:
        """The stack of results and its tally, or a lazy stack for a lazy image.

        With `out`, an array-like of the image's shape, the first result is written there.
        """
        data = self.image.data
        most = tile_pixels(self.device, self.memory, worker.reach()[0])
        if is_lazy(data) and out is None and earlier is None:
            return cluster.lazy_stack(worker, data, self._cuts(worker, most, frames=1)), None
        stack = np.empty((worker.outputs, *data.shape), np.float32) if out is None else [out]
        while True:
            along = self._cuts(worker, most)
            tally = Tally()
            try:
                for tile, results, more in cluster.run_tiles(
                    worker, tiles(along), data, earlier, reporter
                ):
                    if out is None and results.shape[1:] == data.shape:
                        stack = np.ascontiguousarray(results)
                    else:
                        for target, result in zip(stack, results, strict=False):
                            target[tile.inner] = result
                    tally = tally.plus(more)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                most = min(most, math.prod(a[0].outer.stop for a in along)) / 2
                if self._cuts(worker, most) == along:
                    raise MemoryError(
                        "There is not enough memory even for the smallest tile. Close other "
                        "programs, use a smaller PSF, or choose another device."
                    ) from error
            else:
                reporter.send(1)
                return stack, tally

    def worker(self, settings: Settings, *, check: bool = False, residuals: bool = False) -> Worker:
        return Worker(self.layout, settings, self.device_name, check, residuals)

    def check_out(self, out: Any) -> None:
        if out is None:
            return
        if tuple(out.shape) != self.layout.shape or np.dtype(out.dtype).kind != "f":
            raise ValueError(f"out must be a float array of the shape {self.layout.shape}.")
        data = self.image.data
        arrays = isinstance(out, np.ndarray) and isinstance(data, np.ndarray)
        if out is data or (arrays and np.may_share_memory(out, data)):
            raise ValueError("out must not be the image itself, which later tiles still read.")

    def _cuts(self, worker: TileWorker, most: float, frames: int | None = None) -> list[list[Cut]]:
        return cuts(self.layout, *worker.reach(), most, frames)


def tile_pixels(device: torch.device, memory: float | None, halos: Sequence[int]) -> float:
    most = working_bytes(device, memory) / BYTES_A_PIXEL
    if device.type == "cpu" and len(halos) == 2:
        return min(most, CACHE_PIXELS * max(max(halos) / CACHE_HALO, 1) ** 2)
    return most


def per_channel(layout: Layout, values: Sequence[Any]) -> Any:
    """The one value of a grey or RGB image, or a dict by channel."""
    return dict(enumerate(values)) if "C" in layout.axes else values[0]
