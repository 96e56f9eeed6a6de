"""Peak resident memory and time on large files and arrays. It needs Linux and 15 GB of disk.

python benchmarks/memory.py [--folder SCRATCH]
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage
from scoring import heading, row, timed
from skimage import data

import napari_deblur as nd

FILES = {
    "5181² image": (5181, 5181),
    "16,384² image": (16384, 16384),
    "0.4 GB time series": (96, 1024, 1024),
    "4 GB time series": (960, 1024, 1024),
}
ARRAYS = ((2048, 2048), (6476, 6476), (64, 256, 256), (64, 810, 810))


def peak(*arguments: object) -> tuple[float, float]:
    """The gigabytes and seconds that a Python process takes."""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    (_, status, usage), seconds = timed(lambda: os.wait4(process.pid, 0))
    assert status == 0, arguments
    return usage.ru_maxrss * 1024 / 1e9, seconds


def write(path: Path, shape: Sequence[int]) -> None:
    """A blurred picture over and over, a strip at a time so that this process stays small."""
    rng = np.random.default_rng(0)
    tile = ndimage.convolve(data.camera().astype(np.float32), nd.disk_psf(3).data, mode="wrap")
    strip = np.tile(tile, math.ceil(shape[-1] / 512))[:, : shape[-1]]
    strip += 2 * rng.standard_normal(strip.shape, np.float32)
    lines = (strip[n % 512].tobytes() for n in range(math.prod(shape[:-1])))
    metadata = {"axes": "TYX"[-len(shape) :]}
    tifffile.imwrite(
        path, lines, shape=shape, dtype="float32", rowsperstrip=1, bigtiff=True, metadata=metadata
    )


def main(folder: Path | None) -> None:
    heading("`run --memory 2GB`", "peak, GB", "seconds")
    for name, shape in FILES.items():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            source, psf = Path(scratch, "a.tif"), Path(scratch, "k.npy")
            write(source, shape)
            nd.disk_psf(3).save(psf)
            options = ("--psf", psf, "--memory", "2GB", "-o", scratch)
            row(name, *peak("-m", "napari_deblur", "run", source, *options))
    start = "import numpy, napari_deblur as nd; nd.restore; "
    idle, _ = peak("-c", start)
    heading(
        "`restore` of a float32 array", "peak, GB", f"less {idle:.2f} GB for torch, over the input"
    )
    for shape in ARRAYS:
        array = f"numpy.random.default_rng(0).random({shape}, 'f4')"
        used, _ = peak("-c", f"{start}nd.restore({array}, nd.gaussian_psf([2] * {len(shape)}))")
        row(
            " × ".join(map(str, shape)),
            used,
            f"{(used - idle) * 1e9 / (4 * math.prod(shape)):.0f}×",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="for the files; by default the temporary one")
    main(**vars(parser.parse_args()))
