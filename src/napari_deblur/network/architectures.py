"""Networks from estimates (batch, strengths, y, x) and their noise level (batch) to an image."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

# Brings gradients of a unit-span image to about unit size.
GAIN = 16.0


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _conv(width, width), _conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(x).relu_())
        return change.add_(x)


class CompactNet(nn.Module):
    """A U-Net that corrects the middle estimate, working at half resolution and below.

    It sees only differences and has no biases, so an offset passes through it and scaling
    the estimates and their noise scales the result.
    """

    def __init__(self, inputs: int = 3, widths: Sequence[int] = (48, 96, 128)) -> None:
        super().__init__()
        self.stride = 2 ** len(widths)
        self.stem = _conv(4 * (inputs + 2), widths[0])
        self.encoders = nn.ModuleList(Block(width) for width in widths)
        self.decoders = nn.ModuleList(Block(width) for width in widths)
        steps = list(pairwise(widths))
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 2, 2, bias=False) for a, b in steps)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2, bias=False) for a, b in steps)
        self.head = _conv(widths[0], 4)
        nn.init.zeros_(self.head.weight)

    def forward(self, estimates: Tensor, noise: Tensor) -> Tensor:
        base = estimates[:, estimates.shape[1] // 2, None]
        features = torch.cat(
            [
                estimates.diff(dim=1),
                base.diff(dim=-2, append=base[..., -1:, :]),
                base.diff(dim=-1, append=base[..., -1:]),
                4 * noise.reshape(-1, 1, 1, 1).expand_as(base),
            ],
            dim=1,
        ).mul_(GAIN)
        x = functional.pixel_unshuffle(features, 2).contiguous(memory_format=torch.channels_last)
        x = self.encoders[0](self.stem(x))
        skips = []
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            skips.append(x)
            x = encoder(down(x))
        for up, decoder in zip(self.ups[::-1], self.decoders[:0:-1], strict=True):
            x = up(decoder(x)).add_(skips.pop())
        change = functional.pixel_shuffle(self.head(self.decoders[0](x)), 2)
        return torch.add(base, change.float(), alpha=1 / GAIN)[:, 0]


class PaperNet(nn.Module):
    """The network of Vasu et al. 2018, section 4.2."""

    stride = 1

    def __init__(self, inputs: int = 3, widths: Sequence[int] = (64, 128, 512)) -> None:
        super().__init__()
        narrow, medium, wide = widths
        self.extractors = nn.ModuleList(self._layers(1, narrow, medium) for _ in range(inputs))
        self.discriminator = self._layers(inputs * medium, *[wide] * 4, medium, narrow, 1)

    @staticmethod
    def _layers(*widths: int) -> nn.Sequential:
        stages = ((_conv(a, b), nn.BatchNorm2d(b), nn.ReLU()) for a, b in pairwise(widths))
        return nn.Sequential(*(layer for stage in stages for layer in stage))

    def forward(self, estimates: Tensor, noise: Tensor) -> Tensor:
        features = [net(estimates[:, i, None]) for i, net in enumerate(self.extractors)]
        image: Tensor = self.discriminator(torch.cat(features, dim=1))
        return image[:, 0].float()


ARCHITECTURES: dict[str, type[CompactNet] | type[PaperNet]] = {
    "compact": CompactNet,
    "paper": PaperNet,
}
