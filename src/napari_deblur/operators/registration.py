"""The shift between the images that two kernels for one blur give."""

import torch
from torch import Tensor

from napari_deblur.operators.blur import Grid, fast_shape


def kernel_offset(kernel: Tensor, reference: Tensor) -> Tensor:
    """How far `kernel` lies from `reference`, in pixels along each axis.

    Centroids follow faint tails. This is the shift at which an image blurred by `reference`
    and deconvolved with `kernel` matches the scene best, for a scene with a 1/f spectrum.
    """
    sizes = [2 * max(a, b) + 16 for a, b in zip(kernel.shape, reference.shape, strict=True)]
    grid = Grid(fast_shape(sizes), kernel)
    given = grid.transfer(kernel)
    passed = given * grid.transfer(reference).conj() / (given.abs() ** 2 + 0.02 * grid.roughness)
    passed /= grid.roughness + 0.01
    match = grid.kernel(passed, grid.shape)
    peak = torch.stack(torch.unravel_index(match.argmax(), match.shape))
    offset = (peak - peak.new_tensor(grid.shape) // 2).to(kernel.dtype)
    passed[..., 1:] *= 2
    frequencies = grid.frequency_vectors.flatten(1)
    for _ in range(4):
        turned = passed.flatten() * torch.exp(1j * (offset @ frequencies))
        curvature = (frequencies**2 @ turned.real).clamp(min=1e-9)
        offset -= (frequencies @ turned.imag / curvature).clamp(-0.5, 0.5)
    return offset
