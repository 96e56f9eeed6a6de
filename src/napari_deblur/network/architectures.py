"""Networks from estimates (batch, strengths, *space), their noise and PSF traits to an image."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from napari_deblur.network.traits import TRAITS

# Brings gradients of a unit-span image to about unit size.
GAIN = 16.0
CONTEXT = 48


def _conv(inputs: int, outputs: int, ndim: int = 2) -> nn.Conv2d | nn.Conv3d:
    return (nn.Conv2d if ndim == 2 else nn.Conv3d)(inputs, outputs, 3, padding=1, bias=False)


class Block(nn.Module):
    """A residual block whose channels the PSF's traits turn up or down."""

    def __init__(self, width: int, ndim: int) -> None:
        super().__init__()
        self.first, self.second = _conv(width, width, ndim), _conv(width, width, ndim)
        self.gains = nn.Linear(CONTEXT, width)
        nn.init.zeros_(self.gains.weight)
        nn.init.ones_(self.gains.bias)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        gains = self.gains(context).reshape(len(x), -1, *[1] * (x.ndim - 2))
        inner = self.first(x).relu_()
        change: Tensor = self.second(inner * gains if inner.requires_grad else inner.mul_(gains))
        return change.add_(x)


class CompactNet(nn.Module):
    """A U-Net that corrects the middle estimate, working at half resolution and below.

    It has no biases, so scaling the estimates and their noise scales the result. It sees only
    differences, so that an offset passes through it, unless it is told the `brightness`.
    """

    def __init__(self, inputs: int, widths: Sequence[int], ndim: int, brightness: bool) -> None:
        super().__init__()
        self.strides = (2 ** (len(widths) - 1), *[2 ** len(widths)] * 2)[-ndim:]
        self.brightness = brightness
        self.context = nn.Sequential(
            nn.Linear(TRAITS, CONTEXT), nn.GELU(), nn.Linear(CONTEXT, CONTEXT), nn.GELU()
        )
        self.stem = _conv(4 * (inputs + 2 + brightness), widths[0], ndim)
        self.encoders = nn.ModuleList(Block(width, ndim) for width in widths)
        self.decoders = nn.ModuleList(Block(width, ndim) for width in widths)
        down = nn.Conv2d if ndim == 2 else nn.Conv3d
        up = nn.ConvTranspose2d if ndim == 2 else nn.ConvTranspose3d
        self.downs = nn.ModuleList(down(a, b, 2, 2, bias=False) for a, b in pairwise(widths))
        self.ups = nn.ModuleList(up(b, a, 2, 2, bias=False) for a, b in pairwise(widths))
        self.head = _conv(widths[0], 4, ndim)
        nn.init.zeros_(self.head.weight)

    def forward(self, estimates: Tensor, noise: Tensor, traits: Tensor) -> Tensor:
        base = estimates[:, estimates.shape[1] // 2]
        features = [
            *estimates.diff(dim=1).unbind(1),
            base.diff(dim=-2, append=base[..., -1:, :]),
            base.diff(dim=-1, append=base[..., -1:]),
            4 * noise,
            *[base / 4] * self.brightness,
        ]
        context = self.context(traits)
        x = self.encoders[0](self.stem(_fold(features, context.dtype).mul_(GAIN)), context)
        skips = []
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            skips.append(x)
            x = encoder(down(x), context)
        for up, decoder in zip(self.ups[::-1], self.decoders[:0:-1], strict=True):
            x = up(decoder(x, context)).add_(skips.pop())
        change = self.head(self.decoders[0](x, context)).movedim(1, -1).unflatten(-1, (2, 2))
        return torch.add(base, change.transpose(-3, -2).reshape(base.shape), alpha=1 / GAIN)


def _fold(features: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """Each 2 × 2 square of pixels as four channels, laid out channels-last."""
    *leading, height, width = shape = features[0].shape
    folded = features[0].new_empty(
        (*leading, height // 2, width // 2, len(features), 2, 2), dtype=dtype
    )
    for number, feature in enumerate(features):
        squares = feature.expand(shape).reshape(*leading, height // 2, 2, width // 2, 2)
        folded[..., number, :, :] = squares.transpose(-3, -2)
    return folded.flatten(-3).movedim(-1, 1)


class PaperNet(nn.Module):
    """The network of Vasu et al. 2018, section 4.2."""

    strides = (1, 1)

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        narrow, medium, wide = widths
        self.extractors = nn.ModuleList(self._layers(1, narrow, medium) for _ in range(inputs))
        self.discriminator = self._layers(inputs * medium, *[wide] * 4, medium, narrow, 1)

    @staticmethod
    def _layers(*widths: int) -> nn.Sequential:
        stages = ((_conv(a, b), nn.BatchNorm2d(b), nn.ReLU()) for a, b in pairwise(widths))
        return nn.Sequential(*(layer for stage in stages for layer in stage))

    def forward(self, estimates: Tensor, noise: Tensor, traits: Tensor) -> Tensor:
        features = [net(estimates[:, i, None]) for i, net in enumerate(self.extractors)]
        image: Tensor = self.discriminator(torch.cat(features, dim=1))
        return image[:, 0].float()
