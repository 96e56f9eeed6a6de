"""One tile's way from the source to the result. It runs here, or on a cluster's worker."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from napari_deblur.api import methods
from napari_deblur.api.devices import choose_device, on_device
from napari_deblur.api.layout import Layout
from napari_deblur.api.settings import Settings
from napari_deblur.api.tiles import Tile
from napari_deblur.operators.blur import last_axes, margins


class Tally(NamedTuple):
    """Counts of pixels, and the sum of the squared residual over those that were `checked`."""

    saturated: int = 0
    hot: int = 0
    checked: int = 0
    squares: float = 0.0

    def plus(self, other: Tally) -> Tally:
        return Tally(*(a + b for a, b in zip(self, other, strict=True)))  # type: ignore[arg-type]


class TileWorker(Protocol):
    device: str

    @property
    def outputs(self) -> int: ...

    def reach(self) -> tuple[list[int], list[int]]:
        """Along each spatial axis, a tile's halo, and the margin that the work adds to it."""

    def __call__(
        self, tile: Tile, block: Any, earlier: Any = None, tick: Callable[[], None] = ...
    ) -> tuple[NDArray[np.float32], Tally]: ...


@dataclass
class Worker:
    """With `check`, it also tallies the residual; with `residuals`, it returns that instead."""

    layout: Layout
    settings: Settings
    device: str
    check: bool = False
    residuals: bool = False

    @property
    def outputs(self) -> int:
        first = self.settings.channels[0]
        return len(first.lambdas) if first.method == "map" else 1

    def reach(self) -> tuple[list[int], list[int]]:
        channels = self.settings.channels
        halos = np.max([methods.halos(channel) for channel in channels], axis=0)
        room = np.max([margins(methods.kernel_of(channel, "cpu")) for channel in channels], axis=0)
        return halos.tolist(), room.tolist()

    @torch.no_grad()
    def __call__(
        self, tile: Tile, block: Any, earlier: Any = None, tick: Callable[[], None] = lambda: None
    ) -> tuple[NDArray[np.float32], Tally]:
        """Work on the `block` that the tile covers.

        `earlier` is a stack of results for the same block: estimates to be fused, or the
        result whose residual is wanted.
        """
        layout, device = self.layout, choose_device(self.device)
        settings = self.settings.channels[layout.channel_of(tile.outer)]
        whole = on_device(layout.unpack(block), device)
        prepared = methods.prepare(whole[:, :3], settings)
        parts = [tile.kept[axis] for axis in layout.spatial]
        if earlier is None:
            results = methods.solve(prepared, settings, parts, tick)
        else:
            stack = torch.stack([on_device(layout.unpack(one), device) for one in earlier])
            results = (stack[:, :, :3] - settings.offset) / settings.span
            if not self.residuals:
                results = methods.fuse(results, prepared, settings)
        kept = last_axes(parts)
        tally = Tally(
            saturated=0 if prepared.clipped is None else int(prepared.clipped[kept].sum()),
            hot=_count_inside(prepared.hot[:, 2:], kept[1:]),
        )
        if self.check or self.residuals:
            misfit = methods.residual(prepared, results[0], settings)[kept]
            tally = tally._replace(
                checked=int(misfit.count_nonzero()), squares=float(misfit.square().sum())
            )
        results = (
            misfit[None]
            if self.residuals
            else results[kept].mul(settings.span).add_(settings.offset)
        )
        if not self.residuals:
            # A blank frame has nothing to restore, and comes back exactly as it was.
            low, high = whole[:, :3].flatten(2).aminmax(dim=2)
            same = (low == high) | (settings.method == "none")
            results[:, same] = whole[:, :3][kept][same]
        if not all(extreme.isfinite() for extreme in results.aminmax()):
            raise ValueError(
                "The result overflowed. Check that intensity_range or the settings suit this "
                f"image, whose values run from {float(whole.min()):g} to {float(whole.max()):g}."
            )
        if whole.shape[1] == 4:
            alpha = whole[:, 3:][kept].expand(len(results), *[-1] * whole.ndim)
            results = torch.cat([results, alpha], dim=2)
        shape = [part.stop - part.start for part in tile.inner]
        return layout.pack(results.cpu().numpy(), shape), tally


def _count_inside(places: torch.Tensor, window: Any) -> int:
    low, high = (places.new_tensor([getattr(s, end) for s in window]) for end in ("start", "stop"))
    return int(((places >= low) & (places < high)).all(1).sum())
