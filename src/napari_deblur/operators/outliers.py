"""Pixels that break the blur model: hot or dead ones, and clipped ones."""

import torch
from torch import Tensor
from torch.nn import functional

from napari_deblur.operators.levels import Levels


def mend_hot_pixels(image: Tensor, psf: Tensor, noise: float) -> Tensor:
    """In place, replace lone pixels that are sharper than `psf` allows; return their indices.

    The image has about unit span, and its last two axes are a plane.
    """
    least = max(10 * noise, 0.1)
    height, width = image.shape[-2:]
    if min(height, width) < 3 or (steepness := _steepness(psf)) > 6:  # A point would look hot.
        return torch.zeros((0, image.ndim), dtype=torch.long, device=image.device)
    places = torch.nonzero(image.diff(append=image[..., -2:-1]).abs_() > least)
    *leading, y, x = places.T[..., None]
    ring = places.new_tensor([(-1, -1, -1, 0, 0, 1, 1, 1), (-1, 0, 1, -1, 1, -1, 0, 1)])
    # Neighbours past the frame are mirrored back into it.
    rows, columns = (
        n - (n - (a + r).abs()).abs()
        for a, r, n in ((y, ring[0], height - 1), (x, ring[1], width - 1))
    )
    around, value = image[(*leading, rows, columns)], image[(*leading, y, x)][:, 0]
    low, high = around.aminmax(dim=1)
    allowed = least + (high - low) * (2 * steepness - 1)
    hot = torch.maximum(value - high, low - value) > allowed
    image[tuple(places[hot].T)] = around[hot].median(dim=1).values
    return places[hot]


def _steepness(psf: Tensor) -> float:
    """How many times brighter than its brightest neighbour in the plane a point's image is."""
    plane = functional.pad(psf.reshape(-1, *psf.shape[-2:]).amax(0), (1, 1, 1, 1))
    y, x = divmod(int(plane.argmax()), plane.shape[1])
    peak, second = plane[y - 1 : y + 2, x - 1 : x + 2].flatten().topk(2).values
    return float(peak / (second + 1e-12))


def saturation_level(image: Tensor, levels: Levels) -> float | None:
    """The value at which the camera clipped: the maximum, if pixels pile up there."""
    top = float(image.max())
    count = int((image == top).sum())
    if top <= levels.offset:
        return None
    # Few grey levels also pile up, but then the next one down is the commoner.
    width = max(0.003 * levels.span, 3 * levels.noise)
    if count < 5 or count < 0.2 * int((image > top - width).sum()):
        return None
    if levels.noise > 0.2 * levels.span:
        return None
    # A plateau in a drawing is not clipped, and a drawing has no noise.
    rest = image[..., ::7, 1:]
    flat = (rest == image[..., ::7, :-1])[rest < top]
    return top if flat.numel() and float(flat.float().mean()) < 0.7 else None


def grown(mask: Tensor, reach: int) -> Tensor:
    """The mask with everything within `reach` pixels of it in each plane."""
    planes = mask.reshape(-1, *mask.shape[-2:]).float()
    for box in ((2 * reach + 1, 1), (1, 2 * reach + 1)):
        planes = functional.max_pool2d(planes, box, 1, (box[0] // 2, box[1] // 2))
    return planes.view(mask.shape) > 0


def painted_over(image: Tensor, holes: Tensor) -> Tensor:
    """The image with its holes filled smoothly from around them, plane by plane."""

    def filled(pair: Tensor) -> Tensor:
        """From planes (count, 2, y, x) of weighted values and of their weights."""
        values, weights = pair[:, :1], pair[:, 1:]
        if max(pair.shape[-2:]) == 1:
            return values / (weights + 1e-12)
        rows, columns = (-(-n // 2) for n in pair.shape[-2:])
        coarse = filled(functional.adaptive_avg_pool2d(pair, (rows, columns)))
        around = functional.interpolate(coarse, pair.shape[-2:], mode="bilinear")
        return torch.lerp(around, values / (weights + 1e-12), (2 * weights).clamp(max=1))

    known = (~holes).to(image)
    pair = torch.stack([image * known, known], -3)
    return filled(pair.reshape(-1, *pair.shape[-3:])).view(image.shape)
