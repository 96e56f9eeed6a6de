"""Two searches for a PSF's corrections. Each gives back its start unless held-out pixels agree."""

from collections.abc import Iterable, Sequence
from itertools import chain

import torch
from torch import Tensor

from napari_deblur.estimation.trial import Fit, Trial, convinces, softened

ROUNDS, PROBE, LONGEST_STEP, SETTLED, MOST_ABERRATION = 5, 0.02, 0.4, 0.03, 1.6
# A pull towards no correction. It holds the terms that a dense specimen leaves open.
DOUBT = 0.02
# Steps that multiply the misfit by this are not following an aberration.
ASTRAY = 1.15
# The share of the held-out error that a change of width has to remove; and the share that no
# specimen's smoothness accounts for.
WIDTH_GAIN, BEYOND_SMOOTHNESS = 0.012, 0.2
# The most iterations for a new PSF and for the given one. A volume is too large to run to
# convergence, where speed alone could win, so there the given one gets over twice as many.
EFFORTS = {2: (70, 70), 3: (24, 56)}


def by_phase(trial: Trial, start: Fit, free: Sequence[int], least: float) -> Fit:
    """Correct the `free` terms by the phase of the OTF, if that removes the share `least`.

    The least misfit is found at too small an aberration, because a stronger OTF converges
    sooner. What is unconverged has no phase, though, and a wrong phase calls for rings that a
    non-negative scene cannot hold. So only the change in phase is set against the residual.
    """
    basis = torch.eye(len(start.terms), device="cpu")[list(free)]
    fit, stride, steps = start, 2.0, [_phase_step(trial, start, basis)]
    limit = ASTRAY * trial.fine(start.residual).square().sum()
    for _ in range(ROUNDS):
        move = steps[-1] * min(stride, LONGEST_STEP / (float(steps[-1].abs().max()) + 1e-9))
        if float(move.abs().max()) < SETTLED:
            break
        moved = trial.run((fit.terms + move @ basis).clamp(-MOST_ABERRATION, MOST_ABERRATION))
        if trial.fine(moved.residual).square().sum() > limit:
            break
        fit = moved
        steps.append(_phase_step(trial, fit, basis))
        # The scene absorbs a part of the error. How much shows in how the steps shrink.
        shrunk = float((steps[-2] - steps[-1]) @ move / move.square().sum())
        stride = min(1 / max(shrunk, 1e-3), 2 * stride, 8)
    if steps[-1].norm() > 0.5 * max(float(step.norm()) for step in steps):
        return start  # A real aberration would have been used up by now.
    return fit if convinces(trial.held_out(start), trial.held_out(fit), least) else start


def _phase_step(trial: Trial, fit: Fit, basis: Tensor) -> Tensor:
    blur, rows = fit.blur, []
    seen = blur.fft(fit.scene) * blur.otf * 1j / (PROBE * (blur.power + 1e-10))
    for direction in basis:
        trial.tick()
        turn = (blur.transfer(trial.family(fit.terms + PROBE * direction)) * blur.otf.conj()).imag
        rows.append(trial.fine(blur.crop(blur.ifft(seen * turn)) * trial.weights).flatten())
    changes = torch.stack(rows)
    normal = (changes @ changes.T).cpu()
    normal += torch.diag(0.01 * normal.diag() + 1e-6)
    slope = changes @ trial.fine(fit.residual * trial.used).flatten()
    step: Tensor = torch.linalg.solve(normal, slope.cpu())
    return step - DOUBT * basis @ fit.terms


def by_width(trial: Trial, start: Tensor, paths: Iterable[Tensor]) -> Tensor:
    """Walk along each path, whose rows are added to the terms, while cross-validation gains.

    A narrower PSF always fits the used pixels better, so only held-out ones can tell a width.
    """
    effort, rival = EFFORTS[trial.given.ndim]
    terms, least = start, float(trial.least_errors(trial.family(start), effort, 0).sum())
    for path in paths:
        for further in terms + path:
            error = float(trial.least_errors(trial.family(further), effort, 0).sum())
            if error < 0.998 * least:
                terms, least = further, error
            elif error > (1.005 if effort == rival else 0.998) * least:
                break
    return confirmed(trial, start, terms)


def confirmed(trial: Trial, start: Tensor, terms: Tensor) -> Tensor:
    """The `terms`, if they beat `start` on a second fold of held-out pixels.

    A smooth specimen is predicted better by any PSF that is too wide, so they must also beat
    the start when that is merely softened.
    """
    if terms.equal(start):
        return start
    effort, rival = EFFORTS[trial.given.ndim]
    given, new = trial.family(start), trial.least_errors(trial.family(terms), effort, 1)
    old = trial.least_errors(given, rival, 1)
    if convinces(old, new, BEYOND_SMOOTHNESS):
        return terms
    others = chain([old], (trial.least_errors(psf, rival, 1) for psf in softened(given)))
    return terms if all(convinces(errors, new, WIDTH_GAIN) for errors in others) else start
