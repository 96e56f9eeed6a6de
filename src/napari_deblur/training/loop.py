"""The training loop: a time budget, validation, and a checkpoint to resume from."""

import json
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from napari_deblur.network.model import Model
from napari_deblur.training.examples import FRAME, Example, Simulator

# Simulating an example costs about as much as learning from it, so each is used a few times.
POOL, FRESH = 1500, 1
CHECKPOINT_SECONDS = 120


@dataclass(frozen=True)
class Recipe:
    patch: int
    batch: int
    rate: float


RECIPES = {"compact": Recipe(112, 8, 1.5e-3), "paper": Recipe(101, 2, 2e-4)}


@dataclass(frozen=True)
class Status:
    """`gain` is the mean PSNR, in dB, over the best of each validation example's estimates."""

    step: int
    seconds: float
    gain: float


def fit(
    simulator: Simulator,
    validation: Sequence[Example],
    output: Path,
    *,
    seconds: float,
    device: torch.device,
    seed: int,
    rate: float = 1.0,
    report: Callable[[Status], None],
) -> Status:
    """Train `simulator.model` until `seconds` are spent, those of an interrupted run included."""
    model = simulator.model
    recipe = RECIPES[model.design.architecture]
    checkpoint = output.with_name(output.name + ".checkpoint")
    step, spent = _resume(model, checkpoint)
    model.net.to(device)
    learner = Learner(model, recipe.rate * rate)
    rng = np.random.default_rng([seed, step])
    start, saved, resumed = time.monotonic() - spent, spent, step
    gain = validate(model, validation, device)
    pool: list[Example] = []
    while (spent := time.monotonic() - start) < seconds:
        fresh = FRESH if len(pool) > POOL // 4 else recipe.batch // 2
        pool = [*pool[-POOL:], *(simulator.example(rng) for _ in range(fresh))]
        chosen = [pool[i] for i in rng.integers(len(pool), size=recipe.batch)]
        planes = torch.stack([_patch(example.planes, recipe.patch, rng) for example in chosen])
        noise = torch.tensor([example.noise for example in chosen], device=device)
        step += 1
        pace = min((step - resumed) / 30, 1, (1 - spent / seconds) / 0.6)
        learner.step(planes.to(device), noise, pace)
        if spent - saved > CHECKPOINT_SECONDS:
            gain, saved = validate(model, validation, device), spent
            _save_checkpoint(model, checkpoint, step, spent)
        report(Status(step, spent, gain))
    model.save(output)
    checkpoint.unlink(missing_ok=True)
    return Status(step, spent, validate(model, validation, device))


class Learner:
    """The loss and optimiser: the paper's for its network, and Muon on PSNR for the compact one."""

    def __init__(self, model: Model, rate: float) -> None:
        self.model, self.rate = model, rate
        self.paper = model.design.architecture == "paper"
        named = dict(model.net.named_parameters())
        inner = [] if self.paper else [p for n, p in named.items() if not n.startswith("head")]
        # Muon takes matrices, so it gets views of the convolutions' weights.
        self.matrices = [(weight, _matrix(weight.detach())) for weight in inner]
        others = [p for p in named.values() if all(p is not weight for weight in inner)]
        betas = (0.5, 0.999) if self.paper else (0.9, 0.99)
        self.optimisers: list[torch.optim.Optimizer] = [torch.optim.Adam(others, betas=betas)]
        if inner:
            views = [view for _, view in self.matrices]
            muon = torch.optim.Muon(views, weight_decay=0.03, adjust_lr_fn="match_rms_adamw")
            self.optimisers.append(muon)

    def step(self, planes: Tensor, noise: Tensor, pace: float) -> None:
        net = self.model.net.train()
        net.zero_grad()
        errors = _errors(self.model(planes[:, :-1], noise), planes[:, -1])
        loss = errors.mean() if self.paper else (errors + 3e-5).log().mean()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(net.parameters(), math.inf if self.paper else 1.0)
        for weight, view in self.matrices:
            assert weight.grad is not None
            view.grad = _matrix(weight.grad)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self.rate * (1 if self.paper else pace)
            optimiser.step()
        net.eval()


@torch.no_grad()
def validate(model: Model, examples: Iterable[Example], device: torch.device) -> float:
    gains = []
    for example in examples:
        planes = example.planes.to(device)
        fused = model(planes[None, :-1], planes.new_tensor([example.noise]))
        errors = _errors(torch.cat([fused, planes[:-1]]), planes[-1:])
        gains.append(10 * math.log10(float(errors[1:].min() / errors[0])))
    return float(np.mean(gains))


def _errors(images: Tensor, truth: Tensor) -> Tensor:
    return (images - truth).square().mean((-2, -1))


def _matrix(weight: Tensor) -> Tensor:
    return weight.permute(0, 2, 3, 1).view(len(weight), -1)


def _patch(planes: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    y, x = rng.integers(-8, FRAME - size + 9, size=2).clip(0, FRAME - size)
    patch = planes[:, y : y + size, x : x + size].rot90(int(rng.integers(4)), (1, 2))
    return patch.mT if rng.random() < 0.5 else patch


def _save_checkpoint(model: Model, path: Path, step: int, spent: float) -> None:
    weights = {name: value.contiguous().cpu() for name, value in model.net.state_dict().items()}
    partial = path.with_name(path.name + ".partial")
    state = {"step": step, "seconds": spent, "design": repr(model.design)}
    save_file(weights, partial, metadata={"state": json.dumps(state)})
    partial.replace(path)


def _resume(model: Model, path: Path) -> tuple[int, float]:
    if not path.exists():
        return 0, 0.0
    with safe_open(path, "pt") as file:
        state = json.loads(file.metadata()["state"])
    if state["design"] != repr(model.design):
        raise ValueError(
            f"{path} belongs to an unfinished run of another network, {state['design']}. "
            "Repeat that run's options, or delete the file to start afresh."
        )
    model.net.load_state_dict(load_file(path))
    return state["step"], state["seconds"]
