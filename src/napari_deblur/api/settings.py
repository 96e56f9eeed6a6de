"""Every choice of a run as it was resolved, and its JSON form."""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_deblur.io.atomic import whole_file
from napari_deblur.io.image import reading, sidecar
from napari_deblur.io.read import open_image
from napari_deblur.psf.core import PSF
from napari_deblur.psf.repairs import check_size

FORMAT = 1
Method = Literal["cnn", "map", "richardson_lucy", "wiener", "none"]


@dataclass(frozen=True)
class ChannelSettings:
    """How one channel is treated. Intensities are in the image's own units.

    Attributes
    ----------
    psf, given_psf
        The PSF that is used, and the one that refinement started from (None if blind).
    offset, span, noise
        Where the values start, how far they reach above that, and their noise.
    unit
        The intensity that counts as one in `lambdas`.
    saturation
        The value at which the camera clips, if that is known.
    gain, dark, photon_noise
        Richardson-Lucy takes the variance to be ``gain * (value - dark)``; `photon_noise` says
        whether the image does show such noise.
    method
        "cnn" (estimates fused by `model`), "map" (Eq. 2), "richardson_lucy", "wiener", or
        "none" for an image in which no blur was found.
    lambdas, alpha
        The strengths and the prior of Eq. 2.
    opponent
        Whether that prior is on brightness and colour differences, and not on R, G and B.
    iterations, accelerated
        Of Richardson-Lucy.
    balance
        Of the Wiener filter.
    strength
        From -1 (smooth) to 1 (detailed); it moves whichever of the above is in use.
    """

    psf: PSF
    given_psf: PSF | None
    offset: float
    span: float
    noise: float
    unit: float
    saturation: float | None = None
    gain: float = 0.0
    dark: float = 0.0
    photon_noise: bool = False
    method: Method = "map"
    model: str | None = None
    lambdas: tuple[float, ...] = ()
    alpha: float = 2 / 3
    opponent: bool = False
    iterations: int = 0
    accelerated: bool = True
    balance: float = 0.0
    strength: float = 0.0

    @property
    def lambda_scale(self) -> float:
        """Turns `lambdas` into those for the image divided by `span`, which the solver gets."""
        return float((self.span / self.unit) ** (2 - self.alpha))


@dataclass(frozen=True)
class Settings:
    """Every automatic choice of a run. Pass it as `settings` to treat another image alike.

    Attributes
    ----------
    channels
        One `ChannelSettings` for each channel; grey and RGB images have one.
    axes
        The axes of the image that they were resolved on.
    """

    channels: tuple[ChannelSettings, ...]
    axes: str

    def with_strength(self, strength: float) -> Settings:
        return replace(self, channels=tuple(replace(c, strength=strength) for c in self.channels))

    def record(self) -> dict[str, Any]:
        channels = [
            {field.name: encoded(getattr(channel, field.name)) for field in fields(channel)}
            for channel in self.channels
        ]
        return {**header(), "axes": self.axes, "channels": channels}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Settings:
        if "channels" not in record:
            raise ValueError("it holds no napari-deblur settings. Use a result or saved settings.")
        if record["format"] > FORMAT:
            raise ValueError("it was saved by a newer napari-deblur. Upgrade to read it.")
        channels = tuple(
            ChannelSettings(**{name: _decoded(value) for name, value in channel.items()})
            for channel in record["channels"]
        )
        for channel in channels:
            if not all(0 < n < np.inf for n in (channel.span, channel.unit, *channel.lambdas)):
                raise ValueError("its span, unit and lambdas must be positive numbers.")
        return cls(channels, record["axes"])

    def save(self, path: str | PathLike[str]) -> None:
        """Write them as JSON, PSFs included."""
        with whole_file(Path(path)) as partial:
            partial.write_text(json.dumps({"napari-deblur": self.record()}, indent=1))


def header() -> dict[str, Any]:
    return {"format": FORMAT, "version": version("napari-deblur")}


def load_settings(path: str | PathLike[str]) -> Settings:
    """Read the settings that `Settings.save` wrote, or those that a result file carries."""
    record = read_record(Path(path))
    with reading(Path(path)):
        return Settings.from_record(record)


def read_record(path: Path) -> Mapping[str, Any]:
    path = sidecar(path) or path
    with reading(path):
        if path.suffix.lower() != ".json":
            return open_image(path, lazy=True).record
        return dict(json.loads(path.read_bytes()).get("napari-deblur", {}))


def encoded(value: Any) -> Any:
    if not isinstance(value, PSF):
        return value
    packed = base64.b64encode(zlib.compress(value.data.astype("<f4").tobytes())).decode()
    return {"shape": value.shape, **value.record(), "weights": packed}


def _decoded(value: Any) -> Any:
    if not isinstance(value, dict):
        return tuple(value) if isinstance(value, list) else value
    check_size(shape := tuple(value["shape"]))
    raw = zlib.decompressobj().decompress(
        base64.b64decode(value["weights"]), 4 * int(np.prod(shape)) + 1
    )
    return PSF.from_record(np.frombuffer(raw, "<f4").reshape(shape), value)
