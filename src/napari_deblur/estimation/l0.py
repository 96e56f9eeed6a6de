"""One round of blind estimation with an L0 prior on gradients (Vasu et al. 2018, Eq. 8 and 9)."""

import torch
from torch import Tensor

from napari_deblur.estimation.kernel_fit import KernelFit
from napari_deblur.operators.blur import Blur
from napari_deblur.operators.edge import complete
from napari_deblur.operators.gradient import gradient
from napari_deblur.solvers.map_estimate import follow_edges


def interior(blur: Blur, kernel: Tensor, clipped: Tensor | None = None) -> Tensor:
    """One where a point's blur falls mostly on good pixels, zero on the rest of the grid."""
    mask = kernel.new_zeros(blur.shape)
    margins = [min(k // 4 + 1, n // 4) for k, n in zip(kernel.shape, blur.frame, strict=True)]
    mask[tuple(slice(m, n - m) for m, n in zip(margins, blur.frame, strict=True))] = 1
    if clipped is None:
        return mask
    return mask * (blur.adjoint(clipped.to(mask.dtype)) < 0.05)


def strong(edges: Tensor, threshold: float) -> Tensor:
    """Eq. 9: the gradients whose magnitude reaches `threshold`."""
    excess = torch.addcmul(edges[0].square(), edges[1], edges[1]).sub_(threshold**2)
    return edges * excess.sign_().clamp_(min=0)


def cartoon_edges(data: Tensor, blur: Blur, sparsity: float, start: Tensor | None = None) -> Tensor:
    """The gradients of a scene that explains the completed data with few, steep edges (Eq. 8).

    `start`, a restoration of the frame, takes the place of the first, edgeless estimate.
    """
    evidence = blur.fft(data).mul_(blur.otf.conj())
    scene = follow_edges(evidence, blur, data.new_zeros((2, *data.shape)), 8 * sparsity)
    if start is not None:
        blur.crop(scene).copy_(start)
    for threshold in (0.25, 0.16, 0.1, 0.065):
        edges = strong(gradient(scene, blur.axes), threshold)
        scene = follow_edges(evidence, blur, edges, sparsity / threshold**2)
    return strong(gradient(scene, blur.axes), 0.04)


def l0_fit(
    image: Tensor, kernel: Tensor, sparsity: float, start: Tensor | None = None
) -> KernelFit:
    """The equations for a better kernel, from a cartoon of the scene."""
    blur = Blur(kernel, image.shape[-2:])
    data = complete(image, blur, steps=3)
    edges = cartoon_edges(data, blur, sparsity, start)
    residual = gradient(data, blur.axes) - blur.filter(edges, blur.otf)
    return KernelFit(blur, edges * interior(blur, kernel), residual, kernel)


def pruned(kernel: Tensor, share: float) -> Tensor:
    """The kernel without its weights under `share` of the peak."""
    kept = torch.threshold(kernel, share * float(kernel.max()), 0.0)
    return kept / kept.sum()
