"""Two searches for a PSF's corrections. Each gives back its start unless held-out pixels agree."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from napari_deblur.estimation.trial import Fit, Trial, convinces

ROUNDS, PROBE, LONGEST_STEP, SETTLED, MOST_ABERRATION = 5, 0.02, 0.4, 0.03, 1.6
# A pull towards no correction. It holds the terms that a dense specimen leaves open.
DOUBT = 0.02
# A step that multiplies the misfit by this is not following an aberration.
ASTRAY = 1.1
# The share of the held-out error that a change of width has to remove. A smooth specimen is
# predicted up to 1% better by a PSF that is too wide.
WIDTH_GAIN = 0.012


def by_phase(trial: Trial, start: Fit, free: Sequence[int], least: float) -> Fit:
    """Correct the `free` terms by the phase of the OTF, if that removes the share `least`.

    The least misfit is found at too small an aberration, because a stronger OTF converges
    sooner. What is unconverged has no phase, though, and a wrong phase calls for rings that a
    non-negative scene cannot hold. So only the change in phase is set against the residual.
    """
    basis = torch.eye(len(start.terms), device="cpu")[list(free)]
    fit, stride, last = start, 2.0, None
    for _ in range(ROUNDS):
        step = _phase_step(trial, fit, basis) - DOUBT * basis @ fit.terms
        if last is not None:
            # The scene absorbs a part of the error. How much shows in how the steps shrink.
            shrunk = float((last[0] - step) @ last[1] / last[1].square().sum())
            stride = min(1 / max(shrunk, 1e-3), 2 * stride, 8)
        move = step * min(stride, LONGEST_STEP / (float(step.abs().max()) + 1e-9))
        if float(move.abs().max()) < SETTLED:
            break
        moved = trial.run((fit.terms + move @ basis).clamp(-MOST_ABERRATION, MOST_ABERRATION))
        before, after = (trial.fine(one.residual).square().sum() for one in (fit, moved))
        if after > ASTRAY * before:
            break
        fit, last = moved, (step, move)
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
    return step


def by_width(trial: Trial, start: Tensor, paths: Iterable[Tensor]) -> Tensor:
    """Walk along each path, whose rows are added to the terms, while cross-validation gains.

    A narrower PSF always fits the used pixels better, so only held-out ones can tell a width.
    A second fold of them has to confirm it. A volume is too large to run to convergence, where
    speed alone could win; there the given PSF gets over twice the iterations.
    """
    effort, rival = (70, 70) if trial.given.ndim == 2 else (24, 56)
    terms, least = start, float(trial.least_errors(start, effort, 0).sum())
    for path in paths:
        for further in terms + path:
            error = float(trial.least_errors(further, effort, 0).sum())
            if error < 0.998 * least:
                terms, least = further, error
            elif error > (1.005 if effort == rival else 0.998) * least:
                break
    if terms is start:
        return start
    errors = trial.least_errors(start, rival, 1), trial.least_errors(terms, effort, 1)
    return terms if convinces(*errors, WIDTH_GAIN) else start
