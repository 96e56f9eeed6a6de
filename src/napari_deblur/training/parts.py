"""Remaking the shipped parts that are not restoration models."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file

from napari_deblur.io.atomic import whole_file
from napari_deblur.io.read import find_images
from napari_deblur.network.model import load_model
from napari_deblur.network.refiner import Refiner
from napari_deblur.training.bank import make_bank
from napari_deblur.training.photographs import Camera
from napari_deblur.training.refiner import fit_refiner
from napari_deblur.training.train import sharp_scenes

PARTS = ("refiner", "bank")


def remake(
    part: str,
    images: Sequence[str],
    output: Path,
    seconds: float,
    seed: int,
    report: Callable[[float], object],
) -> None:
    """Every tenth image is left out, for choosing settings on."""
    scenes = sharp_scenes(find_images(images), 2)
    planes = [
        plane for n, scene in enumerate(scenes) if n % 10 or len(scenes) == 1 for plane in scene
    ]
    if part == "bank":
        make_bank(planes, output, report, views=max(round(seconds), 8))
        return
    torch.manual_seed(seed)
    net = Refiner()
    camera = Camera(planes, load_model("photograph"))
    fit_refiner(
        net, camera, seconds=seconds, seed=seed, report=lambda _, spent, __: report(spent / seconds)
    )
    with whole_file(output) as partial:
        save_file(
            {name: value.half().contiguous() for name, value in net.state_dict().items()}, partial
        )
