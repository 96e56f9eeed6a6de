"""Estimates in, one image out, for grey and colour."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from napari_deblur.network.model import Model
from napari_deblur.network.traits import psf_traits
from napari_deblur.operators.blur import Blur
from napari_deblur.operators.colour import from_opponent, to_opponent
from napari_deblur.solvers.richardson_lucy import Counts, ladder, reconciled

# Iterations after the network, which by itself does not keep the light.
RECONCILING = 2


def fused(estimates: Tensor, psf: Tensor, noise: float, model: Model) -> Tensor:
    """From (strengths, frames, colours, y, x) of about unit span to (frames, colours, y, x)."""
    colour = estimates.shape[2] == 3
    estimates = to_opponent(estimates) if colour else estimates
    planes = estimates.flatten(1, 2).transpose(0, 1)
    traits = psf_traits(psf).expand(len(planes), -1)
    image = model(planes, planes.new_full((len(planes),), noise), traits)
    image = with_light_of(planes[:, len(estimates) // 2], image).view_as(estimates[0])
    return from_opponent(image) if colour else image


def with_light_of(reference: Tensor, image: Tensor, cell: int = 4) -> Tensor:
    """Planes of `image` whose light over any few cells is that of `reference`.

    The network may move light between neighbours, but cannot add any or take any away.
    """
    missing = functional.avg_pool2d(reference - image, cell, ceil_mode=True)[:, None]
    missing = functional.avg_pool2d(functional.pad(missing, (1, 1, 1, 1), "replicate"), 3, 1)
    missing = functional.interpolate(missing, scale_factor=cell, mode="bilinear")
    return image + missing[:, 0, : image.shape[-2], : image.shape[-1]]


def fused_ladder(
    counts: Counts, blur: Blur, psf: Tensor, model: Model, caution: float, tick: Callable[[], None]
) -> Tensor:
    """Fuse Richardson-Lucy's iterates of (frames, colours, *space); `caution` scales the noise."""
    estimates, noise, scene = ladder(counts, blur, model.rungs(counts.gain), tick)
    planes = estimates.flatten(1, 2).transpose(0, 1)
    traits = psf_traits(psf).expand(len(planes), -1)
    blur.crop(scene).copy_(model(planes, caution * noise.flatten(0, 1), traits).view_as(noise))
    tick()
    return blur.crop(reconciled(scene, counts, blur, RECONCILING))
