"""Making the bank of mappings that `sharpen` ships with."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from napari_deblur.io.atomic import whole_file
from napari_deblur.operators.levels import measure_levels
from napari_deblur.psf.models import disk_psf, gaussian_psf
from napari_deblur.sharpening import bank
from napari_deblur.sharpening.bank import BLURS, CELL, NOISES, Canvas
from napari_deblur.sharpening.regression import Mapping, fit_mapping
from napari_deblur.training.kernels import log_uniform
from napari_deblur.training.photographs import Plane, pattern

PATCH, TERMS, SIDE = 19, 3, 256
VIEWS, PATCHES_A_VIEW, CELLS_A_VIEW = 260, 250, 24
# RMS errors under these hardly count: of a view that was sharp, and of one that was blurred.
HARMLESS = (0.01, 0.004)


class View(NamedTuple):
    """A crop (1, y, x), and its blurred copy with that one's spectrum, noise and noise steps."""

    sharp: Tensor
    blurred: Tensor
    spectrum: Tensor
    noise: float
    steps: Tensor


@torch.no_grad()
def make_bank(
    images: Sequence[Plane],
    output: Path,
    report: Callable[[float], object],
    views: int = VIEWS,
    patch: int = PATCH,
) -> None:
    """Fit a mapping for each blur and noise level, and then the regression that blends them."""
    rng = np.random.default_rng(0)
    canvas = Canvas(torch.zeros((SIDE, SIDE)))
    psfs = (disk_psf(2 * n) if kind == "disk" else gaussian_psf(n or 0.1) for kind, n in BLURS)
    otfs = [canvas.transfer(torch.tensor(psf.data)) for psf in psfs]
    mappings: list[Mapping] = []
    for number, otf in enumerate(otfs[1:]):
        report(0.4 * number / len(BLURS))
        seen = [_view(_crop(images, rng), canvas, otf, rng) for _ in range(views)]
        mappings += _mappings(seen, patch, rng)
    left, right = (
        torch.unflatten(torch.stack([getattr(m, side) for m in mappings]), 0, (-1, len(NOISES)))
        for side in ("left", "right")
    )
    filters, mixtures = bank.mixed_filters(left, right)
    responses, lessons = canvas.transfer(filters), []
    for number, otf in enumerate(otfs):
        report(0.4 + 0.5 * number / len(BLURS))
        # What is already sharp is the commonest case, and the one in which a mistake costs most.
        for _ in range(views * (1 if number else 5)):
            crop = _drawing(rng) if rng.random() < 0.08 else _crop(images, rng)
            crop = crop * pattern(rng, SIDE, 0.9) if rng.random() < 0.08 else crop
            view = _view(crop, canvas, otf, rng)
            view = view if number else view._replace(sharp=view.blurred)
            lesson = _lesson(view, canvas, responses, mixtures, rng)
            lessons.append((*lesson, torch.tensor(number)))
    features, forms, labels = (torch.stack(parts) for parts in zip(*lessons, strict=True))
    weights = _fit_scores(features, forms, labels, 25 * views)
    with whole_file(output) as partial:
        save_file(weights | {"left": left.contiguous(), "right": right.contiguous()}, partial)
    report(1.0)


def _crop(images: Sequence[Plane], rng: np.random.Generator) -> Plane:
    image = images[int(rng.integers(len(images)))]
    image = np.pad(image, [(0, max(SIDE - n, 0)) for n in image.shape], "symmetric")
    y, x = (rng.integers(n - SIDE + 1) for n in image.shape)
    return image[y : y + SIDE, x : x + SIDE].copy()


def _drawing(rng: np.random.Generator) -> Plane:
    """A few flat discs and half planes, for images such as charts that have no texture."""
    places = np.indices((SIDE, SIDE))
    image = np.zeros((SIDE, SIDE), np.float32)
    for number in range(int(log_uniform(rng, 1, 12))):
        arms = places - rng.uniform(0.1, 0.9, (2, 1, 1)) * SIDE
        angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.6 else rng.integers(4) * np.pi / 2
        depth = arms[0] * np.cos(angle) + arms[1] * np.sin(angle)
        depth = depth if rng.random() < 0.5 else log_uniform(rng, 8, 80) - np.hypot(*arms)
        image += ((rng.random() if number else 1) - image) * (0.5 + depth).clip(0, 1)
    return image


def _view(crop: Plane, canvas: Canvas, otf: Tensor, rng: np.random.Generator) -> View:
    sharp = torch.from_numpy(crop[None])
    noise = log_uniform(rng, 0.001, 0.025) * (rng.random() < 0.75)
    blurred = canvas.planes(canvas.spectrum(sharp) * otf)
    blurred = blurred + noise * torch.from_numpy(rng.standard_normal(sharp.shape, dtype=np.float32))
    spectrum = canvas.spectrum(blurred)
    measured = max(measure_levels(blurred).noise, bank.LEAST_NOISE)
    steps = bank.noise_step(bank.local_contrast(canvas, spectrum), measured)
    return View(sharp, blurred, spectrum, measured, steps)


def _mappings(views: Sequence[View], patch: int, rng: np.random.Generator) -> list[Mapping]:
    """For each noise level, the mapping of the patches that are nearest to it."""
    samples = []
    for view in views:
        ys, xs = torch.from_numpy(rng.integers(SIDE - patch + 1, size=(2, PATCHES_A_VIEW)))
        planes = torch.cat([view.blurred, view.sharp]).unfold(1, patch, 1).unfold(2, patch, 1)
        samples.append(
            (view.steps[0, (ys + patch // 2) // 4, (xs + patch // 2) // 4], *planes[:, ys, xs])
        )
    steps, blurred, sharp = (torch.cat(parts) for parts in zip(*samples, strict=True))
    nearest = ((steps - n).abs().argsort()[: len(steps) // 6] for n in range(len(NOISES)))
    return [fit_mapping(blurred[chosen], sharp[chosen], TERMS, ridge=3e-5) for chosen in nearest]


def _lesson(
    view: View, canvas: Canvas, responses: Tensor, mixtures: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Some cells' features, and the quadratic form that gives any blend's error in each."""
    ys, xs = torch.from_numpy(rng.integers(SIDE // CELL, size=(2, CELLS_A_VIEW)))

    def cells(planes: Tensor) -> Tensor:
        return planes.unfold(1, CELL, CELL).unfold(2, CELL, CELL)[:, ys, xs].flatten(2)

    shares = functional.interpolate(bank.noise_shares(view.steps), SIDE)[0]
    parts = cells(shares)[:, None] * cells(canvas.planes(view.spectrum * responses))
    errors = (torch.tensordot(mixtures, parts, 2) - cells(view.sharp - view.blurred)).transpose(
        0, 1
    )
    features = bank.blur_features(canvas, view.spectrum, view.noise)[0, ys, xs]
    return features, errors @ errors.mT / CELL**2


@torch.enable_grad()
def _fit_scores(features: Tensor, forms: Tensor, labels: Tensor, steps: int) -> dict[str, Tensor]:
    """Maximise each view's PSNR. Naming the blur as well keeps the scores a measure of width."""
    generator = torch.Generator().manual_seed(0)
    weights = {}
    for layer, (a, b) in enumerate(pairwise((features.shape[-1], 96, 64, len(BLURS)))):
        drawn = torch.randn((b, a), generator=generator) / a**0.5
        weights[f"weight{layer}"] = drawn.requires_grad_()
        weights[f"bias{layer}"] = torch.zeros(b, requires_grad=True)
    optimiser = torch.optim.AdamW(weights.values(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps)
    for _ in range(steps):
        chosen = torch.randint(len(labels), (32,), generator=generator)
        scores, blurs = bank.blur_scores(weights, features[chosen]), labels[chosen]
        odds = scores.softmax(-1)[..., None, :]
        errors = ((odds @ forms[chosen]) * odds).sum((-2, -1)).mean(1)
        loss = (errors + torch.where(blurs == 0, *HARMLESS) ** 2).log().mean()
        naming = functional.cross_entropy(scores.mT, blurs[:, None].expand(-1, CELLS_A_VIEW))
        optimiser.zero_grad()
        torch.autograd.backward(loss + 0.15 * naming)
        optimiser.step()
        schedule.step()
    return {name: value.detach() for name, value in weights.items()}
