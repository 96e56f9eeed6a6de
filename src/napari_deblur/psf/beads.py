"""A PSF measured from an image of beads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft, ndimage

from napari_deblur.io.image import Image
from napari_deblur.psf.core import PSF
from napari_deblur.psf.optics import checked_spacing
from napari_deblur.psf.repairs import Weights

MOST_BEADS, MOST_VOXELS = 200, 2**28
# In widths at half maximum: the box that is cut around a bead, and the room that it needs.
BOX, ROOM = 4.0, 1.5


def psf_from_beads(
    image: Any, *, spacing: Sequence[float] | None = None, bead_diameter: float
) -> PSF:
    """Measure the PSF from a 2D or 3D image of fluorescent beads. Lengths are in µm.

    Beads that touch, saturate, are cut off by the frame or differ from the rest are dropped.
    The others are aligned to a fraction of a voxel and averaged, and the bead's own size is
    taken out.

    Parameters
    ----------
    image
        One channel, as an array or from `read_image`.
    spacing
        (Y, X) or (Z, Y, X); by default, what the image's file records.
    bead_diameter
        Zero leaves the bead's size in.

    Returns
    -------
    PSF
        Its `notes` give the count of each kind of bead, and the widths.
    """
    data, steps = _checked(image, spacing, bead_diameter)
    smooth = ndimage.gaussian_filter(data, 1.0)
    background = float(np.median(smooth))
    peaks, widths = _find(data, smooth - background)
    halves = np.minimum(np.ceil(BOX * widths), (np.array(data.shape) - 1) // 2).astype(int)
    dropped = dict.fromkeys(("touching", "saturated", "cut off", "odd"), 0)
    top = data.max()
    cuts: list[Weights] = []
    for peak in peaks:
        near = data[tuple(slice(max(p - 2, 0), p + 3) for p in peak)]
        distances = np.sort(np.linalg.norm((peaks - peak) / widths, axis=1))
        if (near == top).sum() >= 3 or (near.max() == top and top in (255, 4095, 16383, 65535)):
            dropped["saturated"] += 1
        elif (np.minimum(peak, np.array(data.shape) - 1 - peak) < ROOM * widths).any():
            dropped["cut off"] += 1
        elif len(peaks) > 1 and distances[1] < 2 * ROOM:
            dropped["touching"] += 1
        elif len(cuts) < MOST_BEADS:
            cuts.append(_cut(data, smooth, peak, peaks, halves, widths))
    if cuts:
        kept = _alike(cuts, widths)
        dropped["odd"], cuts = len(cuts) - len(kept), kept
    tally = ", ".join(f"{count} {kind}" for kind, count in dropped.items())
    if not cuts:
        raise ValueError(
            f"None of the {len(peaks)} beads can be used: {tally}. Image sparser beads, with a "
            "shorter exposure and more room around them."
        )
    weights = _without_bead(_average(cuts), np.array(steps), bead_diameter)
    found = full_widths(weights, np.array(weights.shape) // 2) * steps
    sizes = ", ".join(
        f"{axis} {width:.3g}" for axis, width in zip("ZYX"[-data.ndim :], found, strict=True)
    )
    notes = (
        f"Averaged {len(cuts)} beads; dropped {tally}.",
        f"Full widths at half maximum, in µm: {sizes}.",
    )
    return PSF(weights, steps, notes=notes)


def _checked(image: Any, spacing: Any, diameter: float) -> tuple[Any, tuple[float, ...]]:
    shape = np.shape(image)
    if (
        len(shape) not in (2, 3)
        or min(shape) < 5
        or math.prod(shape) > MOST_VOXELS
        or (isinstance(image, Image) and set(image.axes) & set("CTS"))
    ):
        raise ValueError(
            f"The bead image is {shape}. Give one channel as (Y, X) or (Z, Y, X), at least 5 px "
            f"a side and at most {MOST_VOXELS:,} voxels."
        )
    data = np.asarray(image, dtype=np.float32)
    if not np.isfinite(data).all():
        raise ValueError("The bead image has NaN or infinite pixels. Replace them first.")
    if not 0 <= diameter <= 10:
        raise ValueError(f"bead_diameter is {diameter}. Give micrometres: 0.1 for 100 nm beads.")
    steps: Any = getattr(image, "spacing", None) if spacing is None else spacing
    return data, checked_spacing(steps, data.ndim)


def full_widths(weights: Any, peak: Sequence[int]) -> Weights:
    """The full width at half of the value at `peak`, in pixels along each axis."""
    widths = np.zeros(weights.ndim)
    for axis in range(weights.ndim):
        line = weights[(*peak[:axis], slice(None), *peak[axis + 1 :])] / weights[tuple(peak)]
        for side in (line[peak[axis] :], line[peak[axis] :: -1]):
            below = np.flatnonzero(side < 0.5)
            n = below[0] if len(below) else 0
            widths[axis] += n - (0.5 - side[n]) / (side[n - 1] - side[n]) if n else len(side) - 1
    return widths


def _find(data: Any, smooth: Any) -> tuple[Any, Weights]:
    """The beads' positions, brightest first, and their typical widths."""
    spread = 1.48 * float(np.median(np.abs(smooth)))
    places = np.argwhere(
        (smooth == ndimage.maximum_filter(smooth, 3))
        & (smooth > 8 * spread)
        & (smooth > 0.02 * smooth.max())
    )
    places = places[np.argsort(-smooth[tuple(places.T)])][:5000]
    # A hot pixel stands far above what smoothing leaves of it.
    heights, floor = smooth[tuple(places.T)], float(np.median(data))
    places = places[data[tuple(places.T)] - floor < 0.75 * (2 * np.pi) ** (data.ndim / 2) * heights]
    if not len(places):
        raise ValueError("No beads stand out from the noise. Use a brighter image of beads.")
    heights = smooth[tuple(places.T)]
    bright = places[
        heights
        >= 0.3
        * heights[
            min(2, len(heights) - 1) if heights[min(2, len(heights) - 1)] > 0.1 * heights[0] else 0
        ]
    ][:40]
    widths = np.maximum(np.median([full_widths(smooth, place) for place in bright], axis=0), 2)
    peaks: list[Any] = []
    for place, height in zip(places, heights, strict=True):
        # Rings, and noise on a bead's own haze, are dim beside a bead that has been found.
        distances = np.linalg.norm((np.reshape(peaks, (-1, data.ndim)) - place) / widths, axis=1)
        explained = (
            heights[:0]
            if not peaks
            else smooth[tuple(np.transpose(peaks))] * 1.2 / (1 + distances**2)
        )
        if height > explained.sum() and distances.min(initial=9) > 0.8:
            peaks.append(place)
    return np.array(peaks), widths


def _cut(data: Any, smooth: Any, peak: Any, peaks: Any, halves: Any, widths: Weights) -> Weights:
    """The box around a bead, centred and less its background; NaN where it is not this bead's."""
    inside = tuple(slice(max(p - h, 0), p + h + 1) for p, h in zip(peak, halves, strict=True))
    places = np.ogrid[
        tuple(slice(s.start, min(s.stop, n)) for s, n in zip(inside, data.shape, strict=True))
    ]

    def distance(centre: Any) -> Any:
        return sum(((p - c) / w) ** 2 for p, c, w in zip(places, centre, widths, strict=True))

    own = distance(peak)
    foreign = np.zeros(own.shape, dtype=bool)
    for other in peaks[(np.abs(peaks - peak) <= 2 * halves).all(axis=1)]:
        foreign |= distance(other) < own
    # Far from the bead within its own plane there is background only, even in widefield.
    plane = (np.abs(places[0] - peak[0]) <= widths[0] / 2) | (data.ndim == 2)
    far = (
        plane
        & ~foreign
        & (own >= min(0.6 * BOX**2, 0.5 * own[np.broadcast_to(plane & ~foreign, own.shape)].max()))
    )
    level = float(data[inside][far].clip(max=np.quantile(data[inside][far], 0.99)).mean())
    core = np.maximum(smooth[inside] - level - 0.5 * (smooth[tuple(peak)] - level), 0) * (own < 1.5)
    centre = np.array(ndimage.center_of_mass(core)) + [s.start for s in inside]
    shape, offset = tuple(2 * halves + 1), centre - halves - [s.start for s in inside]
    identity = np.ones(data.ndim)
    box = ndimage.affine_transform(
        data[inside] - np.float64(level), identity, offset, shape, order=3, mode="nearest"
    )
    valid = ndimage.affine_transform(
        ~foreign * 1.0, identity, offset, shape, order=0, mode="grid-constant"
    )
    return np.where(valid > 0, box, np.nan)


def _core(cut: Weights, widths: Weights) -> Weights:
    halves = np.minimum(np.ceil(ROOM * widths), np.array(cut.shape) // 2).astype(int)
    return np.nan_to_num(
        cut[
            tuple(slice(n // 2 - h, n // 2 + h + 1) for n, h in zip(cut.shape, halves, strict=True))
        ]
    )


def _alike(cuts: list[Weights], widths: Weights) -> list[Weights]:
    """The beads that look like the typical one; clumps and debris do not."""
    cores = np.array([ndimage.gaussian_filter(_core(cut, widths), 0.7).ravel() for cut in cuts])
    cores /= np.linalg.norm(cores, axis=1, keepdims=True)
    distances = np.linalg.norm(cores - np.median(cores, axis=0), axis=1)
    limit = max(2.5 * float(np.median(distances)), 0.08)
    return [cut for cut, distance in zip(cuts, distances, strict=True) if distance <= limit]


def _average(cuts: list[Weights]) -> Weights:
    """Each voxel's light over that of the beads which saw it, with the noise far out removed."""
    middle = tuple(slice(n // 2 - 1, n // 2 + 2) for n in cuts[0].shape)
    total, weight = np.zeros(cuts[0].shape), np.zeros(cuts[0].shape)
    for cut in cuts:
        total += np.nan_to_num(cut)
        weight += np.isfinite(cut) * np.nansum(cut[middle])
    mean = total / np.maximum(weight, 1e-30)
    noise = float(np.median(np.abs(np.diff(mean))[weight[..., 1:] > 0])) / 0.954
    # Cutting negative noise off would leave a pedestal, so faint parts are smoothed first.
    smooth = ndimage.gaussian_filter(mean, 1.5)
    left = 2.5 * noise / (2 * 1.5 * math.sqrt(math.pi)) ** (mean.ndim / 2)
    return np.where(smooth > 2 * noise, mean, smooth * (smooth > left)).clip(0)


def _without_bead(weights: Weights, steps: Weights, diameter: float) -> Weights:
    widths = full_widths(weights, np.array(weights.shape) // 2) * steps
    if diameter > 1.25 * widths[-2:].min():
        raise ValueError(
            f"The beads' images are {widths[-2:].min():.3g} µm wide, less than the {diameter} µm "
            "given for the beads. Check the diameter and the spacing."
        )
    axes = np.ix_(
        *(2 * np.pi * fft.fftfreq(n, d) for n, d in zip(weights.shape, steps, strict=True))
    )
    phase = np.sqrt(sum(axis**2 for axis in axes)) * diameter / 2 + 1e-3
    sphere = 3 * (np.sin(phase) - phase * np.cos(phase)) / phase**3
    restored = fft.ifftn(fft.fftn(weights) * 1.01 * sphere / (sphere**2 + 0.01)).real
    return np.asarray(restored.clip(0) * (weights > 0))
