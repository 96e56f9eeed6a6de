"""Correcting a microscope's PSF by a few physical terms, judged on pixels that the fit never saw."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from napari_deblur.operators.blur import Blur
from napari_deblur.psf.diffraction import intensity
from napari_deblur.psf.optics import Optics
from napari_deblur.solvers.richardson_lucy import Counts, after, held_out_mask

# The PSF for a vector of corrections, each scaled so that 0.1 is a slight one and 1 a severe one.
Family = Callable[[Tensor], Tensor]

ITERATIONS, ROUNDS, PROBE = 14, 4, 0.08
# The drop in the held-out error, in standard errors, that a new PSF has to show.
CONVINCING = 4.0
TERMS_3D = ("spherical", "coma_x", "coma_y", "astigmatism", "oblique_astigmatism")
TERMS_2D = ("defocus", "coma_x", "coma_y", "astigmatism", "oblique_astigmatism")


class Trial:
    """How well a PSF, after a fixed effort, explains a window's data."""

    def __init__(self, counts: Counts, tick: Callable[[], None]) -> None:
        self.counts, self.tick = counts, tick
        self.used = held_out_mask(counts.light)
        planes = counts.light.flatten(0, -3)
        smooth = functional.avg_pool2d(planes, 5, 1, 2, count_include_pad=False)
        self.weights = 1 / counts.deviation(smooth.view_as(counts.light))
        if counts.clipped is not None:
            self.weights *= ~counts.clipped

    def residual(self, psf: Tensor, reference: Tensor) -> Tensor:
        """In units of the noise. `reference` sets the grid, alike for every PSF."""
        blur = Blur(psf, self.counts.light.shape[1:], like=reference)
        scene = after(ITERATIONS, self.counts, blur, self.tick, used=self.used)
        return (self.counts.light - blur.forward(scene)) * self.weights

    def convinces(self, old: Tensor, new: Tensor, least: float) -> bool:
        """Whether the held-out error falls beyond chance, and by the share `least` or more."""
        hidden = self.used == 0
        drops = old[hidden].square() - new[hidden].square()
        chance = float(drops.std()) / math.sqrt(max(len(drops), 1))
        return float(drops.mean()) > max(
            CONVINCING * chance, least * float(old[hidden].square().mean())
        )


def fitted(
    trial: Trial, family: Family, starts: Tensor, low: Tensor, high: Tensor, least: float
) -> Tensor | None:
    """Gauss-Newton from the best of `starts`, the first being no correction; None if it fails."""
    given = family(starts[0])

    def residual(terms: Tensor) -> Tensor:
        return trial.residual(family(terms), given)

    def cost(values: Tensor) -> float:
        return float((values * trial.used).square().sum())

    tried = [residual(start) for start in starts]
    best = min(range(len(starts)), key=lambda n: cost(tried[n]))
    terms, present = starts[best], tried[best]
    for _ in range(ROUNDS):
        probes = (
            PROBE * torch.eye(len(terms), device="cpu") * torch.where(terms + PROBE > high, -1, 1)
        )
        slopes = torch.stack(
            [
                ((residual(terms + p) - present) * trial.used).flatten() / float(p.sum())
                for p in probes
            ]
        )
        curvature = (slopes @ slopes.T).cpu().double()
        curvature += 0.01 * curvature.diag().diag() + 1e-6 * torch.eye(len(terms), device="cpu")
        step = -torch.linalg.solve(curvature, (slopes @ present.flatten()).cpu().double()).float()
        step *= min(0.3 / (float(step.abs().max()) + 1e-9), 1)
        before, origin = cost(present), terms
        # The scene absorbs much of a wrong PSF, so the step is often too short.
        for length in (1.0, 2.0, 4.0):
            moved = (origin + length * step).clamp(low, high)
            if cost(values := residual(moved)) >= cost(present):
                break
            terms, present = moved, values
        if cost(present) > before * (1 - least / 2) or float((terms - origin).abs().max()) < 0.03:
            break
    return terms if trial.convinces(tried[0], present, least) else None


def fitted_optics(
    trial: Trial, optics: Optics, spacing: tuple[float, ...], shape: tuple[int, ...]
) -> Optics | None:
    """The optics with the aberrations and the effective NA that the data show, if they show any."""
    names = TERMS_3D if len(shape) == 3 else TERMS_2D
    # Light from beyond this reach is a smooth haze that the window cannot tell from the scene.
    sizes = [
        min(n, 2 * (size // 2) + 1, 65) | 1
        for n, size in zip(shape, trial.counts.light.shape[1:], strict=True)
    ]

    def corrected(terms: Tensor) -> Optics:
        *amounts, loss = terms.tolist()
        added = {n: optics.aberrations.get(n, 0) + a for n, a in zip(names, amounts, strict=True)}
        return replace(
            optics, na=optics.na * (1 - loss / 4), aberrations={**optics.aberrations, **added}
        )

    high = torch.tensor([1.6] * len(names) + [1.0], device="cpu")
    low = torch.tensor([-1.6] * len(names) + [0.0], device="cpu")
    starts = torch.zeros((3 if len(shape) == 3 else 2, len(high)), device="cpu")
    starts[1:, 0] = starts.new_tensor([0.5, -0.5][: len(starts) - 1])
    device = trial.counts.light.device
    terms = fitted(
        trial,
        lambda t: intensity(corrected(t), spacing, sizes, device=device),
        starts,
        low,
        high,
        0.002,
    )
    return None if terms is None else corrected(terms)


def fitted_shape(trial: Trial, psf: Tensor) -> Tensor | None:
    """A measured PSF stretched by up to a third along each axis, and in 3D made lopsided in depth."""
    bounds = torch.ones(psf.ndim + (psf.ndim == 3), device="cpu")
    # A narrower PSF always fits a little sooner, so it takes a marked gain to believe in one.
    terms = fitted(trial, lambda t: _reshaped(psf, t), 0 * bounds[None], -bounds, bounds, 0.05)
    return None if terms is None else _reshaped(psf, terms)


def _reshaped(psf: Tensor, terms: Tensor) -> Tensor:
    if not terms.any():
        return psf
    for axis, n in enumerate(psf.shape):
        offsets = torch.arange(n, device=psf.device) - n // 2
        stretch = 0.29 * float(terms[axis]) + 0.25 * float(terms[-1]) * offsets.sign() * (
            psf.ndim == 3 and axis == 0
        )
        mixing = torch.sinc(offsets[:, None] * torch.exp(-stretch)[:, None] - offsets)
        psf = torch.tensordot(mixing.to(psf), psf, ([1], [axis])).movedim(0, axis)  # type: ignore[arg-type]
    psf = psf.clamp(min=0)
    return psf / psf.sum()
