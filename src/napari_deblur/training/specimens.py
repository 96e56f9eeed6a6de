"""Simulated fluorescent specimens, in 2D or 3D."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_deblur.training.kernels import log_uniform

Volume = NDArray[np.float32]
Maker = Callable[[np.random.Generator, tuple[int, ...], NDArray[np.float64]], Volume]


def specimen(
    rng: np.random.Generator, shape: Sequence[int], kind: str | None = None, stretch: float = 1.0
) -> Volume:
    """One kind of structure, or a random mix, with its brightest parts near one.

    `stretch` is the step in depth over the step across.
    """
    steps = np.array([stretch, 1.0, 1.0][-len(shape) :])
    kinds = (
        [kind] if kind else rng.choice(list(KINDS), rng.choice([1, 2], p=[0.65, 0.35]), p=SHARES)
    )
    total = np.zeros(shape, dtype=np.float32)
    for number, name in enumerate(kinds):
        part = KINDS[name](rng, tuple(shape), steps)
        total += part * np.float32(log_uniform(rng, 0.05, 1) ** number / (part.max() + 1e-9))
    return total


def _field(rng: np.random.Generator, shape: tuple[int, ...], sizes: NDArray[np.float64]) -> Volume:
    """Smooth noise of unit variance, with features of about `sizes` pixels."""
    noise = rng.standard_normal(shape, dtype=np.float32)
    spectrum = ndimage.fourier_gaussian(np.fft.rfftn(noise), sizes, n=shape[-1])
    field = np.fft.irfftn(spectrum, shape, axes=range(len(shape)))
    return np.asarray(field / (field.std() + 1e-12), dtype=np.float32)


def _splat(
    shape: tuple[int, ...],
    points: NDArray[np.floating],
    weights: NDArray[np.floating],
    width: NDArray[np.float64],
) -> Volume:
    inside = ((points >= 0) & (points < np.array(shape) - 1)).all(axis=1)
    corner, fraction = np.divmod(points[inside], 1)
    volume = np.zeros(shape, dtype=np.float32)
    for step in np.ndindex(*[2] * len(shape)):
        share = np.where(step, fraction, 1 - fraction).prod(axis=1) * weights[inside]
        np.add.at(volume, tuple((corner.astype(int) + step).T), share)
    return np.asarray(ndimage.gaussian_filter(volume, width))


def _filaments(
    rng: np.random.Generator, shape: tuple[int, ...], steps: NDArray[np.float64]
) -> Volume:
    density = log_uniform(rng, 1e-5, 1.5e-4) if len(shape) == 3 else log_uniform(rng, 2e-4, 2e-3)
    count, length = int(np.prod(shape) * density) + 2, 400
    heading = rng.normal(size=(count, 1, len(shape)))
    turns = np.cumsum(rng.normal(size=(count, length, len(shape))), axis=1)
    heading = heading + log_uniform(rng, 0.01, 0.15) * turns
    heading[..., :-2] *= rng.uniform(0.2, 1.5)
    paths = (
        np.cumsum(0.5 * heading / np.linalg.norm(heading, axis=-1, keepdims=True), axis=1) / steps
    )
    paths += rng.uniform(0, shape, (count, 1, len(shape))) - paths[:, length // 2, None]
    weights = np.repeat(np.exp(rng.uniform(-rng.uniform(0, 2), 0, count)), length)
    return _splat(shape, paths.reshape(-1, len(shape)), weights, _width(rng, steps))


def _puncta(rng: np.random.Generator, shape: tuple[int, ...], steps: NDArray[np.float64]) -> Volume:
    count = int(np.prod(shape) * log_uniform(rng, 5e-5, 5e-3) / (4 if len(shape) == 3 else 1)) + 3
    points = rng.uniform(0, shape, (count, len(shape))).astype(np.float32)
    weights = np.exp(rng.uniform(-rng.uniform(1, 4), 0, count)).astype(np.float32)
    size = rng.choice([0, 1, 2], p=[0.15, 0.55, 0.3])  # Single molecules are under a pixel.
    points = points if size or rng.random() < 0.7 else points.round()
    return _splat(shape, points, weights, _width(rng, steps) * size)


def _width(rng: np.random.Generator, steps: NDArray[np.float64]) -> NDArray[np.float64]:
    return rng.uniform(0.3, 1.4) / steps ** rng.uniform(0, 1)


def _membranes(
    rng: np.random.Generator, shape: tuple[int, ...], steps: NDArray[np.float64]
) -> Volume:
    size = log_uniform(rng, 5, 18)
    level = _field(rng, shape, size / steps) - rng.uniform(0, 1.5)
    slope = np.sqrt(sum(part**2 for part in np.gradient(level))) + 1e-3
    sheets = np.exp(-0.5 * (level / slope / rng.uniform(0.5, 1.4)) ** 2)
    return np.asarray(sheets * np.exp(rng.uniform(0, 0.6) * _field(rng, shape, 0.5 * size / steps)))


def _nuclei(rng: np.random.Generator, shape: tuple[int, ...], steps: NDArray[np.float64]) -> Volume:
    size = log_uniform(rng, 4, 18)
    level = _field(rng, shape, size / steps)
    inside = np.clip(
        (level - rng.uniform(0.4, 0.75) * level.max()) * size * rng.uniform(0.5, 2), 0, 1
    )
    grain = _field(rng, shape, rng.uniform(0.8, 3) / steps)
    return np.asarray(inside * np.exp(rng.uniform(0, 0.5) * grain), dtype=np.float32)


def _tissue(rng: np.random.Generator, shape: tuple[int, ...], steps: NDArray[np.float64]) -> Volume:
    scales = (_field(rng, shape, log_uniform(rng, n, 2.5 * n) / steps) for n in (0.8, 4))
    return np.asarray(
        np.exp(sum(rng.uniform(0.2, 0.7) * scale for scale in scales)), dtype=np.float32
    )


KINDS: dict[str, Maker] = {
    "filaments": _filaments,
    "puncta": _puncta,
    "membranes": _membranes,
    "nuclei": _nuclei,
    "tissue": _tissue,
}
SHARES = (0.33, 0.27, 0.16, 0.16, 0.08)
