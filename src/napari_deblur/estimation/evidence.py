"""What an image says about its kernel, as maps of the kernel's own size."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from napari_deblur.estimation.kernel_fit import KernelFit
from napari_deblur.estimation.l0 import cartoon_edges, interior, strong
from napari_deblur.network.model import Model
from napari_deblur.network.traits import psf_traits
from napari_deblur.operators.blur import Blur, Grid, core_reach
from napari_deblur.operators.edge import complete
from napari_deblur.operators.gradient import gradient
from napari_deblur.solvers.map_estimate import SPARSE, estimates_from, noise_lambdas

STRIDE = 7


@dataclass(frozen=True)
class Capture:
    """Windows (count, y, x) of a blurred image of unit span, with its noise level."""

    image: Tensor
    noise: float
    clipped: Tensor | None = None


class Evidence:
    """A restoration of the capture with the present kernel, and the fits that follow from it."""

    def __init__(self, capture: Capture, kernel: Tensor, model: Model | None) -> None:
        self.capture, self.kernel = capture, kernel
        self.blur = blur = Blur(kernel, capture.image.shape[-2:])
        self.data = complete(capture.image, blur, capture.clipped, steps=5)
        lambdas = model.lambdas(capture.noise) if model else noise_lambdas(capture.noise)[1:2]
        scenes = estimates_from(self.data, blur, lambdas, model.design.alpha if model else SPARSE)
        self.estimate = scenes[len(scenes) // 2]
        scene = self.estimate.clone()
        if model:
            noise = kernel.new_full((len(scene),), capture.noise)
            traits = psf_traits(kernel).expand(len(scene), -1)
            blur.crop(scene).copy_(model(blur.crop(scenes).transpose(0, 1), noise, traits))
        self.restored = blur.crop(scene)
        self.edges, self.observed = gradient(scene, blur.axes), gradient(self.data, blur.axes)
        self.trusted = interior(blur, kernel, capture.clipped)
        self.magnitudes = (self.edges.square().sum(0) * self.trusted).flatten()[::STRIDE].sqrt()

    def salient(self, share: float) -> Tensor:
        """The strongest `share` of the restoration's gradients."""
        return strong(self.edges, float(self.magnitudes.quantile(1 - share)))

    def residual(self, edges: Tensor) -> Tensor:
        return self.observed - self.blur.filter(edges, self.blur.otf)

    def fit(self, edges: Tensor, residual: Tensor | None = None) -> KernelFit:
        residual = self.residual(edges) if residual is None else residual
        return KernelFit(self.blur, edges * self.trusted, residual, self.kernel)

    @property
    def edge_pixels(self) -> int:
        return STRIDE * int((self.magnitudes > 2 * self.capture.noise).sum())

    @property
    def misfit(self) -> float:
        """The mean squared difference of the capture from its re-blurred classical estimate."""
        difference = self.blur.crop(self.data) - self.blur.forward(self.estimate)
        return float(difference.square().mean())

    @property
    def smoothness(self) -> float:
        """The weight of the gradient penalty in a Wiener filter for this capture."""
        return self.capture.noise**2 / (float(self.edges.square().mean()) + 1e-4)

    def inputs(self, first: Tensor, done: int) -> tuple[Tensor, Tensor]:
        """The refiner's maps and figures, `done` rounds after starting from the kernel `first`.

        A fit on strong edges alone moves far, but widens the kernel to account for the weak
        ones. A fit to the whole restoration's residual is nearly unbiased, but slow and noisy.
        """
        residual = self.residual(self.edges)
        many, few = self.salient(0.12), self.salient(0.025)
        whole = self.fit(self.edges, residual)
        cartoon = cartoon_edges(
            self.data, self.blur, 1e-3 + 0.05 * self.capture.noise, self.restored
        )
        steps = [3 * whole.step(), 3 * self.fit(few, residual).step()]
        steps += [2 * self.fit(edges).step() for edges in (many, few, cartoon)]
        # Ringing shows as side peaks in the autocorrelation of the restoration's gradients.
        echoes = whole.normal(self.kernel) / (whole.energy + 1e-12)
        scale = 3 / self.kernel.norm()
        faint = self.kernel / (self.kernel + 0.03 * self.kernel.max())
        kernels = torch.stack([self.kernel, first, *steps, (echoes - self.kernel) / 12]) * scale
        maps = torch.cat([kernels, faint[None], torch.ones_like(faint)[None]]).clamp_(-8, 8)
        roughness = float(
            self.edges.diff(dim=-1).square().sum() / (self.edges.square().sum() + 1e-12)
        )
        figures = [
            math.log(self.capture.noise / 0.008),
            min(math.log(whole.energy / 150 + 1e-3), 1.5),
            math.log(float(scale) / 15),
            2 * math.log(roughness + 0.05),
            2 / (1 + done / 2) - 1,
        ]
        return maps, maps.new_tensor(figures)


def expected_error(kernels: Tensor, truths: Tensor, smoothness: Tensor | float) -> Tensor:
    """The squared error of a photograph's Wiener restoration with each kernel, up to a factor."""
    grid = Grid([n + 16 for n in kernels.shape[-2:]], kernels)
    given, true = (grid.fft(k / (k.sum((-2, -1), keepdim=True) + 1e-6)) for k in (kernels, truths))
    spectrum = 1 / ((grid.roughness + 0.01) * (1 + 0.5 * grid.roughness))
    penalty, power = smoothness * grid.roughness, true.abs() ** 2
    wrong = torch.view_as_real(given - true).square().sum(-1) / (power + 3 * penalty + 1e-3)
    return (spectrum * (wrong + 0.4 * penalty / (power + penalty + 1e-9) + 2e-4)).sum((-2, -1))


def on_canvas(kernel: Tensor, size: int) -> Tensor:
    """A square of `size` around the kernel's origin, cut or padded with zeros."""
    before = [size // 2 - n // 2 for n in kernel.shape]
    after = [size - n - b for n, b in zip(kernel.shape, before, strict=True)]
    return functional.pad(kernel, (before[1], after[1], before[0], after[0]))


def canvas_size(kernel: Tensor) -> int:
    """The side of a square that holds the kernel with room to grow."""
    return max(8 * math.ceil((2.2 * max(core_reach(kernel, 0.03)) + 7) / 8), 16)
