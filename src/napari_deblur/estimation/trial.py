"""Trying a microscope's PSFs on a window of data, a part of which is held out."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from napari_deblur.operators.blur import Blur, Grid
from napari_deblur.operators.levels import smoothed
from napari_deblur.solvers.richardson_lucy import Counts, after, held_out_mask, iterates

# The PSF for a vector of corrections, each scaled so that 0.1 is a slight one and 1 a severe one.
Family = Callable[[Tensor], Tensor]

ITERATIONS, PATIENCE = 18, 5
# The drop in the held-out error, in standard errors, that a new PSF has to show.
CONVINCING = 4.0


class Fit(NamedTuple):
    """Corrections, the scene that their PSF gives, and its residual in units of the noise."""

    terms: Tensor
    blur: Blur
    scene: Tensor
    residual: Tensor


class Trial:
    """How well a family's PSFs explain the data; the terms `none` are no correction."""

    def __init__(
        self, counts: Counts, family: Family, none: Tensor, tick: Callable[[], None]
    ) -> None:
        self.counts, self.family, self.given, self.tick = counts, family, family(none), tick
        self.used = held_out_mask(counts.light)
        self.weights = 1 / counts.deviation(smoothed(counts.light, 5))
        if counts.clipped is not None:
            self.weights *= ~counts.clipped
        # Along the window's rim, most of the misfit is the unknown scene past it.
        for axis, n in enumerate(counts.light.shape[1:], 1):
            rim = min(n // 10, 8)
            self.weights.narrow(axis, 0, rim).zero_()
            self.weights.narrow(axis, n - rim, rim).zero_()

    def run(self, terms: Tensor) -> Fit:
        """A deconvolution of a fixed effort, from the used pixels."""
        blur = self._blur(self.family(terms))
        scene = after(ITERATIONS, self.counts, blur, self.tick, used=self.used)
        return Fit(terms, blur, scene, (self.counts.light - blur.forward(scene)) * self.weights)

    def fine(self, image: Tensor) -> Tensor:
        """The used pixels without their low frequencies, where haze from past the window lies."""
        return (image - smoothed(image, 9)) * self.used

    def held_out(self, fit: Fit) -> Tensor:
        """The squared errors of the pixels that were not used."""
        return fit.residual[(self.used == 0) & (self.weights > 0)].square()

    def least_errors(self, psf: Tensor, iterations: int, fold: int) -> Tensor:
        """The squared errors of one fold of held-out pixels, at the iteration that suits them."""
        used = held_out_mask(self.counts.light, fold)
        hidden = ((used == 0) & (self.weights > 0)).nonzero(as_tuple=True)
        light, weights, errors = self.counts.light[hidden], self.weights[hidden], []
        for _, seen in islice(iterates(self.counts, self._blur(psf), used=used), iterations):
            self.tick()
            errors.append(((light - seen[hidden]) * weights).square())
            if len(errors) > PATIENCE and errors[-1].sum() > errors[-PATIENCE].sum():
                break
        return min(errors, key=lambda squares: float(squares.sum()))

    def _blur(self, psf: Tensor) -> Blur:
        return Blur(psf, self.counts.light.shape[1:], like=self.given)


def softened(psf: Tensor) -> Iterator[Tensor]:
    """The PSF under Gaussians in the plane: round ones and, in 2D, long ones at four angles."""
    padded = functional.pad(psf, [12] * 4)
    grid = Grid(padded.shape[-2:], psf)
    down, across = grid.frequencies
    shapes = [width**2 * (down**2 + across**2) for width in (0.5, 0.75, 1.1, 1.7, 2.8, 5)]
    if psf.ndim == 2:
        lines = down, across, (down + across) / math.sqrt(2), (down - across) / math.sqrt(2)
        shapes += [(width * line) ** 2 for line in lines for width in (2, 4.5)]
    return (grid.filter(padded, torch.exp(-shape / 2)).clamp_(min=0) for shape in shapes)


def convinces(before: Tensor, after: Tensor, least: float) -> bool:
    """Whether squared errors fell beyond chance, and by the share `least` or more."""
    drops = before - after
    if len(drops) < 30:
        return False
    chance = float(drops.std()) / math.sqrt(len(drops))
    return float(drops.mean()) > max(CONVINCING * chance, least * float(before.mean()))
