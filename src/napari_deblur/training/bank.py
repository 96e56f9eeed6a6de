"""Making the bank of mappings that `sharpen` ships with."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from napari_deblur.io.atomic import whole_file
from napari_deblur.operators.levels import measure_levels
from napari_deblur.psf.models import disk_psf, gaussian_psf
from napari_deblur.sharpening import bank
from napari_deblur.sharpening.bank import BLURS, NOISES, Canvas
from napari_deblur.sharpening.regression import fit_mapping
from napari_deblur.training.kernels import log_uniform
from napari_deblur.training.photographs import Plane

PATCH, TERMS, SIDE = 19, 3, 256
VIEWS, PATCHES_A_VIEW = 260, 250


@torch.no_grad()
def make_bank(
    images: Sequence[Plane],
    output: Path,
    report: Callable[[float], object],
    views: int = VIEWS,
    patch: int = PATCH,
) -> None:
    """Fit a mapping for each blur and noise level, and the regression that tells the blurs apart."""
    rng = np.random.default_rng(0)
    features, labels, mappings = [], [], []
    for number, (kind, width) in enumerate(BLURS):
        report(0.9 * number / len(BLURS))
        psf = (disk_psf(2 * width) if kind == "disk" else gaussian_psf(width or 0.1)).data
        # What is already sharp is the commonest case, and the one in which a mistake costs most.
        seen = [
            _view(images, torch.tensor(psf), patch, rng) for _ in range(views * (1 if width else 5))
        ]
        features.append(torch.cat([cells for cells, *_ in seen]))
        labels.append(torch.full((len(features[-1]),), number))
        if width:
            steps, blurred, sharp = (
                torch.cat(parts) for parts in list(zip(*seen, strict=True))[1:]
            )
            for step in range(len(NOISES)):
                chosen = (steps - step).abs().argsort()[: max(len(steps) // 6, 1)]
                mappings.append(fit_mapping(blurred[chosen], sharp[chosen], TERMS, ridge=3e-5))
    tensors = _fit_scores(torch.cat(features), torch.cat(labels), 25 * views)
    for side in ("left", "right"):
        stacked = torch.stack([getattr(mapping, side) for mapping in mappings])
        tensors[side] = stacked.unflatten(0, (len(BLURS) - 1, len(NOISES))).contiguous()
    with whole_file(output) as partial:
        save_file(tensors, partial)
    report(1.0)


def _view(
    images: Sequence[Plane], psf: Tensor, patch: int, rng: np.random.Generator
) -> tuple[Tensor, ...]:
    """Of one blurred crop: some cells' features, and some patches with their noise steps."""
    image = images[rng.integers(len(images))]
    image = np.pad(image, [(0, max(SIDE - n, 0)) for n in image.shape], "symmetric")
    y, x = (rng.integers(n - SIDE + 1) for n in image.shape)
    sharp = torch.from_numpy(image[None, y : y + SIDE, x : x + SIDE].copy())
    canvas = Canvas(sharp)
    blurred = canvas.planes(canvas.spectrum(sharp) * canvas.transfer(psf))
    noise = log_uniform(rng, 0.001, 0.025) * (rng.random() < (0.85 if psf.numel() > 9 else 0.5))
    blurred = blurred + noise * torch.from_numpy(
        rng.standard_normal(blurred.shape, dtype=np.float32)
    )
    measured = max(measure_levels(blurred).noise, 0.002)
    spectrum = canvas.spectrum(blurred)
    cells = bank.blur_features(canvas, spectrum, measured).flatten(0, 2)
    steps = bank.noise_step(bank.local_contrast(canvas, spectrum), measured)[0]
    ys, xs = torch.from_numpy(rng.integers(SIDE - patch + 1, size=(2, PATCHES_A_VIEW)))
    a, b = (plane[0].unfold(0, patch, 1).unfold(1, patch, 1)[ys, xs] for plane in (blurred, sharp))
    return (
        cells[rng.integers(len(cells), size=24)],
        steps[(ys + patch // 2) // 4, (xs + patch // 2) // 4],
        a,
        b,
    )


@torch.enable_grad()  # type: ignore[no-untyped-call]
def _fit_scores(features: Tensor, labels: Tensor, steps: int) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)
    weights = {}
    for layer, (a, b) in enumerate(pairwise((features.shape[1], 96, 64, len(BLURS)))):
        weights[f"weight{layer}"] = (
            torch.randn((b, a), generator=generator) / a**0.5
        ).requires_grad_()
        weights[f"bias{layer}"] = torch.zeros(b, requires_grad=True)
    optimiser = torch.optim.AdamW(weights.values(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps)
    for _ in range(steps):
        chosen = torch.randint(len(labels), (512,), generator=generator)
        optimiser.zero_grad()
        torch.autograd.backward(
            functional.cross_entropy(bank.blur_scores(weights, features[chosen]), labels[chosen])
        )
        optimiser.step()
        schedule.step()
    return {name: value.detach() for name, value in weights.items()}
