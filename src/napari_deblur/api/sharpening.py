"""The public functions for sharpening with no kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import NDArray

from napari_deblur.api.devices import choose_device, on_device
from napari_deblur.api.job import Job, Shared
from napari_deblur.api.layout import Layout, as_image
from napari_deblur.api.sampling import take_sample
from napari_deblur.api.tiles import Tile
from napari_deblur.api.worker import Tally
from napari_deblur.operators.blur import last_axes
from napari_deblur.operators.levels import Levels, measure_levels
from napari_deblur.sharpening.bank import LEAST_NOISE
from napari_deblur.sharpening.regression import (
    MOST_PATCH,
    Mapping,
    fit_mapping,
    load_mapping,
    patches_of,
)
from napari_deblur.sharpening.sharpen import HALO, feathered, sharpened

FEATHER = 7
MOST_PATCHES = 40_000


def sharpen(
    image: Any,
    *,
    mask: Any = None,
    mapping: Mapping | str | PathLike[str] | None = None,
    strength: float = 1.0,
    evolve: bool = True,
    out: Any = None,
    **shared: Unpack[Shared],
) -> Any:
    """Sharpen what is out of focus, with no kernel. It is for viewing, not for measuring.

    The blur's width is measured locally, so what is in focus is left alone. Stacks are
    sharpened plane by plane.

    Parameters
    ----------
    mask
        Non-zero where to sharpen, in the image's shape (less colour) or that of one plane.
        The rim is feathered inwards, and pixels outside stay exactly as they were.
    mapping
        From `fit_matrix_regression`, or its file, in place of the shipped bank.
    strength
        How much of the change to make, from 0 to 2.
    evolve
        Whether gradient evolution follows the regression.
    out
        An array that the result is written into tile by tile.

    Examples
    --------
    >>> sharpen(np.full((20, 30), 7)).max()
    np.float32(7.0)
    """
    if not 0 <= strength <= 2:
        raise ValueError(f"strength is {strength}. Give 0 to 2; 1 is as measured.")
    job = Job(image, np.ones((1, 1)), shared)
    job.check_out(out)
    layout = job.layout
    samples = (take_sample(job.image.data, layout, n, job.device) for n in range(layout.channels))
    levels = [measure_levels(sample.windows) for sample in samples]
    chosen = load_mapping(mapping) if isinstance(mapping, str | PathLike) else mapping
    worker = Sharpener(layout, levels, job.device_name, chosen, strength, evolve)
    regions = None if mask is None else [_broadcast(mask, layout)]
    return job.run(worker, job.reporter.part(0, 1, "Sharpening"), earlier=regions, out=out)[0][0]


def _broadcast(mask: Any, layout: Layout) -> NDArray[np.bool_]:
    region = np.asarray(mask) != 0
    for dropped in ("", "S", "CS", "CSTQ", "CSTQZ"):
        shape = [
            n for axis, n in zip(layout.axes, layout.shape, strict=True) if axis not in dropped
        ]
        if list(region.shape) == shape:
            added = [n for n, axis in enumerate(layout.axes) if axis in dropped]
            return np.broadcast_to(np.expand_dims(region, tuple(added)), layout.shape)
    raise ValueError(
        f"The mask is {region.shape}, but the image is {layout.shape}. Give one that covers it, "
        "or one plane of it."
    )


@dataclass
class Sharpener:
    layout: Layout
    levels: Sequence[Levels]
    device: str
    mapping: Mapping | None
    strength: float
    evolve: bool
    outputs: int = 1

    def reach(self) -> tuple[list[int], list[int]]:
        return [HALO, HALO], [48, 48]

    @torch.no_grad()
    def __call__(
        self, tile: Tile, block: Any, earlier: Any = None, tick: Callable[[], None] = lambda: None
    ) -> tuple[NDArray[np.float32], Tally]:
        """`earlier` holds the mask's block, if there is a mask."""
        tick()
        layout, device = self.layout, choose_device(self.device)
        offset, span, noise = self.levels[layout.channel_of(tile.outer)]
        whole = on_device(layout.unpack(block), device).clone()
        region = None if earlier is None else on_device(layout.unpack(earlier[0]), device)[:, 0]
        if region is None or region.any():
            image = (whole[:, :3] - offset) / span
            noise = max(noise / span, LEAST_NOISE)
            change = sharpened(image, noise, self.mapping, region, evolve=self.evolve) - image
            if region is not None:
                change *= feathered(region, FEATHER)[:, None]
            whole[:, :3].add_(change, alpha=self.strength * span)
        kept = whole[last_axes(tile.kept[axis] for axis in layout.spatial)]
        shape = [part.stop - part.start for part in tile.inner]
        return layout.pack(kept[None].cpu().numpy(), shape), Tally()


def fit_matrix_regression(
    blurred: Any, sharp: Any, *, patch_size: int = 15, terms: int = 1
) -> Mapping:
    """Learn ``B = L·A·R`` from blurred patches A to sharp ones B, for `sharpen`.

    Parameters
    ----------
    blurred, sharp
        A registered pair of images, stacks or napari layers in the same units, or lists of them.
    patch_size
        The side of L and R. It should be at least six times the blur's width.
    terms
        How many such products to add up; two or three suit round blur better than one.
    """
    if not (3 <= patch_size <= MOST_PATCH // 2 and 1 <= terms <= 6):
        raise ValueError(f"patch_size is {patch_size} and terms {terms}. Give 3 to 31, and 1 to 6.")
    first, second = (list(x) if isinstance(x, list | tuple) else [x] for x in (blurred, sharp))
    first, second = ([_planes(one) for one in images] for images in (first, second))
    shapes = [[tuple(one.shape) for one in images] for images in (first, second)]
    if (
        shapes[0] != shapes[1]
        or not first
        or min(min(shape[1:]) for shape in shapes[0]) < patch_size
    ):
        raise ValueError(
            f"The blurred planes are {shapes[0]} and the sharp ones {shapes[1]}. Give registered "
            f"pairs of equal shape, at least {patch_size} px a side."
        )
    a, b = (
        torch.cat([patches_of(one, patch_size, MOST_PATCHES // len(images)) for one in images])
        for images in (first, second)
    )
    contrast = float(a.var((1, 2)).mean())
    if len(a) < patch_size or not contrast > 0:
        raise ValueError(
            "The blurred images are flat or too small. Give more of them, with detail."
        )
    if abs(float(a.mean() - b.mean())) > 0.5 * float(a.std()):
        raise ValueError(
            f"The blurred images' mean is {float(a.mean()):.4g} and the sharp ones' "
            f"{float(b.mean()):.4g}. Bring them to the same intensity units first."
        )
    return fit_mapping(a, b, terms)


def _planes(source: Any) -> torch.Tensor:
    if hasattr(source, "multiscale"):  # A napari layer.
        source = source.data[0] if source.multiscale else source.data
    image = as_image(source)
    planes = on_device(Layout.of(image, 2).unpack(image.data), torch.device("cpu"))
    return (planes[:, :3] if "S" in image.axes else planes).flatten(0, 1)
