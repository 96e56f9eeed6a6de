"""Every Python example of the README and the manual, a page at a time."""

import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from distributed import LocalCluster
from scenes import OPTICS, photograph, photons

import napari_deblur as nd
from napari_deblur.cli.arguments import parser
from napari_deblur.training.specimens import specimen

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


class LocalQueue(LocalCluster):
    """Takes the place of a SLURM queue, on this machine."""

    def __init__(self, cores, processes, memory):
        super().__init__(n_workers=1, host="127.0.0.1", dashboard_address=None)

    def scale(self, n=1, jobs=None):
        return super().scale(n)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "dask_jobqueue", SimpleNamespace(SLURMCluster=LocalQueue))
    blurred, kernel, truth = photograph(96)
    iio.imwrite("photo.png", np.uint8(255 * blurred.clip(0, 1)))
    np.savetxt("kernel.csv", kernel, delimiter=",")
    Path("sharp").mkdir()
    tifffile.imwrite("sharp/a.tif", truth)
    psf = nd.optical_psf(spacing=(0.4, 0.15, 0.15), **OPTICS, shape=(11, 21, 21))
    beads = np.zeros((29, 70, 70))
    beads[14, 20, 20] = beads[14, 48, 50] = 1
    stack = specimen(np.random.default_rng(0), (16, 40, 40), "filaments")
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 0.4}
    for name, scene in (("stack.tif", stack), ("beads.tif", beads)):
        image = np.float32(photons(scene, psf, 300, 2)[0])
        tifffile.imwrite(name, image, imagej=True, resolution=[1 / 0.15] * 2, metadata=metadata)


@pytest.mark.usefixtures("files", "plugin")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page):
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    assert names["nd"] is nd


def test_shell_examples_parse():
    lines = (line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines())
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("napari-deblur ")]
    assert {parser().parse_args(command).command for command in commands} >= {"run", "train"}


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert set(nd.__all__) <= set(listed)
