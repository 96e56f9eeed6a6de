"""The Wiener filter, with a gradient penalty as the scene's spectrum."""

import torch
from torch import Tensor

from napari_deblur.operators.blur import Blur
from napari_deblur.operators.edge import complete


def best_balance(image: Tensor, blur: Blur, noise: float) -> float:
    """The `balance` of ``|k*x - y|² + balance |∇x|²`` under which the image is most likely."""
    spectrum = blur.fft(complete(image, blur))
    area = image.shape[-len(blur.shape) :].numel()
    power = (spectrum.abs().square() / area).reshape(-1, blur.power.numel()).mean(0)[1::7]
    passed = (blur.power / blur.roughness).flatten()[1::7]
    candidates = torch.logspace(-6, 2, 49, device=image.device)
    costs = []
    for balance in candidates:
        variance = noise**2 * (1 + passed / balance)
        costs.append((variance.log() + power / variance).mean())
    return float(candidates[torch.stack(costs).argmin()])
