"""Correcting a microscope's PSF by a few terms: aberrations, or the shape of a measured one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from napari_deblur.estimation.searches import by_phase, by_width, confirmed
from napari_deblur.estimation.trial import Trial
from napari_deblur.operators.blur import corner
from napari_deblur.psf.beads import full_widths
from napari_deblur.psf.diffraction import intensity
from napari_deblur.psf.optics import Optics
from napari_deblur.solvers.richardson_lucy import Counts

LOPSIDED = ("coma_x", "coma_y", "astigmatism", "oblique_astigmatism")
# The shares of the held-out error that a correction has to remove. A specimen's own shapes can
# mimic a little coma or astigmatism.
SPHERICAL_GAIN, LOPSIDED_GAIN = 0.002, 0.04
# The overlap (Bhattacharyya) from which a modelled PSF can stand in for a measured one.
ALIKE = 0.9


def fitted_optics(
    counts: Counts,
    optics: Optics,
    spacing: tuple[float, ...],
    shape: tuple[int, ...],
    tick: Callable[[], None],
) -> Optics | None:
    """The optics with the aberrations and the effective NA that the data show, if they show any."""
    volume = len(shape) == 3
    names = ("spherical" if volume else "defocus", *LOPSIDED)
    # Light from beyond this reach is a smooth haze that the window cannot tell from the scene.
    pairs = zip(shape, counts.light.shape[1:], strict=True)
    sizes = [min(n, 2 * (size // 2) + 1, 65) | 1 for n, size in pairs]

    def corrected(terms: Tensor) -> Optics:
        *amounts, loss = terms.tolist()
        added = {n: optics.aberrations.get(n, 0) + a for n, a in zip(names, amounts, strict=True)}
        aberrations = {**optics.aberrations, **added}
        return replace(optics, na=optics.na * (1 - loss / 4), aberrations=aberrations)

    def family(terms: Tensor) -> Tensor:
        return intensity(corrected(terms), spacing, sizes, device=counts.light.device)

    basis = torch.eye(len(names) + 1, device="cpu")
    trial = Trial(counts, family, 0 * basis[0], tick)
    fit, paths = trial.run(0 * basis[0]), [_path(basis[-1], 0.25, 4)]
    if volume:
        fit = by_phase(trial, fit, [0], SPHERICAL_GAIN)
        terms = by_phase(trial, fit, range(len(names)), LOPSIDED_GAIN).terms
    else:  # In a plane, only coma turns the OTF's phase.
        terms = confirmed(trial, fit.terms, by_phase(trial, fit, [1, 2], LOPSIDED_GAIN).terms)
        astigmatic = (_path(way * term, 0.1, 8) for term in basis[3:5] for way in (1, -1))
        paths = [_path(basis[0], 0.1, 15)[1:], *astigmatic, *paths]
    terms = by_width(trial, terms, paths)
    return corrected(terms) if terms.any() else None


def fitted_shape(counts: Counts, psf: Tensor, tick: Callable[[], None]) -> Tensor | None:
    """A measured PSF, stretched or shrunk by up to half and, in 3D, given spherical aberration."""
    aberrated = _lookalike(psf) if psf.ndim == 3 else None

    def family(terms: Tensor) -> Tensor:
        *stretches, spherical = terms.tolist()
        return _stretched(aberrated(spherical) if aberrated and spherical else psf, stretches)

    terms = torch.zeros(psf.ndim + 1, device="cpu")
    trial = Trial(counts, family, terms, tick)
    if aberrated:
        terms = by_phase(trial, trial.run(terms), [3], 5 * SPHERICAL_GAIN).terms
    if psf.ndim == 3:
        directions, step = terms.new_tensor([(1, 0, 0, 0), (0, 1, 1, 0)]), 0.35
    else:
        directions, step = terms.new_tensor([(1, 1, 0), (0.5, -0.5, 0)]), 0.2
    paths = (_path(way * one, step, round(1.4 / step)) for one in directions for way in (-1, 1))
    terms = by_width(trial, terms, paths)
    return family(terms) if terms.any() else None


def _lookalike(psf: Tensor) -> Callable[[float], Tensor] | None:
    """The PSF as spherical aberration changes an objective of its widths, if one is like it."""
    centre = [n // 2 for n in psf.shape]
    sizes = [n | 1 for n in psf.shape]
    window = corner(psf.shape)
    for modality in ("widefield", "confocal"):
        optics, fine = Optics(1.2, 0.52, 1.33, modality), (0.06, 0.03, 0.03)
        model = intensity(optics, fine, (41, 25, 25)).numpy()
        steps = fine * full_widths(model, (20, 12, 12)) / full_widths(psf.cpu().numpy(), centre)
        if not (steps < 2.5 * np.array(optics.nyquist)[[0, 1, 1]]).all():
            continue
        model_of = partial(intensity, optics, steps.tolist(), sizes, device=psf.device)
        ideal = model_of()[window]
        if float((ideal * psf).sqrt().sum()) > ALIKE:
            return lambda amount: psf + model_of({"spherical": amount})[window] - ideal
    return None


def _path(direction: Tensor, step: float, count: int) -> Tensor:
    return torch.outer(step * torch.arange(1, count + 1, device="cpu"), direction)


def _stretched(psf: Tensor, amounts: Sequence[float]) -> Tensor:
    for axis, (n, amount) in enumerate(zip(psf.shape, amounts, strict=True)):
        offsets = torch.arange(n, device=psf.device) - n // 2
        mixing = torch.sinc(offsets[:, None] * math.exp(-0.29 * amount) - offsets)
        psf = (psf.movedim(axis, -1) @ mixing.to(psf).T).movedim(-1, axis)
    psf = psf.clamp(min=0)
    return psf / psf.sum()
