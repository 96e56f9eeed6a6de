"""The optimiser and its schedule."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import Tensor, nn


class Learner:
    """Muon for the inner convolutions and Adam for the rest, or the paper's plain Adam."""

    def __init__(self, net: nn.Module, rate: float, *, paper: bool = False) -> None:
        self.net, self.rate, self.paper, self.steps = net, rate, paper, 0
        _load_triton_apart()
        named = dict(net.named_parameters())
        inner = [p for name, p in named.items() if p.ndim > 3 and "head" not in name and not paper]
        # Muon takes matrices, so it gets views of the convolutions' channels-last weights.
        self.matrices = [(weight, _matrix(weight.detach())) for weight in inner]
        others = [p for p in named.values() if all(p is not weight for weight in inner)]
        betas = (0.5, 0.999) if paper else (0.9, 0.99)
        self.optimisers: list[torch.optim.Optimizer] = [torch.optim.Adam(others, betas=betas)]
        if inner:
            views = [view for _, view in self.matrices]
            muon = torch.optim.Muon(views, weight_decay=0.03, adjust_lr_fn="match_rms_adamw")
            self.optimisers.append(muon)

    def step(self, loss: Tensor, done: float) -> None:
        """Descend `loss`; `done` is the share of the run that has passed."""
        self.net.zero_grad()
        torch.autograd.backward(loss)
        self.steps += 1
        pace = 1.0 if self.paper else min(self.steps / 30, 1, (1 - done) / 0.8)
        size = nn.utils.clip_grad_norm_(self.net.parameters(), 1e6 if self.paper else 1.0)
        if not size.isfinite():
            return
        for weight, view in self.matrices:
            assert weight.grad is not None
            view.grad = _matrix(weight.grad)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self.rate * pace
            optimiser.step()


def _load_triton_apart() -> None:
    """Optimisers import Triton, which crashes if it binds to the LLVM of napari's OpenGL driver."""
    if sys.platform == "linux" and "OpenGL" in sys.modules and find_spec("triton"):
        flags = sys.getdlopenflags()
        sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
        try:
            import_module("triton")
        finally:
            sys.setdlopenflags(flags)


def _matrix(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1).view(len(weight), -1)
