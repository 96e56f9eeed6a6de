"""The method's steps one at a time: λ layers, and the CNN on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from napari_deblur.api.functions import auto_lambdas, deconvolve, fuse
from napari_deblur.api.job import Shared
from napari_deblur.io.image import Image
from napari_deblur.layers.convert import NewLayer, Snapshot


@dataclass(frozen=True, eq=False)
class Ladder:
    """How a set of λ layers was made. Each of them holds it, with its own number."""

    source: Snapshot
    image: Image
    psf: Any
    lambdas: Any
    alpha: float
    count: int

    def __deepcopy__(self, _: Any) -> Ladder:
        return self

    def fused(self, estimates: Sequence[Any], model: str, **shared: Unpack[Shared]) -> NewLayer:
        image = fuse(
            estimates,
            self.image,
            self.psf,
            lambdas=self.lambdas,
            alpha=self.alpha,
            model=model,
            **shared,
        )
        return self.source.result(image, "restored", self.image)


def estimate_layers(
    source: Snapshot,
    image: Image,
    psf: Any,
    lambdas: Sequence[float] | None,
    alpha: float,
    **shared: Unpack[Shared],
) -> list[NewLayer]:
    """A layer for each λ, named by it. Channels have automatic λ of their own."""
    used = lambdas or auto_lambdas(image, psf, alpha=alpha, **shared | {"progress": None})
    estimates = deconvolve(image, psf, lambdas=lambdas, alpha=alpha, **shared)
    ladder = Ladder(source, image, psf, used, alpha, len(estimates))
    channels = list(used.values()) if isinstance(used, dict) else [used]
    names = (
        "λ="
        + "/".join(
            f"{each[n]:g}" if lambdas else f"{float(f'{each[n]:.3g}'):g}" for each in channels
        )
        for n in range(len(estimates))
    )
    return [
        source.result(estimates[n], name, image, ladder=ladder, rung=n)
        for n, name in enumerate(names)
    ]
