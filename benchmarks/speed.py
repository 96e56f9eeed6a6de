"""Time to a given quality beside the peers, and the cost of each interface, all in one run.

pip install -r benchmarks/requirements.txt
python benchmarks/speed.py [--plot docs/images/speed.png]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import torch
from scipy import ndimage, signal
from scoring import Array, heading, psnr, row, timed
from simulation import OFFSET, acquire, padded_plain, widefield
from skimage import data, restoration

import napari_deblur as nd
from napari_deblur.cli.main import main as command_line
from napari_deblur.layers.convert import KEY
from napari_deblur.network.model import Model
from napari_deblur.training.kernels import shake_kernel
from napari_deblur.training.specimens import specimen
from napari_deblur.training.train import PRESETS

Curve = list[tuple[float, float]]
KERNEL = shake_kernel(np.random.default_rng(0), 17).astype(np.float32)


def photograph(shape: Sequence[int]) -> Array:
    scene = np.pad(data.camera() / 255, [(0, n) for n in shape], "symmetric")[
        : shape[0], : shape[1]
    ]
    noise = np.random.default_rng(0).normal(0, 0.005, shape)
    return np.asarray(signal.fftconvolve(scene, KERNEL, "same") + noise, np.float32).clip(0)


def peers(image: Array, psf: Array) -> dict[str, tuple[Callable[[int], Any], tuple[int, ...]]]:
    """Each one's deconvolution by its number of iterations, and the numbers to try.

    All get float32 data less the camera's offset, which we have to find ourselves.
    """
    from RedLionfishDeconv import doRLDeconvolutionFromNpArrays as red_lionfish

    light = (image - OFFSET).clip(0)
    found: dict[str, tuple[Callable[[int], Any], tuple[int, ...]]] = {
        "scikit-image": (
            lambda n: restoration.richardson_lucy(light, psf, n, clip=False) + OFFSET,
            (10, 100),
        ),
        "padded plain": (
            lambda n: next(islice(padded_plain(image, psf), n - 1, None)).numpy(),
            (10, 30, 100),
        ),
    }
    if image.ndim == 3:
        found["RedLionfish"] = (
            lambda n: red_lionfish(light, psf, niter=n, method="cpu") + OFFSET,
            (10, 30, 60, 100),
        )
    return found


def race(shape: Sequence[int], spacing: Sequence[float]) -> dict[str, Curve]:
    """Seconds and dB gained, for each method on simulated widefield filaments at 300 photons."""
    psf, margins = widefield(spacing), (10, 24, 24)[-len(shape) :]
    sizes = [n + 2 * m for n, m in zip(shape, margins, strict=True)]
    scene = specimen(np.random.default_rng(9200), sizes, "filaments", spacing[0] / spacing[-1])
    image, truth = acquire(scene, psf, 300, margins)

    def point(work: Callable[[], Any], repeats: int = 1) -> tuple[float, float]:
        result, seconds = timed(work, repeats)
        return seconds, psnr(result, truth) - psnr(image, truth)

    curves = {
        name: [point(partial(solve, n)) for n in counts]
        for name, (solve, counts) in peers(image, np.array(psf)).items()
    }
    ours = (
        partial(nd.richardson_lucy, image, psf, num_iter=n)
        for n in (1, 2, 3, 4, 6, 8, 10, 12, 15, 20)
    )
    return curves | {
        "richardson_lucy": [point(work, 2) for work in ours],
        "restore": [point(lambda: nd.restore(image, psf), 2)],
        "deblur": [point(lambda: nd.deblur(image, psf).image)],
    }


def compare(name: str, ours: float, theirs: float) -> None:
    row(name, ours, theirs, f"{theirs / ours:.2f}×")


def in_turns(*works: Callable[[], Any], rounds: int = 5) -> list[float]:
    """Each one's shortest time. Taking turns lets a busy machine slow them alike."""
    return list(np.min([[timed(work)[1] for work in works] for _ in range(rounds)], axis=0))


def against_peers(races: dict[str, dict[str, Curve]]) -> None:
    for name, curves in races.items():
        for peer in sorted(curves.keys() & {"scikit-image", "padded plain", "RedLionfish"}):
            at_best = peer == "RedLionfish"
            seconds, gain = max(curves[peer], key=lambda point: point[at_best])
            ours = min((t for t, g in curves["richardson_lucy"] if g >= gain), default=np.inf)
            target = "at its best" if at_best else "at 100 iterations"
            compare(
                f"`richardson_lucy`, {name}, to {peer} {target} ({gain:+.1f} dB)", ours, seconds
            )
    name, curves = list(races.items())[-1]
    for method in ("restore", "deblur"):
        [(seconds, gain)] = curves[method]
        label = f"`{method}`, {name} ({gain:+.1f} dB); 100 of scikit-image"
        compare(label, seconds, curves["scikit-image"][-1][0])


def photographs() -> None:
    def seconds(work: Callable[..., Any], *arguments: Any) -> float:
        return timed(partial(work, *arguments), 3)[1]

    large = photograph((2048, 2048))
    whole = seconds(nd.restore, large, KERNEL)
    compare(
        "`restore`, 2048²; 30 of scikit-image",
        whole,
        timed(lambda: restoration.richardson_lucy(large, KERNEL, 30))[1],
    )
    small, paper = photograph((512, 512)), Model(PRESETS["paper"]).net
    with torch.no_grad():
        alone = timed(lambda: paper(torch.rand(1, 3, 512, 512), torch.ones(1), torch.ones(1)))[1]
    compare("`restore`, 512²; the paper's network alone", seconds(nd.restore, small, KERNEL), alone)
    given = nd.noisy_kernel(KERNEL, seed=0)
    compare("`refine_psf`, 2048²; `restore`", seconds(nd.refine_psf, large, given), whole)
    frames, single = np.stack([photograph((256, 256))] * 200), photograph((3620, 3620))
    compare(
        "`restore`, 200 frames of 256²; one image of 3620²",
        *in_turns(*(partial(nd.restore, x, KERNEL) for x in (frames, single)), rounds=2),
    )
    sizes = (partial(nd.restore, photograph(n), KERNEL) for n in ((1021, 2039), (1024, 2048)))
    compare("`restore`, 1021 × 2039; 1024 × 2048", *in_turns(*sizes))
    soft = (ndimage.gaussian_filter(photograph((n, n)), 1.5) for n in (512, 1619, 5120))
    times = in_turns(*(partial(nd.sharpen, x) for x in soft), rounds=3)
    compare("`sharpen`, 512²; ten times the pixels", *times[:2])
    compare("`sharpen`, 1619²; ten times the pixels", *times[1:])


def interfaces(side: int) -> None:
    """Everything runs on a working thread, as in napari.

    Once the main thread has run torch too, OpenMP has two teams, and slows both.
    """
    import napari

    def off_thread(work: Callable[..., Any], *arguments: Any) -> Any:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work, *arguments).result()

    image, viewer = photograph((side, side)), napari.Viewer(show=False)
    given = off_thread(partial(nd.noisy_kernel, seed=0), KERNEL)
    function = partial(off_thread, nd.deblur, image, given)
    viewer.add_image(image)
    viewer.add_image(given, name="kernel")
    _, widget = viewer.window.add_plugin_dock_widget("napari-deblur", "Deblur")
    compare(
        f"the Deblur widget, {side}²; `deblur` and `add_image`",
        *in_turns(
            lambda: (widget.run(), widget.wait()),
            lambda: viewer.add_image(function().image, metadata={KEY: {"source": ""}}),
        ),
    )
    viewer.close()
    with tempfile.TemporaryDirectory() as folder, Path(os.devnull).open("w") as nowhere:
        source, psf = Path(folder, "a.tif"), Path(folder, "k.npy")
        tifffile.imwrite(source, image)
        np.save(psf, given)
        arguments = ["run", str(source), "--psf", str(psf), "-o", folder, "--overwrite"]
        with redirect_stdout(nowhere), redirect_stderr(nowhere):
            seconds = in_turns(partial(off_thread, command_line, arguments), function)
    compare(f"`run`, {side}², files included; `deblur`", *seconds)


def start_up() -> None:
    def output(*arguments: str) -> str:
        return subprocess.check_output([sys.executable, *arguments], text=True)

    code = (
        "import timeit, numpy, napari_deblur as nd; restore, psf = nd.restore, nd.disk_psf(5); "
        "x = numpy.random.rand(2048, 2048); "
        "print(*timeit.repeat(lambda: restore(x, psf), number=1, repeat=2))"
    )
    compare("`restore`, 2048², first call; second", *map(float, output("-c", code).split()[:2]))
    row(
        "`napari-deblur --help`",
        timed(lambda: output("-m", "napari_deblur", "--help"), 3)[1],
        "",
        "",
    )


def plot(races: dict[str, dict[str, Curve]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((10, 4), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, 2), races.items(), strict=True):
        order = sorted(curves, key=lambda name: name == "RedLionfish")
        for name in order:
            ours = name in ("richardson_lucy", "restore", "deblur")
            axes.plot(*zip(*curves[name], strict=True), "o-" if ours else "x--", label=name)
        axes.set(xscale="log", title=title, xlabel="seconds", ylabel="PSNR gained, dB")
        axes.set_ylim(bottom=max(axes.get_ylim()[0], -4))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path)
    picture = parser.parse_args().plot
    heading("ours; the other", "ours, s", "the other, s", "ratio")
    interfaces(512)
    interfaces(2048)
    results = {
        "2048²": race((2048, 2048), (0.065, 0.065)),
        "64 × 256²": race((64, 256, 256), (0.25, 0.1, 0.1)),
    }
    against_peers(results)
    photographs()
    start_up()
    if picture:
        plot(results, picture)
