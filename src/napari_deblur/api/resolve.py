"""Settling every automatic choice for one channel, on a sample of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import torch

from napari_deblur.api import methods
from napari_deblur.api.correction import corrected_psf, richest_counts
from napari_deblur.api.job import Job
from napari_deblur.api.progress import Reporter
from napari_deblur.api.sampling import Sample, take_sample
from napari_deblur.api.settings import ChannelSettings, Settings
from napari_deblur.network.model import Model, load_model
from napari_deblur.network.traits import asymmetry
from napari_deblur.operators.blur import Blur
from napari_deblur.operators.camera import measure_camera
from napari_deblur.operators.levels import NOISE_FLOOR, block_statistics, measure_levels
from napari_deblur.operators.outliers import saturation_level
from napari_deblur.psf.core import PSF
from napari_deblur.solvers.map_estimate import SPARSE, noise_lambdas
from napari_deblur.solvers.richardson_lucy import best_iterations
from napari_deblur.solvers.wiener import best_balance

ModelChoice = str | PathLike[str] | None
METHODS = ("auto", "map", "richardson_lucy", "wiener")
MOST_LAMBDAS = 64


@dataclass(frozen=True)
class Request:
    """What the caller asked for; None is left to be settled."""

    method: str = "auto"
    refine: bool = False
    model: ModelChoice = None
    lambdas: Sequence[float] | None = None
    alpha: float = SPARSE
    num_iter: int | None = None
    accelerated: bool = True
    balance: float | None = None
    strength: float = 0.0
    largest: int | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(
                f"There is no method {self.method!r}. Use one of {', '.join(METHODS)}."
            )
        if not math.isclose(self.alpha, SPARSE, abs_tol=0.01) and self.alpha != 2:
            raise ValueError(f"alpha is {self.alpha}. Use 2/3 (hyper-Laplacian) or 2 (Gaussian).")
        object.__setattr__(self, "alpha", 2.0 if self.alpha == 2 else SPARSE)
        if self.lambdas is not None:
            values = np.atleast_1d(np.asarray(self.lambdas, dtype=float))
            if (
                values.ndim > 1
                or not 0 < len(values) <= MOST_LAMBDAS
                or not ((values >= 1e-6) & (values <= 1e12)).all()
            ):
                raise ValueError(
                    f"lambdas is {self.lambdas}. Give 1 to {MOST_LAMBDAS} positive numbers "
                    "between 1e-6 and 1e12, such as [200, 2000, 20000]."
                )
            object.__setattr__(self, "lambdas", tuple(values.tolist()))
        if self.num_iter is not None and not (self.num_iter >= 1 and self.num_iter % 1 == 0):
            raise ValueError(f"num_iter is {self.num_iter}. Give a whole number from 1, or None.")
        if self.balance is not None and not 1e-12 <= self.balance <= 1e6:
            raise ValueError(f"balance is {self.balance}. Give a positive number such as 0.01.")
        if not -1 <= self.strength <= 1:
            raise ValueError(f"strength is {self.strength}. Give -1 (smooth) to 1 (detailed).")


@torch.no_grad()
def resolve(job: Job, request: Request, reporter: Reporter) -> Settings:
    count = job.layout.channels
    parts = (reporter.part(n / count, (n + 1) / count) for n in range(count))
    channels = tuple(_channel(job, request, number, part) for number, part in enumerate(parts))
    return Settings(channels, job.layout.axes)


def _channel(job: Job, request: Request, channel: int, reporter: Reporter) -> ChannelSettings:
    reporter.part(0, 0, "Measuring the noise").send(0)
    sample = take_sample(job.image.data, job.layout, channel, job.device)
    given = job.psfs[channel]
    settings = _measured(job, sample, given, request)
    model = _model(request.model, settings, job.layout.colours)
    photons = (
        model.design.solver == "richardson_lucy"
        if model
        else _is_fluorescence(settings, job.layout.colours)
    )
    if request.refine or given is None:
        stage = "Estimating the PSF" if given is None else "Refining the PSF"
        part = reporter.part(0, 0.9, stage)
        psf = corrected_psf(sample, settings, model, photons, request.largest, part, channel)
        settings = replace(settings, psf=psf)
    noise, method = methods.relative_noise(settings), request.method
    opponent = method == "auto" and not photons and job.layout.colours == 3
    settings = replace(settings, strength=request.strength, opponent=opponent)
    if method == "auto" and given is None and np.count_nonzero(settings.psf.data) == 1:
        return replace(settings, method="none")
    if method == "auto" and model:
        settings = replace(settings, method="cnn", model=model.name, alpha=model.design.alpha)
        return settings if photons else _with_lambdas(settings, model.lambdas(noise))
    if method == "auto" and not photons:
        return _with_lambdas(settings, [0.3 / noise**2])
    if method == "map":
        settings = replace(settings, alpha=request.alpha)
        if request.lambdas is not None:
            return replace(settings, lambdas=tuple(request.lambdas))
        return _with_lambdas(settings, noise_lambdas(noise, request.alpha))
    part = reporter.part(0.9 if request.refine else 0, 1, "Choosing the strength")
    if method == "wiener":
        return replace(
            settings, method="wiener", balance=request.balance or _balance(sample, settings)
        )
    settings = replace(settings, method="richardson_lucy", accelerated=request.accelerated)
    return replace(
        settings, iterations=int(request.num_iter or _iterations(sample, settings, part))
    )


def with_safe_offsets(job: Job, settings: Settings) -> Settings:
    """Another image's settings, with the offset lowered where this image is darker.

    Richardson-Lucy's scene cannot go under the offset, so darker parts would be cut off.
    """
    channels = list(settings.channels)
    for number, channel in enumerate(channels):
        if channel.method == "richardson_lucy" or (channel.method == "cnn" and not channel.lambdas):
            windows = take_sample(job.image.data, job.layout, number, job.device).windows
            means, _ = block_statistics(windows)
            drop = channel.offset - float(means.kthvalue(1 + len(means) // 100)[0])
            if drop > max(channel.noise, 0.002 * channel.span):
                channels[number] = replace(
                    channel, offset=channel.offset - drop, dark=channel.dark - drop
                )
    return replace(settings, channels=tuple(channels))


def _measured(job: Job, sample: Sample, given: PSF | None, request: Request) -> ChannelSettings:
    """The channel's levels, saturation and noise model."""
    windows, dtype = sample.windows, np.dtype(job.image.data.dtype)
    levels = measure_levels(windows)
    lowest, highest = (float(value) for value in windows.aminmax())
    saturation = saturation_level(windows, levels)
    if saturation is None and dtype.kind in "iu" and highest > lowest:
        # Other frames, or other files, may reach the camera's ceiling though this sample does not.
        ceilings = [min(n, np.iinfo(dtype).max) for n in (4095, 16383, 65535)]
        saturation = next((float(n) for n in ceilings if n >= highest), None)
    unit = 255.0 if dtype == np.uint8 else levels.span
    if dtype.kind in "bf" and lowest >= 0 and highest <= 1:
        unit = 1.0
    if (stated := job.shared.get("intensity_range")) is not None:
        if not (np.shape(stated) == (2,) and -math.inf < stated[0] < stated[1] < math.inf):
            raise ValueError(f"intensity_range is {stated}. Give (low, high), with low under high.")
        unit = float(stated[1]) - float(stated[0])
        levels = levels._replace(offset=float(stated[0]), span=unit)
    floor, span = levels.offset, levels.span
    gain, dark, offset = (span * n for n in measure_camera((windows - floor) / span))
    # No camera's offset is negative; what the fit puts there is read noise.
    dark, offset = dark + floor, max(offset + floor, min(floor, 0))
    if (camera := job.shared.get("camera")) is not None:
        if not (
            np.shape(camera) == (3,) and np.isfinite(camera).all() and camera[1] > 0 <= camera[2]
        ):
            raise ValueError(f"camera is {camera}. Give (offset, gain, read_noise), in counts.")
        offset, gain, read = map(float, camera)
        dark = offset - read**2 / gain - 0.01 * gain
    elif not request.accelerated and lowest >= 0:
        offset = dark = 0.0  # The textbook iteration knows of no offset.
    photon_noise = gain > 0
    if not photon_noise:
        # Even noise is modelled as photon noise that has the same variance at the mean light.
        noise = levels.relative_noise * span
        if request.accelerated:
            offset = 0.0 if given and given.ndim == 3 and 0 <= offset < 0.3 * span else offset
            dark = offset - 3 * noise
        gain = noise**2 / max(float(windows.mean()) - dark, noise)
    psf = given or PSF(np.ones((1, 1)))
    return ChannelSettings(
        psf, given, offset, span, levels.noise, unit, saturation, gain, dark, photon_noise
    )


def _is_fluorescence(settings: ChannelSettings, colours: int) -> bool:
    psf = settings.psf
    if psf.ndim == 3 or psf.optics:
        return True
    # Photographs have shot noise too, but far less of it, and their blur is seldom symmetric.
    bright = math.sqrt(settings.gain * (settings.offset + settings.span - settings.dark))
    noisy = settings.photon_noise and bright > 1.5 * NOISE_FLOOR * settings.span
    lens = settings.given_psf is not None and asymmetry(methods.kernel_of(settings, "cpu")) < 0.04
    return noisy and lens and colours == 1


def _model(choice: ModelChoice, settings: ChannelSettings, colours: int) -> Model | None:
    if choice is None:
        return None
    ndim = settings.psf.ndim
    if choice == "auto":
        choice = "fluorescence" if _is_fluorescence(settings, colours) else "photograph"
    model = load_model(f"fluorescence-{ndim}d" if choice == "fluorescence" else str(choice))
    if model.design.ndim != ndim:
        raise ValueError(
            f"The model {model.name!r} is for {model.design.ndim}D images, but the PSF is {ndim}D. "
            "Use model='auto', or None for a classical result."
        )
    return model


def _with_lambdas(settings: ChannelSettings, lambdas: Any) -> ChannelSettings:
    """Store λ that are meant for the image at unit span."""
    return replace(settings, lambdas=tuple(value / settings.lambda_scale for value in lambdas))


def _iterations(sample: Sample, settings: ChannelSettings, reporter: Reporter) -> int:
    prepared = methods.prepare(sample.windows, settings)
    size = (48, 96, 96) if settings.psf.ndim == 3 else (512, 512)
    counts = richest_counts(prepared, settings, size, grey=False)
    blur = Blur(prepared.psf, counts.light.shape[1:])
    return best_iterations(counts, blur, accelerated=settings.accelerated, tick=reporter.tick)


def _balance(sample: Sample, settings: ChannelSettings) -> float:
    prepared = methods.prepare(sample.windows, settings)
    size = (64, 128, 128) if settings.psf.ndim == 3 else (768, 768)
    counts = richest_counts(prepared, settings, size, grey=False)
    noise = max(settings.noise / settings.span, NOISE_FLOOR / 3)
    if settings.photon_noise:
        noise = float(counts.deviation(counts.light.mean()))
    return best_balance(counts.light, Blur(prepared.psf, counts.light.shape[1:]), noise)
