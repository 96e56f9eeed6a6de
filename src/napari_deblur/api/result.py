"""What `deblur` returns."""

import math
from dataclasses import dataclass
from typing import Any

from napari_deblur.api.job import per_channel
from napari_deblur.api.layout import Layout
from napari_deblur.api.settings import ChannelSettings, Settings
from napari_deblur.api.worker import Tally
from napari_deblur.psf.resampling import moved_light

# A residual this many times the noise is no longer noise.
POOR_FIT = 2.0


@dataclass(frozen=True, eq=False)
class Result:
    """A deblurred image, with how it was made and how far to trust it.

    Attributes
    ----------
    image
        float32, in the input's shape and units; a dask array if the input was lazy.
    psf
        The PSF that was used, or a dict of them by channel if there is a channel axis.
    settings
        Every automatic choice. Pass it to `deblur` to treat another image exactly alike.
    model
        The network's name, or None for a classical result.
    psf_change
        The share of the PSF's light that refinement moved, from 0 to 1; the largest among channels.
    misfit
        The RMS of the input less the re-blurred result, over the noise. About one or less
        means that the result explains the data.
    saturated, hot
        How many pixels were clipped, and how many were hot or dead. Like `misfit`, they are
        None for a lazy result.
    notes
        What was done and noticed, in sentences.
    """

    image: Any
    psf: Any
    settings: Settings
    model: str | None
    psf_change: float
    misfit: float | None
    saturated: int | None
    hot: int | None
    notes: tuple[str, ...]

    @classmethod
    def of(cls, image: Any, layout: Layout, settings: Settings, tally: Tally | None) -> Result:
        channels = settings.channels
        notes = [
            f"Channel {number}: {note}" if len(channels) > 1 else note
            for number, channel in enumerate(channels)
            for note in (*channel.psf.notes, describe(channel))
        ]
        misfit = math.sqrt(tally.squares / max(tally.checked, 1)) if tally else None
        if tally and (tally.saturated or tally.hot):
            notes.append(f"Worked around {tally.saturated} saturated and {tally.hot} hot pixels.")
        if misfit and misfit > POOR_FIT:
            notes.append(
                f"The result does not explain the data: the residual is {misfit:.1f} times the "
                "noise. Check the PSF and the pixel size, and whether the blur is the same "
                "across the field; if it is not, deblur a crop."
            )
        return cls(
            image=image,
            psf=per_channel(layout, [channel.psf for channel in channels]),
            settings=settings,
            model=", ".join(sorted({c.model for c in channels if c.model})) or None,
            psf_change=max(moved_light(c.given_psf or c.psf, c.psf) for c in channels),
            misfit=misfit,
            saturated=tally.saturated if tally else None,
            hot=tally.hot if tally else None,
            notes=tuple(notes),
        )


def describe(channel: ChannelSettings) -> str:
    match channel.method:
        case "cnn":
            return f"Restored with the {channel.model} model."
        case "richardson_lucy":
            kind = "accelerated " * channel.accelerated
            return (
                f"Deconvolved by {channel.iterations} {kind}Richardson-Lucy iterations, no network."
            )
        case "wiener":
            return f"Deconvolved by a Wiener filter with balance {channel.balance:.3g}, no network."
        case "map":
            return (
                f"Deconvolved with λ = {channel.lambdas[0]:.3g}, α = {channel.alpha:.2g}, "
                "no network."
            )
    return "Left the image as it was."
