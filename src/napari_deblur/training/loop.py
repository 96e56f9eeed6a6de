"""The training loop: a time budget, validation, and a checkpoint to resume from."""

import json
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

from napari_deblur.io.atomic import whole_file
from napari_deblur.io.image import reading
from napari_deblur.network.model import Design, Model
from napari_deblur.operators.blur import last_axes
from napari_deblur.training.example import Example, Source, spare_cores, stream
from napari_deblur.training.learner import Learner

POOL = 1200
MOST_CHECKPOINT_SECONDS = 120


@dataclass(frozen=True)
class Recipe:
    patch: tuple[int, ...]
    batch: int
    rate: float
    # Simulating an example costs more than learning from it, so each is used several times.
    fresh: float

    @classmethod
    def of(cls, design: Design, cores: int) -> Recipe:
        """A GPU takes a large batch as quickly as a small one, if spare `cores` can feed it."""
        if design.architecture == "paper":
            return cls((101, 101), 2, 2e-4, 1.0)
        scale = min(max(cores, 1), 8)
        rate = 1e-3 * scale ** (1 / 3)
        if design.ndim == 2:
            return cls((112 if scale == 1 else 144,) * 2, 8 * scale, rate, 0.5 * scale**0.7)
        return cls((24, 40, 40) if scale == 1 else (28, 56, 56), 3 * scale, rate, 0.2 * scale**0.4)


@dataclass(frozen=True)
class Status:
    """How far training is.

    Attributes
    ----------
    step, seconds
        Done so far, those of an interrupted run included.
    gain
        At the last validation, the mean PSNR in dB over the best of each example's estimates.
    """

    step: int
    seconds: float
    gain: float


def fit(
    source: Source,
    validation: Sequence[Example],
    output: Path,
    *,
    seconds: float,
    device: torch.device,
    seed: int,
    rate: float = 1.0,
    report: Callable[[Status], object],
) -> Status:
    """Train `source.model` until `seconds` are spent, and save it."""
    model = source.model
    recipe = Recipe.of(model.design, spare_cores(device))
    checkpoint = output.with_name(output.name + ".checkpoint")
    step, spent = _resume(model, checkpoint)
    model.net.to(device)
    learner = Learner(model.net, recipe.rate * rate, paper=model.design.architecture == "paper")
    rng = np.random.default_rng([seed, step])
    gain = validate(model, validation, device)
    start, saved = time.monotonic() - spent, spent
    pool: list[Example] = []
    examples = stream(source, [seed, step], device)
    while (spent := time.monotonic() - start) < seconds or not step:
        fresh = recipe.fresh * (1 if len(pool) > min(400 * recipe.fresh, POOL // 2) else 4)
        count = max(int(fresh + rng.random()), not pool)
        pool = [*pool[-POOL:], *islice(examples, count)]
        chosen = [pool[i] for i in rng.integers(len(pool), size=recipe.batch)]
        planes = torch.stack([_patch(one.planes, recipe.patch, rng) for one in chosen])
        traits = torch.stack([one.traits for one in chosen])
        model.net.train()
        images = model(planes[:, :-2], planes[:, -2], traits)
        model.net.eval()
        learner.step(_loss(model.design, images, planes), min(spent / seconds, 0.999))
        step += 1
        if spent - saved > min(MOST_CHECKPOINT_SECONDS, seconds / 8):
            gain, saved = validate(model, validation, device), spent
            _save_checkpoint(model, checkpoint, step, spent)
        report(Status(step, spent, gain))
    model.save(output)
    checkpoint.unlink(missing_ok=True)
    return Status(step, spent, validate(model, validation, device))


def _loss(design: Design, images: Tensor, planes: Tensor) -> Tensor:
    """The paper's squared error for its network, and each example's PSNR for the others."""
    noise, truth = planes[:, -2], planes[:, -1]
    errors = _mean_square(images - truth)
    if design.architecture == "paper":
        return errors.mean()
    if design.solver == "map":
        return (errors + 3e-5).log().mean()
    # Bright parts rule the PSNR. This term keeps the light of dim objects too.
    pool = functional.avg_pool2d if design.ndim == 2 else functional.avg_pool3d
    local, light = (pool(x[:, None], 4, 2)[:, 0] for x in (images - truth, truth.abs() + noise))
    floor = 0.01 * _mean_square(noise)
    return (errors + floor).log().mean() + 0.4 * (
        _mean_square(local / light.sqrt()) + floor
    ).log().mean()


@torch.no_grad()
def validate(model: Model, examples: Iterable[Example], device: torch.device) -> float:
    gains = []
    for example in examples:
        planes, traits = example.planes.to(device), example.traits.to(device)
        fused = model(planes[None, :-2], planes[None, -2], traits[None])
        errors = _mean_square(torch.cat([fused, planes[:-2]]) - planes[-1:]) + 1e-12
        gains.append(10 * math.log10(float(errors[1:].min() / errors[0])))
    return float(np.mean(gains))


def _mean_square(values: Tensor) -> Tensor:
    return values.square().flatten(1).mean(1)


def _patch(planes: Tensor, size: Sequence[int], rng: np.random.Generator) -> Tensor:
    # Drawing past the ends shows the frame's edge more often than chance would.
    room = np.subtract(planes.shape[1:], size)
    starts = rng.integers(-4, room + 5).clip(0, room)
    patch = planes[last_axes(slice(a, a + n) for a, n in zip(starts, size, strict=True))]
    patch = patch.flip([axis for axis in range(1, patch.ndim) if rng.random() < 0.5])
    return patch.mT if rng.random() < 0.5 else patch


def _save_checkpoint(model: Model, path: Path, step: int, spent: float) -> None:
    weights = {name: value.contiguous().cpu() for name, value in model.net.state_dict().items()}
    state = {"step": step, "seconds": spent, "design": repr(model.design)}
    with whole_file(path) as partial:
        save_file(weights, partial, metadata={"state": json.dumps(state)})


def _resume(model: Model, path: Path) -> tuple[int, float]:
    if not path.exists():
        return 0, 0.0
    with reading(path), safe_open(path, "pt") as file:
        state = json.loads(file.metadata()["state"])
        if state["design"] != repr(model.design):
            raise ValueError(
                f"it belongs to an unfinished run of another network, {state['design']}. "
                "Repeat that run's options, or delete the file to start afresh."
            )
        model.net.load_state_dict(load_file(path))
    return state["step"], state["seconds"]
