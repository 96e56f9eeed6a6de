import imageio.v3 as iio
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scenes import photograph, psnr
from scipy import ndimage
from skimage import data

import napari_deblur as nd
from napari_deblur.cli.main import main
from napari_deblur.network.model import Design, Model, load_model
from napari_deblur.network.refiner import Refiner
from napari_deblur.sharpening import bank
from napari_deblur.training.bank import make_bank
from napari_deblur.training.learner import Learner
from napari_deblur.training.photographs import Camera
from napari_deblur.training.train import PRESETS


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sharp").mkdir()
    for name in ("camera", "astronaut", "coins"):
        iio.imwrite(tmp_path / "sharp" / f"{name}.png", getattr(data, name)())
    return tmp_path / "sharp"


@pytest.mark.parametrize("seed", range(4))
def test_noisy_kernels_keep_the_centroid(seed):
    kernel = photograph(seed=seed)[1]
    noisy = nd.noisy_kernel(kernel, seed=seed)
    margin = (len(noisy) - len(kernel)) // 2
    np.testing.assert_allclose(
        np.subtract(ndimage.center_of_mass(noisy), margin),
        ndimage.center_of_mass(kernel),
        atol=0.01,
    )
    assert 0.02 < np.abs(noisy - nd.noisy_kernel(kernel, depth=0)).sum() < 0.15


def test_examples_are_registered():
    camera, rng = (
        Camera([np.float32(data.camera() / 255)], Model(Design()), errors="real"),
        np.random.default_rng(0),
    )
    for _ in range(5):
        planes = camera.example(rng).planes.numpy()[:, 20:-20, 20:-20]
        scores = {
            shift: psnr(np.roll(planes[0], shift, (0, 1))[2:-2, 2:-2], planes[-1][2:-2, 2:-2])
            for shift in [(0, 0), (0, 2), (0, -2), (2, 0), (-2, 0)]
        }
        assert max(scores, key=scores.get) == (0, 0)


def test_the_papers_network_has_its_size_and_learns():
    torch.manual_seed(0)
    model = Model(PRESETS["paper"])
    assert sum(p.numel() for p in model.net.parameters()) == pytest.approx(9.7e6, rel=0.01)
    truth = torch.tensor(photograph()[2][60:108, 60:76]).float().reshape(3, 16, 16)
    estimates = truth[:, None] + 0.05 * torch.randn(3, 3, 16, 16)
    learner, losses = Learner(model.net.train(), 2e-4, paper=True), []
    for _ in range(12):
        losses.append((model(estimates, torch.ones(3), torch.ones(3, 1)) - truth).square().mean())
        learner.step(losses[-1], 0)
    assert losses[-1] < 0.6 * losses[1]


def test_training_resumes_after_a_kill_and_its_model_restores(folder, tmp_path):
    output, steps = tmp_path / "m.safetensors", []

    def kill(status):
        steps.append(status.step)
        if output.with_name("m.safetensors.checkpoint").exists():
            raise KeyboardInterrupt

    options = {"psf": nd.disk_psf(3), "minutes": 0.15, "inputs": 2, "alpha": 2}
    with pytest.raises(KeyboardInterrupt):
        nd.train(folder, output, **options, progress=kill)
    assert not output.exists()
    before = len(steps)
    nd.train(folder, output, **options, progress=lambda status: steps.append(status.step))
    assert steps[before] == steps[before - 1] + 1
    design = load_model(output).design
    assert (len(design.strengths), design.alpha) == (2, 2)
    blurred, kernel, truth = photograph(96)
    assert (
        psnr(nd.deblur(blurred, kernel, model=output, refine=False).image, truth)
        > psnr(blurred, truth) + 2
    )
    with pytest.raises(ValueError, match="overwrite"):
        nd.train(folder, output)


def test_fine_tuning_leaves_the_shipped_model_alone(folder, tmp_path):
    shipped = load_model("fluorescence-2d").net.head.weight.clone()
    output = tmp_path / "m.safetensors"
    assert (
        main(
            [
                "train",
                str(folder),
                "-o",
                str(output),
                "--model",
                "fluorescence-2d",
                "--minutes",
                "0.03",
            ]
        )
        == 0
    )
    assert torch.equal(load_model("fluorescence-2d").net.head.weight, shipped)
    assert 0 < (load_model(output).net.head.weight - shipped).abs().max() < 0.01


def test_the_refiner_and_the_bank_can_be_remade(folder, tmp_path):
    output = tmp_path / "r.safetensors"
    assert (
        main(["train", str(folder), "-o", str(output), "--model", "refiner", "--minutes", "0.03"])
        == 0
    )
    assert not Refiner().load_state_dict(load_file(output)).missing_keys
    make_bank([np.float32(data.camera() / 255)], output, lambda _: None, views=2, patch=7)
    assert load_file(output).keys() == load_file(bank.PATH).keys()
