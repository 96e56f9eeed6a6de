"""Richardson-Lucy for photon noise with read noise, over a frame that is only a window."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

from napari_deblur.operators.blur import Blur, Grid, fast_shape
from napari_deblur.operators.edge import bridge

MOST_ITERATIONS = 80
HELD_OUT = 0.1
LEAST_SEEN = 0.45
# A squared misfit this many times the noise variance is signal that is still to be fitted.
UNEXPLAINED = 1.5
# After the network, a change is made if it is this many standard errors, or this many pixels wide.
SIGNIFICANT, WIDE = 2.0, 8.0


class Counts(NamedTuple):
    """Light above the camera's offset, whose variance is ``gain * (light + background)``.

    Read noise acts as a constant background would, and `background` stands for it.
    """

    light: Tensor
    gain: float
    background: float
    clipped: Tensor | None = None

    def deviation(self, seen: Tensor) -> Tensor:
        return (self.gain * (seen.clamp(min=0) + self.background)).sqrt()


def back_projector(blur: Blur) -> Tensor:
    """An unmatched back projector that lifts weak frequencies, so that they converge sooner.

    The lift stops under the PSF's typical power. It is tenfold for a widefield stack, and
    slight for a confocal one or a single plane, where more would only amplify noise.
    """
    # On the PSF's own grid, so that tiles of any size are treated alike.
    own = Grid(fast_shape([n + 8 for n in blur.psf.shape]), blur.psf)
    power = own.fft(blur.psf).abs().square()
    knee = (3 * (torch.xlogy(power, power).sum() / power.sum()).exp()).clamp(min=0.008)
    lift = ((1 + knee) / (blur.power + knee)).sqrt()
    # A share stays matched, most of all at low frequencies. Without it an object never answers
    # for its haze on dark parts, and grows without end.
    matched = 0.15 + 0.4 / (1 + blur.roughness / 0.3)
    return blur.otf.conj() * torch.lerp(lift, lift.new_ones(()), matched)


def iterates(
    counts: Counts, blur: Blur, *, accelerated: bool = True, used: Tensor | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each iteration's scene on the whole grid, and the frame that it predicted on the way.

    Only pixels where `used` is one count as data. Without acceleration this is the textbook
    iteration from a flat start, wherever the PSF stays inside the frame.
    """
    light, background = counts.light, counts.background
    recorded = (light + background).clamp_(min=0)
    if accelerated:
        back = back_projector(blur)
        known = light if used is None else _filled(light, used)
        # A scene that starts at zero could never leave it, so noise counts as a little light.
        scene = blur.filter(bridge(known, blur), blur.power).clamp_(min=0)
        scene += 0.05 * (counts.gain * background) ** 0.5
        pace = _pace(blur, light.new_ones(blur.frame) if used is None else used)
    else:
        back, pace = blur.otf.conj().resolve_conj(), light.new_ones(())
        level = light.mean(blur.axes, keepdim=True).clamp(min=0)
        scene = level.expand(*light.shape[: -len(blur.shape)], *blur.shape).contiguous()
    ahead, floor, ratio = scene.clone(), torch.empty_like(scene), torch.empty_like(light)
    for step in count():
        seen = blur.forward(ahead)
        _excess(counts, recorded, seen, ratio)
        if used is not None:
            ratio.mul_(used)
        factor = blur.filter(ratio, back)
        torch.addcmul(light.new_ones(()), factor, pace, out=factor)
        new = (factor.clamp_(0.5, 3) if accelerated else factor.clamp_(min=0)).mul_(ahead)
        if accelerated:
            torch.lerp(scene, new, 1 + step / (step + 3), out=ahead)
            ahead.clamp_(min=torch.mul(new, 0.3, out=floor))
        else:
            ahead = new
        scene = new
        yield scene, seen


def _pace(blur: Blur, used: Tensor) -> Tensor:
    """Makes up for the part of a point's light that falls past the frame."""
    return blur.adjoint(used).clamp_(min=LEAST_SEEN).reciprocal_()


def _excess(counts: Counts, recorded: Tensor, seen: Tensor, out: Tensor) -> Tensor:
    """The share by which the recorded light, with its background, exceeds what is predicted."""
    torch.add(seen, counts.background, out=out).clamp_(min=1e-3 * counts.background + 1e-9)
    torch.div(recorded, out, out=out).sub_(1)
    if counts.clipped is not None:  # A clipped pixel says only "at least this bright".
        out.copy_(torch.where(counts.clipped, out.clamp(min=0), out))
    return out


def reconciled(scene: Tensor, counts: Counts, blur: Blur, steps: int) -> Tensor:
    """In place, a few textbook iterations, which first of all put each object's light right.

    They act on the scene with its background, so that it may stay a little under zero. Fine
    changes that noise alone could call for are not made, since they would put the noise back.
    """
    scene.clamp_(min=-counts.background)
    recorded = (counts.light + counts.background).clamp_(min=0)
    pace, ratio = _pace(blur, scene.new_ones(blur.frame)), torch.empty_like(recorded)
    chance = SIGNIFICANT**2 * counts.gain * float(blur.psf.square().sum())
    wide = blur.otf.conj() * torch.exp(-0.5 * WIDE**2 * blur.roughness)
    for _ in range(steps):
        seen = blur.forward(scene)
        variance = bridge(seen, blur).clamp(min=0).add_(counts.background)
        _excess(counts, recorded, seen, ratio)
        change, broad = (blur.filter(ratio, gain).mul_(pace) for gain in (blur.otf.conj(), wide))
        size = (change - broad).square_().mul_(variance).add_(1e-20)
        change.lerp_(broad, torch.div(pace, size, out=size).mul_(chance).clamp_(max=1))
        scene.addcmul_(change.clamp_(-1, 2), scene + counts.background)
    return scene


def _filled(light: Tensor, used: Tensor) -> Tensor:
    """The light with each unused pixel replaced by the mean of the used ones beside it."""
    steps = [(step, axis) for step in (-1, 1) for axis in (-2, -1)]
    total, number = (
        torch.stack([x.roll(*step) for step in steps]).sum(0) for x in (light * used, used)
    )
    return torch.lerp(total / (number + 1e-6), light, used)


def after(
    steps: int,
    counts: Counts,
    blur: Blur,
    tick: Callable[[], None],
    *,
    accelerated: bool = True,
    used: Tensor | None = None,
) -> Tensor:
    """The scene on the whole grid after so many iterations."""
    scenes = iterates(counts, blur, accelerated=accelerated, used=used)
    for _ in range(steps - 1):
        tick()
        next(scenes)
    return next(scenes)[0]


def ladder(
    counts: Counts, blur: Blur, rungs: Sequence[int], tick: Callable[[], None] = lambda: None
) -> tuple[Tensor, Tensor, Tensor]:
    """The frames after ascending numbers of iterations, the data's noise, and the last scene."""
    kept = []
    for done, (scene, seen) in enumerate(iterates(counts, blur), 1):
        tick()
        kept += [blur.crop(scene).clone()] * list(rungs).count(done)
        if done >= rungs[-1]:
            return torch.stack(kept), counts.deviation(seen), scene
    raise AssertionError


def held_out_mask(light: Tensor, fold: int = 0) -> Tensor:
    """Zero at a fixed random tenth of the pixels, and one elsewhere. Folds do not overlap."""
    generator = torch.Generator().manual_seed(0)
    draws = torch.rand(light.shape, generator=generator, device="cpu")
    return ((draws / HELD_OUT).floor() != fold).to(light)


def best_iterations(
    counts: Counts, blur: Blur, *, accelerated: bool = True, tick: Callable[[], None] = lambda: None
) -> int:
    """Stop once pixels that are held out gain less than half of what the fitted ones gain.

    Their own error is least a little later, when detail that the data hardly see has overgrown.
    """
    used = held_out_mask(counts.light)
    good = torch.ones_like(used) if counts.clipped is None else 1 - counts.clipped.to(used)
    groups = torch.stack([(1 - used) * good, used * good]).flatten(1)
    groups /= groups.sum(1, keepdim=True).clamp(min=1)
    most = MOST_ITERATIONS * (1 if accelerated else 6)
    before = (math.inf, math.inf)
    variance = float(groups[1] @ counts.deviation(counts.light).square().flatten())
    for done, (_, seen) in enumerate(iterates(counts, blur, accelerated=accelerated, used=used)):
        tick()
        errors = (seen - counts.light).square().flatten()
        hidden, fitted = (groups @ errors).tolist()
        gaining = before[0] - hidden > max(0.45 * (before[1] - fitted), 0)
        # On a coarse grid a pixel cannot be told from its neighbours, however little noise it has.
        gaining |= UNEXPLAINED * variance < fitted < 0.99 * before[1]
        if done > 1 and (done > most or not gaining):
            break
        before = hidden, fitted
    return done - 1
