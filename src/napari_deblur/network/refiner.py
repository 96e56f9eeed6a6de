"""A small network that fuses several least-squares kernel estimates into one kernel."""

from functools import cache
from itertools import pairwise

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from napari_deblur.network.model import WEIGHTS

MAPS, FIGURES = 10, 5
STRIDE = 4


class Block(nn.Module):
    """A residual block that is steered by a summary of the whole kernel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.steering = nn.Sequential(
            nn.Linear(width + FIGURES, width), nn.GELU(), nn.Linear(width, width)
        )

    def forward(self, x: Tensor, focus: Tensor, figures: Tensor) -> Tensor:
        inner = self.first(x).relu()
        gains = self.steering(_summary(inner, focus, figures)).sigmoid()
        change: Tensor = self.second(inner * (2 * gains)[..., None, None])
        return x + change


class Refiner(nn.Module):
    """From maps (batch, MAPS, y, x) and figures (batch, FIGURES) to a better kernel.

    The first map is the present kernel. The new one has the same scale, and is not yet cut
    off at zero.
    """

    def __init__(self, widths: tuple[int, ...] = (32, 48, 64)) -> None:
        super().__init__()
        self.stem = nn.Conv2d(MAPS, widths[0], 3, padding=1)
        self.encoders = nn.ModuleList(Block(width) for width in widths)
        self.decoders = nn.ModuleList(Block(width) for width in widths)
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 2, 2) for a, b in pairwise(widths))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in pairwise(widths))
        self.head = nn.Conv2d(widths[0], 2, 3, padding=1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.get_parameter("bias"))

    def forward(self, maps: Tensor, figures: Tensor) -> Tensor:
        kernel = maps[:, :1]
        focus = functional.avg_pool2d(kernel, 5, 1, 2)
        x = self.stem(maps.contiguous(memory_format=torch.channels_last))
        x = self.encoders[0](x, focus, figures)
        skips = []
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            skips.append(x)
            x = encoder(down(x), focus, figures)
        for up, decoder in zip(self.ups[::-1], self.decoders[:0:-1], strict=True):
            x = up(decoder(x, focus, figures)) + skips.pop()
        x = self.decoders[0](x, focus, figures)
        factor, term = self.head(x).float().unbind(1)
        better: Tensor = kernel[:, 0] * (1 + factor) + 0.3 * term
        return better


def _summary(x: Tensor, focus: Tensor, figures: Tensor) -> Tensor:
    """The mean features near the kernel's weight, so that empty margins do not count."""
    weights = functional.avg_pool2d(focus, focus.shape[-1] // x.shape[-1])
    weights = (weights / weights.sum((-2, -1), keepdim=True)).to(x.dtype)
    return torch.cat([(x * weights).sum((-2, -1)), figures.to(x.dtype)], dim=1)


@cache
def shipped_refiner() -> Refiner:
    with torch.device("meta"):
        net = Refiner()
    weights = load_file(WEIGHTS / "refiner.safetensors")
    net.load_state_dict({name: value.float() for name, value in weights.items()}, assign=True)
    return net.eval()
