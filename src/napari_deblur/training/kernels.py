"""Random blur kernels: camera shake, defocus and Gaussian."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Kernel = NDArray[np.float64]


def shake_kernel(rng: np.random.Generator, extent: float) -> Kernel:
    """The trace of a hand-held exposure whose longer side is `extent` pixels."""
    steps = 1500
    # A smooth random velocity lingers and turns as a hand does; drift straightens the path.
    smoothness = steps * log_uniform(rng, 0.025, 0.3)
    velocity = ndimage.gaussian_filter1d(rng.normal(size=(3 * steps, 2)), smoothness, axis=0)
    velocity = velocity[steps : 2 * steps]
    velocity += velocity.std() * rng.normal(size=2) * rng.choice([0, 0.5, 2], p=[0.5, 0.4, 0.1])
    path = np.cumsum(velocity, axis=0)
    path = (path - path.mean(axis=0)) * extent / np.ptp(path, axis=0).max()
    half = int(np.abs(path).max()) + 3
    corner = np.floor(path + half).astype(int)
    fraction = path + half - corner
    kernel = np.zeros((2 * half + 1, 2 * half + 1))
    for step in np.ndindex(2, 2):
        share = np.where(step, fraction, 1 - fraction).prod(axis=1)
        np.add.at(kernel, tuple((corner + step).T), share)
    return normalised(ndimage.gaussian_filter(kernel, rng.uniform(0.2, 0.55)))


def round_kernel(profile: str, radii: tuple[float, float], angle: float) -> Kernel:
    """An elliptical "disk", "gaussian" or heavy-tailed "moffat" spot."""
    half = int(max(radii) * {"disk": 1, "gaussian": 3.5, "moffat": 6}[profile]) + 2
    y, x = np.mgrid[-half : half + 1, -half : half + 1]
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    distance = np.hypot(along / radii[0], across / radii[1])
    if profile == "disk":
        return normalised(np.clip((1 - distance) * np.mean(radii) + 0.5, 0, 1))
    if profile == "moffat":
        return normalised((1 + distance**2 / 2) ** -2.5)
    return normalised(np.exp(-(distance**2) / 2))


def random_kernel(rng: np.random.Generator) -> tuple[str, Kernel]:
    """One kernel from the whole training mix, with the name of its kind."""
    kind = str(rng.choice(["shake", "disk", "gaussian", "moffat"], p=[0.78, 0.08, 0.08, 0.06]))
    if kind == "shake":
        extent = rng.uniform(4, 28) if rng.random() < 0.75 else rng.uniform(28, 70)
        return kind, shake_kernel(rng, extent)
    radius = log_uniform(rng, 1.2, 9) if kind == "disk" else log_uniform(rng, 0.5, 3.2)
    radii = (radius, radius * np.exp(rng.normal(0, 0.12)))
    return kind, round_kernel(kind, radii, rng.uniform(0, np.pi))


def roughened(kernel: Kernel, rng: np.random.Generator) -> Kernel:
    """Real blur is less tidy than a formula: uneven, and with a faint halo."""
    uneven = kernel * np.exp(rng.normal(0, rng.uniform(0, 0.25), kernel.shape))
    halo = ndimage.gaussian_filter(np.pad(uneven, 2), rng.uniform(1, 3))
    return normalised(
        np.pad(uneven, 2) + rng.uniform(0, 0.15) * halo * rng.exponential(size=halo.shape)
    )


def normalised(kernel: Kernel) -> Kernel:
    kernel = np.maximum(kernel, 0)
    return kernel / float(kernel.sum())


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
