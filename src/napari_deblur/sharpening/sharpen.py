"""Matrix regression and then gradient evolution, on planes of about unit span."""

import torch
from torch import Tensor
from torch.nn import functional

from napari_deblur.sharpening import bank as banks
from napari_deblur.sharpening.bank import BLURS, CELL, Canvas
from napari_deblur.sharpening.evolution import enlarged, evolved
from napari_deblur.sharpening.regression import Mapping

# How far a pixel's result reaches: the blur's measure, and the filters behind that.
HALO = int(2 * banks.FAR + 2) * CELL
# The RMS of the change over that of the detail, up to which the change is made in full.
MOST_CHANGE = 1.5


def sharpened(
    image: Tensor,
    noise: float,
    mapping: Mapping | None,
    region: Tensor | None = None,
    *,
    evolve: bool = True,
) -> Tensor:
    """Sharpen (count, colours, y, x). The blur is measured within `region` (count, y, x)."""
    canvas = Canvas(image)
    spectra = canvas.spectrum(image)
    grey = spectra.mean(1)
    noise /= image.shape[1] ** 0.5
    bank = banks.shipped_bank(image.device)
    odds = banks.blur_scores(
        bank.weights, banks.blur_features(canvas, grey, noise, region)
    ).softmax(-1)
    width = enlarged((odds @ odds.new_tensor([width for _, width in BLURS]))[:, None], CELL, image)
    if mapping is not None:
        mapped = canvas.planes(spectra * canvas.transfer(mapping.kernel().to(image)))
    else:
        steps = banks.noise_step(banks.local_contrast(canvas, grey), noise * image.shape[1] ** 0.5)
        cells = torch.einsum("cyxb,bnf->cnfyx", odds, bank.mixtures)
        mixtures = torch.unflatten(
            enlarged(cells.flatten(1, 2), CELL // 4, steps), 1, cells.shape[1:3]
        )
        mixtures = (mixtures * banks.noise_shares(steps)[:, :, None]).sum(1)
        change = torch.zeros_like(image)
        for number, kernel in enumerate(bank.filters):
            share = enlarged(mixtures[:, number, None], 4, image)
            change.addcmul_(canvas.planes(spectra * canvas.transfer(kernel)), share)
        trust = _plausible(change, canvas.planes(grey * (1 - canvas.gaussian(5.0))), noise)
        mapped, width = torch.addcmul(image, change, trust), width * trust
    return evolved(mapped, image, width, canvas, grey) if evolve else mapped


def _plausible(change: Tensor, detail: Tensor, noise: float) -> Tensor:
    """Zero where the change dwarfs the detail that is there: a pattern was taken for blur."""
    energies = torch.stack([change.mean(1), detail], 1).square_()
    cells = banks.smoothed_cells(functional.avg_pool2d(energies, CELL, ceil_mode=True), banks.NEAR)
    ratio = (cells[:, :1] / (cells[:, 1:] + 20 * noise**2)).sqrt()
    return enlarged((2 - ratio / MOST_CHANGE).clamp(0, 1), CELL, change)


def feathered(region: Tensor, width: int) -> Tensor:
    """A weight that rises inwards from the rim of `region` (count, y, x), and is zero outside."""
    soft = region
    for axis in (-2, -1, -2, -1):
        padded = functional.pad(soft, (width // 2,) * 4, mode="replicate")
        soft = (
            padded.unfold(axis, width // 2 * 2 + 1, 1)
            .mean(-1)
            .narrow(-3 - axis, width // 2, region.shape[-3 - axis])
        )
    return ((soft - 0.4) / 0.6).clamp(0, 1) * region
