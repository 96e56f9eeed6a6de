"""Matrix regression (Xiang et al. 2012): sharp patches B from blurred ones A, as B = L·A·R."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from napari_deblur.io.atomic import whole_file
from napari_deblur.io.image import reading

FORMAT = "1"
MOST_PATCH, MOST_ROUNDS = 63, 40


@dataclass(frozen=True, eq=False)
class Mapping:
    """A learnt map from blurred patches to sharp ones, each less the blurred patch's mean.

    Attributes
    ----------
    left, right
        (terms, size, size). The first term is the paper's ``L·A·R``. Further ones are added
        to it, so that the map can be round where one term is square.
    """

    left: Tensor
    right: Tensor

    def __call__(self, patches: Tensor) -> Tensor:
        mean = patches.mean((-2, -1), keepdim=True)
        return (self.left @ (patches - mean)[..., None, :, :] @ self.right).sum(-3) + mean

    def kernel(self) -> Tensor:
        """The convolution that equals mapping every patch and blending them with a Hann window."""
        size = self.left.shape[-1]
        window = torch.hann_window(size + 2, periodic=False, device="cpu")[1:-1] ** 2
        window /= window.sum()

        def diagonals(matrices: Tensor) -> Tensor:
            weighted = matrices * window[:, None]
            return torch.stack(
                [weighted.diagonal(-lag, -2, -1).sum(-1) for lag in range(1 - size, size)], -1
            )

        def of_mean(matrices: Tensor) -> Tensor:
            return diagonals(matrices.mean(-1, keepdim=True).expand_as(matrices))

        rows, columns = self.left, self.right.mT
        box = of_mean(torch.eye(size, device="cpu")[None])
        return (
            diagonals(rows).T @ diagonals(columns)
            - of_mean(rows).T @ of_mean(columns)
            + box.T @ box
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write it as safetensors, for `load_mapping`."""
        tensors = {"left": self.left.contiguous().clone(), "right": self.right.contiguous().clone()}
        with whole_file(Path(path)) as partial:
            save_file(tensors, partial, metadata={"napari-deblur mapping": FORMAT})


def load_mapping(path: str | PathLike[str]) -> Mapping:
    """Read a mapping that `Mapping.save` wrote."""
    with reading(Path(path)), safe_open(path, "pt") as file:
        if (file.metadata() or {}).get("napari-deblur mapping") != FORMAT:
            raise ValueError("it is not a mapping that this napari-deblur can read.")
        left, right = (file.get_tensor(name).float() for name in ("left", "right"))
        square = left.ndim == 3 and left.shape == right.shape == left.mT.shape
        if not (square and left.shape[-1] <= MOST_PATCH and (left + right).isfinite().all()):
            raise ValueError("its matrices are damaged.")
    return Mapping(left, right)


def fit_mapping(blurred: Tensor, sharp: Tensor, terms: int = 1, ridge: float = 1e-5) -> Mapping:
    """Alternate between two ridge regressions, for L and for R, on patches (count, size, size)."""
    size = blurred.shape[-1]
    mean = blurred.mean((1, 2), keepdim=True)
    a, b = ((patches - mean).flatten(1).cpu().double() for patches in (blurred, sharp))
    # The patches enter only through their second moments, so rounds cost the same for any number.
    aa, ba = (
        (x.T @ a).reshape(size, size, size, size) / (a.square().sum() + 1e-30) for x in (a, b)
    )
    # Start from the best separable terms of the unconstrained regression.
    identity = torch.eye(size**2, dtype=torch.float64, device="cpu")
    full = torch.linalg.solve(
        aa.reshape(size**2, -1) + ridge * identity / size**2, ba.reshape(size**2, -1).T
    ).T
    parts = torch.linalg.svd(full.reshape(aa.shape).transpose(1, 2).reshape(size**2, -1)).Vh
    rows = columns = parts[:terms].reshape(terms, size, size) * size**0.5
    previous = torch.inf
    for _ in range(MOST_ROUNDS):
        rows, _ = _half_step(aa, ba, columns, ridge)
        columns, error = _half_step(aa.permute(1, 0, 3, 2), ba.permute(1, 0, 3, 2), rows, ridge)
        if previous - error < 1e-6:
            break
        previous = error
    return Mapping(rows.float(), columns.mT.float())


def _half_step(aa: Tensor, ba: Tensor, other: Tensor, ridge: float) -> tuple[Tensor, float]:
    """The best matrices on the patches' first axis, given the `other` ones on their second."""
    terms, size, _ = other.shape
    pairs = torch.einsum("tjl,sjn->tlsn", other, other)
    normal = torch.einsum("klmn,tlsn->tksm", aa, pairs).reshape(terms * size, -1)
    target = torch.einsum("ijkl,tjl->tki", ba, other).reshape(terms * size, -1)
    penalty = torch.kron(
        torch.einsum("tlsl->ts", pairs).contiguous(), torch.eye(size, device="cpu")
    )
    penalty += 1e-9 * torch.eye(terms * size, device="cpu")
    solved = torch.linalg.solve(normal + ridge / size**2 * penalty, target)
    return solved.reshape(terms, size, size).mT, -float((solved * target).sum())


def patches_of(images: Tensor, size: int, most: int) -> Tensor:
    """About `most` patches, evenly spread over images (count, y, x)."""
    step = max(round((images.numel() / most) ** 0.5), 1)
    return functional.unfold(images[:, None], size, stride=step).mT.reshape(-1, size, size)
