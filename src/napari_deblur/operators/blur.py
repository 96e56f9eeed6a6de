"""Convolution with one PSF on a periodic grid that is larger than the frame."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from types import EllipsisType

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

Window = tuple[EllipsisType | slice, ...]
# Room past the frame, even for a tiny PSF, in which opposite edges meet smoothly.
LEAST_MARGIN = 12
SLAB_VOXELS = 400_000


def fast_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """The smallest even sizes from `shape` upwards that the FFT is quick at."""
    return tuple(2 * int(next_fast_len((n + 1) // 2, real=True)) for n in shape)


def corner(shape: Sequence[int]) -> Window:
    return last_axes(slice(0, n) for n in shape)


def last_axes(parts: Iterable[slice]) -> Window:
    """The index that applies `parts` to a tensor's last axes."""
    return (..., *parts)


def _paged(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An empty tensor. NumPy asks for huge pages, which are far cheaper to touch than torch's."""
    return (
        torch.from_numpy(np.empty(math.prod(shape) * dtype.itemsize, "u1")).view(dtype).view(*shape)
    )


class Grid:
    """Fourier transforms over the last axes of a tensor; leading axes are a batch."""

    def __init__(self, shape: Sequence[int], like: Tensor) -> None:
        self.shape = tuple(shape)
        self.axes = tuple(range(-len(shape), 0))
        self.dtype, self.device = like.dtype, like.device

    def fft(self, x: Tensor) -> Tensor:
        """The spectrum of `x`, which is padded with zeros if it is smaller than the grid."""
        spectrum: Tensor = torch.fft.rfftn(x, s=self.shape, dim=self.axes)
        return spectrum

    def ifft(self, spectrum: Tensor) -> Tensor:
        x: Tensor = torch.fft.irfftn(spectrum, s=self.shape, dim=self.axes)
        return x

    def filter(self, x: Tensor, response: Tensor, depth: int | None = None) -> Tensor:
        """Multiply the spectrum by `response`. Of a volume, only `depth` planes may come back."""
        if len(self.shape) == 3 and x.is_cpu and math.prod(self.shape) > SLAB_VOXELS * 4:
            return self._filter_in_slabs(x, response, depth or self.shape[0])
        return self.ifft(self.fft(x).mul_(response))

    def _filter_in_slabs(self, x: Tensor, response: Tensor, depth: int) -> Tensor:
        """Slabs stay in the cache, and planes that are empty or unwanted are skipped."""
        planes, rows, columns = self.shape
        batch, filled = x.shape[:-3], x.shape[-3]
        spectrum = _paged(
            (*batch, max(filled, depth), rows, columns // 2 + 1), x.dtype.to_complex()
        )
        count = max(SLAB_VOXELS // (rows * columns), torch.get_num_threads())
        for start in range(0, filled, count):
            slab = np.s_[..., start : min(start + count, filled), :, :]
            spectrum[slab] = torch.fft.rfft2(x[slab], (rows, columns))
        across = max(SLAB_VOXELS // (planes * columns), 1)
        for part, gain in zip(
            *(torch.split(s, across, -2) for s in (spectrum, response)), strict=True
        ):
            lines = torch.fft.fft(part[..., :filled, :, :], planes, -3).mul_(gain)
            part[..., :depth, :, :] = torch.fft.ifft(lines, dim=-3)[..., :depth, :, :]
        result = _paged((*batch, depth, rows, columns), x.dtype)
        for start in range(0, depth, count):
            slab = np.s_[..., start : min(start + count, depth), :, :]
            result[slab] = torch.fft.irfft2(spectrum[slab], (rows, columns))
        return result

    def transfer(self, kernel: Tensor) -> Tensor:
        """The spectrum of a kernel whose origin is at `n // 2`."""
        sizes = kernel.shape[-len(self.shape) :]
        padded = kernel.new_zeros((*kernel.shape[: -len(sizes)], *self.shape))
        padded[corner(sizes)] = kernel
        return self.fft(padded.roll([-(n // 2) for n in sizes], self.axes))

    def kernel(self, spectrum: Tensor, shape: Sequence[int]) -> Tensor:
        """The inverse of `transfer`, cut to `shape`."""
        return self.ifft(spectrum).roll([n // 2 for n in shape], self.axes)[corner(shape)]

    @cached_property
    def frequencies(self) -> list[Tensor]:
        """Radians per pixel along each axis, shaped to broadcast against a spectrum."""
        result = []
        for axis, n in zip(self.axes, self.shape, strict=True):
            cycles = torch.fft.rfftfreq if axis == -1 else torch.fft.fftfreq
            along = 2 * math.pi * cycles(n, dtype=self.dtype, device=self.device)
            result.append(along.reshape(-1, *[1] * (-1 - axis)))
        return result

    @property
    def frequency_vectors(self) -> Tensor:
        """The `frequencies`, each of a spectrum's whole shape, stacked on a new first axis."""
        along = [w.flatten() for w in self.frequencies]
        return torch.stack(torch.meshgrid(*along, indexing="ij"))

    @cached_property
    def roughness(self) -> Tensor:
        """The squared response of the forward-difference gradient."""
        first, *others = (4 * torch.sin(w / 2) ** 2 for w in self.frequencies)
        return sum(others, first)

    def shift(self, x: Tensor, offset: Tensor) -> Tensor:
        """Move `x` by a fraction of a pixel without blurring it."""
        first, *others = (w * d for w, d in zip(self.frequencies, offset, strict=True))
        return self.filter(x, torch.exp(-1j * sum(others, first)))


def core_reach(psf: Tensor, share: float = 0.01) -> list[int]:
    """Along each axis, how far from the origin the PSF exceeds `share` of its peak."""
    places = torch.nonzero(psf > share * psf.max())
    reach: list[int] = (places - places.new_tensor(psf.shape) // 2).abs().amax(0).tolist()
    return reach


def margins(psf: Tensor) -> list[int]:
    """The room past the frame along each axis.

    Half the PSF keeps the frame from wrapping onto itself. Opposite edges then share the scene
    between them, which is harmless for faint tails but not for the core.
    """
    pairs = zip(psf.shape, core_reach(psf), strict=True)
    if psf.ndim == 2:  # A streak's inverse rings far, and in a plane room is cheap.
        return [max(2 * core + 32, k // 2) for k, core in pairs]
    return [max(min(2 * core + 4, k - 1), k // 2, LEAST_MARGIN) for k, core in pairs]


class Blur(Grid):
    """A PSF on a grid whose first corner holds the frame; the rest is the scene past its edge."""

    def __init__(self, psf: Tensor, frame: Sequence[int], like: Tensor | None = None) -> None:
        """`like` is another PSF of the same shape whose grid is to be used."""
        room = margins(psf if like is None else like)
        sizes = [max(n + m, k) for n, m, k in zip(frame, room, psf.shape, strict=True)]
        super().__init__(fast_shape(sizes), psf)
        self.psf, self.frame = psf, tuple(frame)
        self.otf = self.transfer(psf)
        self.power = self.otf.real**2 + self.otf.imag**2

    def crop(self, scene: Tensor) -> Tensor:
        return scene[corner(self.frame)]

    def forward(self, scene: Tensor) -> Tensor:
        """What the frame records of a scene that fills the grid."""
        return self.crop(self.filter(scene, self.otf, self.frame[0]))

    def adjoint(self, image: Tensor) -> Tensor:
        return self.filter(image, self.otf.conj())
