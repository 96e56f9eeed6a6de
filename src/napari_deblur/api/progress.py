"""Progress reports, which are also the places where a run can be cancelled."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from napari_deblur.psf.core import PSF


@dataclass(frozen=True)
class Progress:
    """What a `progress` callback gets. It may raise any exception to cancel the run.

    Attributes
    ----------
    stage
        What is being done, in words.
    fraction
        How much of the whole run is done, from 0 to 1.
    psf, image
        After a round of refinement, the PSF so far and what it restores, in the input's units.
        The image is grey, and may be only a part of the input; otherwise both are None.
    origin
        Where `image` starts in the input, along its spatial axes.
    channel
        The channel that is being refined.
    """

    stage: str
    fraction: float
    psf: PSF | None = None
    image: NDArray[np.float32] | None = None
    origin: tuple[int, ...] = ()
    channel: int = 0


Callback = Callable[[Progress], object]


@dataclass
class Reporter:
    """Reports on one stretch of a run."""

    callback: Callback | None
    stage: str = "Starting"
    start: float = 0.0
    end: float = 1.0

    def __post_init__(self) -> None:
        self.done = 0.0

    def part(self, start: float, end: float, stage: str | None = None) -> Reporter:
        return Reporter(self.callback, stage or self.stage, self._at(start), self._at(end))

    def send(self, done: float, detail: Progress | None = None) -> None:
        self.done = max(self.done, done)
        if self.callback:
            report = detail or Progress("", 0)
            self.callback(replace(report, stage=self.stage, fraction=self._at(self.done)))

    def relay(self, update: Progress) -> None:
        """As the callback of a whole call that is only this stretch of a longer run."""
        self.stage = update.stage
        self.send(update.fraction, update)

    def tick(self) -> None:
        """One more of an unknown number of steps."""
        self.send(self.done + (1 - self.done) / 25)

    def _at(self, share: float) -> float:
        return (
            self.end if share >= 1 else min(self.start + share * (self.end - self.start), self.end)
        )
