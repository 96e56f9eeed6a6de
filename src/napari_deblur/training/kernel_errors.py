"""Inexact versions of a kernel: synthetic errors, and those that estimation really makes."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import ndimage, optimize
from torch import Tensor

from napari_deblur.estimation.l0 import l0_fit
from napari_deblur.training.kernels import Kernel, log_uniform, normalised


def noisy_kernel(
    psf: ArrayLike,
    *,
    depth: float = 7.5,
    variance: float = 0.6,
    seed: int | np.random.Generator | None = None,
) -> Kernel:
    """A synthetic estimate of a 2D kernel, with the same centroid (Vasu et al. 2018, Eq. 5, 6).

    Smooth, non-negative noise is added around the kernel, and the sum is blurred.

    Parameters
    ----------
    psf
        The true kernel.
    depth
        The paper's λ₁, which it draws from 6 to 9. Here it is the noise's weight, in percent
        of the kernel's.
    variance
        Of the Gaussian blur, in pixels squared. The paper draws it from 0.5 to 0.7.
    seed
        For the random numbers.

    Returns
    -------
    A kernel that sums to one, larger than `psf` by the same margin on every side.

    Examples
    --------
    >>> noisy_kernel(np.eye(5), seed=0).shape
    (15, 15)
    """
    given = np.asarray(psf, dtype=np.float64)
    if given.ndim != 2 or not np.isfinite(given).all() or given.max(initial=0) <= 0:
        raise ValueError(f"Give a 2D kernel with a positive sum, not this {given.shape} array.")
    if depth < 0 or variance < 0:
        raise ValueError(f"depth ({depth}) and variance ({variance}) cannot be negative.")
    kernel = np.pad(normalised(given), 2 + int(4 * variance**0.5 + 0.5))
    valid = ndimage.binary_dilation(kernel > 0.02 * kernel.max(), iterations=2)
    drawn = np.random.default_rng(seed).exponential(size=kernel.shape) * valid
    arms = np.indices(kernel.shape) - np.reshape(ndimage.center_of_mass(kernel), (2, 1, 1))

    def objective(values: Kernel) -> tuple[float, Kernel]:
        noise = np.zeros_like(kernel)
        noise[valid] = values
        moment = (arms * noise).sum((1, 2)) / np.linalg.norm(arms * valid)
        rough = -ndimage.laplace(noise)
        pull = np.tensordot(moment, arms, 1) / np.linalg.norm(arms * valid)
        value = ((noise - drawn) ** 2).sum() + 1e3 * moment @ moment + (noise * rough).sum()
        return float(value), 2 * (noise - drawn + 1e3 * pull + rough)[valid]

    bounds = optimize.Bounds(0, np.inf)
    fit = optimize.minimize(objective, drawn[valid], jac=True, method="L-BFGS-B", bounds=bounds)
    kernel[valid] += fit.x * depth / 100 / fit.x.sum()
    return normalised(ndimage.gaussian_filter(kernel, variance**0.5, mode="constant"))


def distorted(kernel: Kernel, rng: np.random.Generator, severity: float) -> Kernel:
    """A kernel of the wrong size, shape and weights; a `severity` of one is a poor estimate."""

    def field(smoothness: float) -> Kernel:
        values = ndimage.gaussian_filter(rng.normal(size=kernel.shape), smoothness)
        return np.asarray(values / values.std())

    def amount(most: float) -> float:
        return severity * rng.uniform(0, most) * (rng.random() < 0.6)

    kernel = np.pad(kernel, 3)
    centre = np.reshape(kernel.shape, (2, 1, 1)) // 2
    stretch = np.eye(2) * (1 + amount(0.15) * rng.normal()) + amount(0.06) * rng.normal(size=(2, 2))
    places = np.tensordot(stretch, np.indices(kernel.shape) - centre, 1) + centre
    places += amount(0.6) * np.stack([field(3), field(3)])
    kernel = normalised(ndimage.map_coordinates(kernel, places))
    kernel *= np.exp(amount(0.35) * field(rng.uniform(1, 4)) + amount(0.45) * field(0.3))
    kernel = ndimage.gaussian_filter(kernel, amount(0.9) ** 0.7) ** np.exp(
        amount(0.3) * rng.normal()
    )
    near = normalised(ndimage.gaussian_filter(kernel, rng.uniform(1, 6)))
    speckle = near * np.maximum(field(rng.uniform(0.3, 1)) - rng.uniform(0, 1.5), 0)
    kernel = normalised(kernel) + amount(0.2) * speckle / (speckle.sum() + 1e-12)
    cut = amount(0.12) * kernel.max()
    return normalised((kernel - cut * rng.integers(2)) * (kernel > cut))


def estimated(kernel: Kernel, blurred: Tensor, rng: np.random.Generator) -> Kernel:
    """Where rounds of blind estimation go from near the truth, so the errors are their own."""
    guess = np.pad(distorted(kernel, rng, rng.uniform(0.3, 1.4)), 1)
    sparsity, ridge = log_uniform(rng, 3e-4, 4e-3), log_uniform(rng, 0.01, 1.5)
    smoothing = rng.uniform(0.2, 0.75)
    for _ in range(rng.integers(1, 4)):
        fit = l0_fit(blurred, torch.from_numpy(guess).float(), sparsity)
        solved = fit.solve(ridge=ridge, steps=20).double().numpy()
        guess = tidied(ndimage.gaussian_filter(solved, smoothing), rng)
    return guess


def tidied(kernel: Kernel, rng: np.random.Generator) -> Kernel:
    """Blind methods end by dropping faint weights, and often small islands too."""
    cut = rng.uniform(0.01, 0.14) * kernel.max()
    kernel = normalised((kernel - cut * rng.uniform(0, 0.7)) * (kernel > cut))
    islands, _ = ndimage.label(kernel, np.ones((3, 3)))
    shares = np.bincount(islands.ravel(), kernel.ravel())
    return normalised(kernel * (shares[islands] >= rng.uniform(0, 0.05) * shares.max()))
