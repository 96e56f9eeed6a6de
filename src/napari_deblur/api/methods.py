"""What each method does to one block of one channel, once its settings are resolved."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from napari_deblur.api.settings import ChannelSettings
from napari_deblur.network.model import load_model
from napari_deblur.network.restoration import fused, fused_ladder
from napari_deblur.operators.blur import Blur, core_reach, last_axes
from napari_deblur.operators.edge import bridge
from napari_deblur.operators.levels import Levels, smoothed
from napari_deblur.operators.outliers import mend_hot_pixels
from napari_deblur.solvers.lights import without_lights
from napari_deblur.solvers.map_estimate import map_estimates
from napari_deblur.solvers.richardson_lucy import Counts, after

# The network sees less far than a deconvolution rings. This is a multiple of its coarsest step.
NETWORK_HALO = 32


class Prepared(NamedTuple):
    """A block (frames, colours, *space) at unit span, with its hot pixels mended."""

    image: Tensor
    psf: Tensor
    clipped: Tensor | None
    hot: Tensor


def prepare(block: Tensor, settings: ChannelSettings) -> Prepared:
    image = (block - settings.offset).div_(settings.span)
    psf = kernel_of(settings, block.device)
    hot = mend_hot_pixels(image, psf, relative_noise(settings))
    clipped = None
    if settings.saturation is not None and float(block.max()) >= settings.saturation:
        clipped = block == settings.saturation
        clipped[tuple(hot.T)] = False
    return Prepared(image, psf, clipped if clipped is not None and clipped.any() else None, hot)


def kernel_of(settings: ChannelSettings, device: torch.device | str) -> Tensor:
    """The PSF without the empty margins that files often have."""
    psf = torch.tensor(settings.psf.data, device=device)
    reach = core_reach(psf, 1e-7)
    return psf[
        tuple(
            slice(max(n // 2 - r, 0), n // 2 + r + 1) for n, r in zip(psf.shape, reach, strict=True)
        )
    ]


def relative_noise(settings: ChannelSettings) -> float:
    return Levels(settings.offset, settings.span, settings.noise).relative_noise


def counts_of(prepared: Prepared, settings: ChannelSettings) -> Counts:
    gain, background = settings.gain, settings.offset - settings.dark
    return Counts(
        prepared.image, gain / settings.span, background / settings.span, prepared.clipped
    )


def solve(
    prepared: Prepared, settings: ChannelSettings, kept: Sequence[slice], tick: Callable[[], None]
) -> Tensor:
    """The results at unit span, stacked on a new first axis: one, or one for each λ of "map".

    Only the part `kept` of each spatial axis is final.
    """
    image, psf, clipped, _ = prepared
    if settings.method == "none":
        return image[None]
    blur = Blur(psf, image.shape[2:])
    detail = settings.strength
    if settings.method == "richardson_lucy":
        steps = max(round(settings.iterations * 2.5**detail), 1)
        counts = counts_of(prepared, settings)
        return blur.crop(after(steps, counts, blur, tick, accelerated=settings.accelerated))[None]
    if settings.model and load_model(settings.model).design.solver == "richardson_lucy":
        counts = counts_of(prepared, settings)
        return fused_ladder(counts, blur, psf, load_model(settings.model), 3**-detail, tick)[None]
    lights = None
    if clipped is not None:
        image, clipped, lights = without_lights(
            image, blur, clipped, _clipping_level(settings), tick
        )
    if settings.method == "wiener":
        lambdas, alpha = [2 * 10**detail / settings.balance], 2.0
    else:
        lambdas, alpha = (
            [n * settings.lambda_scale * 9**detail for n in settings.lambdas],
            settings.alpha,
        )
    opponent = settings.opponent and image.shape[1] == 3
    estimates = map_estimates(image, blur, lambdas, alpha, clipped, tick, opponent=opponent)
    estimates = estimates if lights is None else estimates + lights
    if not settings.model:
        return estimates
    near = last_axes(slice(max(s.start - NETWORK_HALO, 0), s.stop + NETWORK_HALO) for s in kept)
    result = estimates[None, len(estimates) // 2].clone()
    result[near] = fuse(estimates[near], prepared, settings)
    return result


def fuse(estimates: Tensor, prepared: Prepared, settings: ChannelSettings) -> Tensor:
    assert settings.model
    model, noise = load_model(settings.model), relative_noise(settings) * 3**-settings.strength
    if prepared.clipped is None:
        return fused(estimates, prepared.psf, noise, model)[None]
    lights = (estimates[len(estimates) // 2] - 1.1 * _clipping_level(settings)).clamp_(min=0)
    return (fused(estimates - lights, prepared.psf, noise, model) + lights)[None]


def _clipping_level(settings: ChannelSettings) -> float:
    assert settings.saturation is not None
    return (settings.saturation - settings.offset) / settings.span


def residual(prepared: Prepared, result: Tensor, settings: ChannelSettings) -> Tensor:
    """The block less the re-blurred result, in units of the noise; zero where it is unknown.

    Near the frame's edge it is unknown, because the result does not hold the scene past it.
    In a volume that scene also throws a haze on every plane, so what is smooth is left out.
    """
    image, psf, clipped, _ = prepared
    blur = Blur(psf, image.shape[2:])
    seen = blur.forward(bridge(result, blur))
    noise = seen.new_tensor(relative_noise(settings))
    if settings.photon_noise:
        noise = counts_of(prepared, settings).deviation(seen).clamp_(min=0.1 * float(noise))
    difference = image - seen
    difference = (difference - smoothed(difference, 9) if psf.ndim == 3 else difference).div_(noise)
    known = torch.zeros_like(difference)
    edges = [min(reach, n // 4) for reach, n in zip(core_reach(psf), blur.frame, strict=True)]
    inside = last_axes(slice(edge, n - edge) for edge, n in zip(edges, blur.frame, strict=True))
    known[inside] = difference[inside]
    return known if clipped is None else known.masked_fill_(clipped, 0)


def halos(settings: ChannelSettings) -> list[int]:
    """How far a tile must reach past the part that is kept of it."""
    psf = kernel_of(settings, "cpu")
    pairs = zip(psf.shape, core_reach(psf), strict=True)
    if psf.ndim == 3:
        return [min(n // 2, 6 * core + 16) + 16 for n, core in pairs]
    return [max(min(8 * core + 32, max(160, 4 * core)), min(n // 2, 96)) for n, core in pairs]
