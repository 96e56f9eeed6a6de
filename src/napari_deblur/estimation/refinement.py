"""Correcting a 2D kernel: Eq. 7 of Vasu et al. 2018, alternating with restoration."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from napari_deblur.estimation.evidence import (
    Capture,
    Evidence,
    canvas_size,
    expected_error,
    on_canvas,
)
from napari_deblur.network.model import Model
from napari_deblur.network.refiner import shipped_refiner
from napari_deblur.operators.blur import Grid, core_reach
from napari_deblur.operators.levels import smoothed
from napari_deblur.operators.registration import kernel_offset

# Called each round with the share of the work done, and the evidence if it is worth showing.
Watcher = Callable[[float, Evidence | None], None]

ROUNDS = 14
MOST_REACH = 64
# In dB of expected restoration error. A round that gains less than the first ends the work.
# A total change under the second is not worth making. Up to the third it is comparable to
# refinement's own error, and only a part of it is made.
SETTLED, WORTH_KEEPING, BEYOND_DOUBT = 0.005, 0.08, 1.5
OWN_ERROR = 0.5
# With fewer pixels on edges than this, a few objects' own shapes can pass for blur.
# Then a new kernel must also lower the misfit, to this share of the given one's.
FEW_EDGES, CLEARLY_LOWER = 4000, 0.8


def refined(
    capture: Capture,
    given: Tensor,
    model: Model | None,
    watch: Watcher,
    *,
    rounds: int = ROUNDS,
    trusted: bool = True,
) -> Tensor:
    """A better kernel with the same centroid, or `given` itself if the image supports none.

    A kernel that is not `trusted`, such as a blind guess, is never given back.
    """
    kernel = given
    for done in range(rounds):
        side = min(canvas_size(kernel), canvas_size(given) + 16)
        evidence = Evidence(capture, _unit(on_canvas(kernel, side)), model)
        watch(done / rounds, evidence)
        if not done:
            first = evidence
        if model:
            raw = _learnt_step(*evidence.inputs(on_canvas(given, side), done))
        else:
            raw = _classical_step(evidence)
        if not float(raw.max()) > 0:
            break
        kernel = recentred(_unit(torch.threshold(raw, 0.004 * float(raw.max()), 0.0)), given)
        if expected_gain(evidence.kernel, kernel, evidence.smoothness) < SETTLED:
            break
    if not trusted:
        return trimmed(kernel)
    # The fit's own error is larger without the network, and matters more where there are lamps.
    lamps = capture.clipped is not None and float(capture.clipped.float().mean()) > 0.02
    gain = expected_gain(given, kernel, evidence.smoothness) - OWN_ERROR * (not model or lamps)
    if gain < WORTH_KEEPING or (
        first.edge_pixels < FEW_EDGES and evidence.misfit > CLEARLY_LOWER * first.misfit
    ):
        return given
    side = max(*given.shape, *kernel.shape) | 1
    share = min(gain / BEYOND_DOUBT, 1) ** 0.5
    return trimmed(torch.lerp(on_canvas(given, side), on_canvas(kernel, side), share))


def expected_gain(old: Tensor, new: Tensor, smoothness: float) -> float:
    """What the new kernel gains over the old one, in dB, if it is the true one."""
    side = 2 * (max(*old.shape, *new.shape) // 2) + 5
    kernels = torch.stack([on_canvas(old, side), on_canvas(new, side)])
    kernels[0] = Grid((side, side), old).shift(kernels[0], kernel_offset(new, old))
    before, after = expected_error(kernels, kernels[1:], smoothness)
    return 10 * float((before / after).log10())


def _classical_step(evidence: Evidence) -> Tensor:
    """Eq. 7 on the strongest edges, with a price on weight that keeps the kernel sparse."""
    fit = evidence.fit(evidence.salient(0.1))
    return fit.solve(ridge=0.03, damping=0.1, cost=0.05 * float(evidence.kernel.max()))


def _learnt_step(maps: Tensor, figures: Tensor) -> Tensor:
    """The refiner's mean answer over four mirror images, which cancels much of its noise."""
    flips = [(), (-1,), (-2,), (-2, -1)]
    net = shipped_refiner().to(maps.device)
    raw = net(torch.stack([maps.flip(axes) for axes in flips]), figures.expand(4, -1))
    return torch.stack([answer.flip(axes) for answer, axes in zip(raw, flips, strict=True)]).mean(0)


def has_structure(capture: Capture) -> bool:
    """Whether there are edges in more than one direction, well above the noise."""
    smooth = smoothed(smoothed(capture.image, 3), 3)
    rows, columns = smooth.diff(dim=1)[..., 1:] + smooth.diff(dim=1)[..., :-1], smooth.diff(dim=2)
    slopes = torch.stack([rows, columns[:, 1:] + columns[:, :-1]]).flatten(1).cpu().double() / 2
    weak, strong = torch.linalg.eigvalsh(torch.cov(slopes)).tolist()
    # White noise alone gives slopes with this variance.
    noise = 0.015 * capture.noise**2
    return bool(weak > 3 * noise and weak - noise > 0.02 * strong)


def centroid(kernel: Tensor) -> Tensor:
    """In pixels from the origin, for a kernel of unit sum."""
    places = (torch.arange(n, device=kernel.device) - n // 2 for n in kernel.shape)
    sums = kernel.sum(1), kernel.sum(0)
    return torch.stack([(place * total).sum() for place, total in zip(places, sums, strict=True)])


def recentred(kernel: Tensor, reference: Tensor, slack: float = 0.2) -> Tensor:
    """The kernel, moved to within `slack` pixels of the reference's centroid."""
    drift = centroid(kernel) - centroid(reference)
    if float(drift.norm()) <= slack:
        return kernel
    wide = on_canvas(kernel, len(kernel) + 2 * int(drift.abs().max()) + 4)
    moved = Grid(wide.shape, wide).shift(wide, -drift * (1 - slack / 2 / drift.norm()))
    # The shift rings across the whole canvas; the kernel can only have spread to its neighbours.
    near = functional.max_pool2d((wide > 0).float()[None], 3, 1, 1)[0]
    near = near.roll((-drift).round().int().tolist(), (0, 1))
    return _unit(torch.threshold(moved * near, 0.004 * float(moved.max()), 0.0))


def trimmed(kernel: Tensor) -> Tensor:
    return _unit(on_canvas(kernel, 2 * max(core_reach(kernel, 0)) + 1))


def _unit(kernel: Tensor) -> Tensor:
    return kernel / kernel.sum()
