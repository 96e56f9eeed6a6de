"""MAP estimates: the minimisers of ``λ/2 |k*x - y|² + Σ |∇x|^α`` (Vasu et al. 2018, Eq. 2)."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from napari_deblur.operators.blur import Blur
from napari_deblur.operators.colour import from_opponent, to_opponent
from napari_deblur.operators.edge import complete
from napari_deblur.operators.gradient import gradient, gradient_adjoint

SPARSE = 2 / 3
# The splitting weight of each iteration, over √λ. It ends short of the exact minimiser,
# which flattens fine texture and scores lower.
SPLITTING = (0.3, 0.85, 2.4, 7.0)


def noise_lambdas(noise: float, alpha: float = SPARSE, count: int = 3) -> tuple[float, ...]:
    """Ascending λ, a decade apart, for an image of unit span; the last is a little too noisy."""
    top = (1.8 if alpha == SPARSE else 0.15) / noise**2
    return tuple(top / 10**step for step in reversed(range(count)))


def map_estimates(
    image: Tensor,
    blur: Blur,
    lambdas: Sequence[float],
    alpha: float = SPARSE,
    unknown: Tensor | None = None,
    tick: Callable[[], None] = lambda: None,
    *,
    opponent: bool = False,
) -> Tensor:
    """One estimate for each λ, stacked on a new first axis, of an image of about unit span.

    With `opponent`, RGB planes get the prior on brightness and colour differences, where their
    edges are sparser. To the Gaussian prior that is all the same.
    """
    if alpha == SPARSE:
        data = complete(image, blur, unknown, tick=tick)
        data = to_opponent(data) if opponent else data
        scenes = blur.crop(estimates_from(data, blur, lambdas, alpha, tick))
        return from_opponent(scenes) if opponent else scenes
    # The Gaussian prior's minimiser is exact only if the data are completed at its own strength.
    # A volume at a high strength needs up to a hundred steps for that, and a plane about twenty.
    estimates = []
    for strength in lambdas:
        data = complete(
            image, blur, unknown, smoothness=2 / strength, steps=150, tolerance=1e-4, tick=tick
        )
        estimates.append(blur.crop(estimates_from(data, blur, [strength], alpha)))
    return torch.cat(estimates)


def estimates_from(
    data: Tensor,
    blur: Blur,
    lambdas: Sequence[float],
    alpha: float,
    tick: Callable[[], None] = lambda: None,
) -> Tensor:
    """The estimates over the whole grid, from data that have been completed over it."""
    evidence = blur.fft(data).mul_(blur.otf.conj())
    if alpha == SPARSE:
        return torch.stack([sparse_scene(evidence, blur, strength, tick) for strength in lambdas])
    return torch.stack([_solve(evidence.clone(), blur, 2 / strength) for strength in lambdas])


def sparse_scene(
    evidence: Tensor, blur: Blur, strength: float, tick: Callable[[], None] = lambda: None
) -> Tensor:
    """Half-quadratic splitting, from the spectrum of the back-projected, completed data."""
    weights = [step * math.sqrt(strength) for step in SPLITTING]
    scene = _solve(evidence.clone(), blur, 3 * weights[0] / strength)
    for weight in weights:
        tick()
        edges = shrink(gradient(scene, blur.axes), weight)
        scene = follow_edges(evidence, blur, edges, weight / strength)
    return scene


def follow_edges(evidence: Tensor, blur: Blur, edges: Tensor, weight: float) -> Tensor:
    """The minimiser of ``|k*x - y|² + weight |∇x - edges|²``."""
    pull = blur.fft(gradient_adjoint(edges, blur.axes))
    return _solve(torch.add(evidence, pull, alpha=weight, out=pull), blur, weight)


def shrink(values: Tensor, weight: float) -> Tensor:
    """In place, the minimiser of ``weight/2 (w - v)² + |w|^(2/3)``, to within 2% of v.

    Under a threshold it is zero. There it jumps to half of v, and then nears v as
    ``1 - (threshold / v)^1.5 / 2`` does, which needs only square roots.
    """
    threshold = 2 * (2 / (3 * weight)) ** 0.75
    inverse = values.abs().clamp_(min=threshold / 2).rsqrt_()
    kept = inverse.pow_(3).mul_(-0.5 * threshold**1.5).add_(1)
    return values.mul_(torch.threshold_(kept, 0.5, 0.0))


def _solve(spectrum: Tensor, blur: Blur, weight: float) -> Tensor:
    gain = torch.add(blur.power, blur.roughness, alpha=weight).reciprocal_()
    return blur.ifft(spectrum.mul_(gain))
