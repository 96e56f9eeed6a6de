"""From layers to images and PSFs, and from results back to layers. Nothing here loads torch."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer

from napari_deblur.io.image import Image, default_axes, micrometres, spacing_of
from napari_deblur.io.read import READERS, read_image
from napari_deblur.psf.core import PSF
from napari_deblur.psf.files import measured_psf

# The key in `layer.metadata` under which this plugin keeps what it knows of a layer.
KEY = "napari-deblur"
PLACEMENT = ("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")
LOOK = ("colormap", "gamma", "blending", "opacity", "interpolation2d", "rendering")
LABELS = {"t": "T", "time": "T", "z": "Z", "depth": "Z", "c": "C", "channel": "C"}


def own(layer: ImageLayer) -> dict[str, Any]:
    return dict(layer.metadata.get(KEY, {}))


def looks_like_psf(layer: ImageLayer) -> bool:
    if "settings" in own(layer) or "source" in own(layer):
        return False
    named = re.search(r"(?<![a-z])(psfs?|kernels?)(?![a-z])", layer.name.lower())
    return "psf" in own(layer) or bool(named) or max(layer.level_shapes[0][: layer.ndim]) < 48


@dataclass(frozen=True)
class Snapshot:
    """What a run needs of a layer, taken at once so that later edits cannot reach the run."""

    name: str
    data: Any
    rgb: bool
    path: str | None
    metadata: dict[str, Any]
    placement: dict[str, Any]
    look: dict[str, Any]
    limits: tuple[float, float]

    @classmethod
    def of(cls, layer: ImageLayer | None, what: str = "an image") -> Snapshot:
        if layer is None:
            raise ValueError(f"Choose {what} layer first.")
        placement = {name: getattr(layer, name) for name in PLACEMENT}
        placement["affine"] = layer.affine.affine_matrix.copy()
        look = {name: getattr(layer, name) for name in LOOK}
        data = layer.data[0] if layer.multiscale else layer.data
        low, high = layer.contrast_limits
        return cls(
            layer.name,
            data,
            bool(layer.rgb),
            layer.source.path,
            own(layer),
            placement,
            look,
            (low, high),
        )

    @property
    def steps(self) -> list[float | None]:
        """Micrometres along each axis; a scale without units is unknown."""
        pairs = zip(self.placement["scale"], self.placement["units"], strict=True)
        return [micrometres(abs(scale), unit) for scale, unit in pairs]

    def image(self) -> Image:
        """The layer's pixels, with what the layer knows of them, and failing that, its file."""
        shape = tuple(self.data.shape)
        known = self.metadata.get("image") or self._from_file()
        if known is None or len(known.axes) != len(shape):
            known = Image(None, "YX".rjust(len(shape) - self.rgb, "Q") + "S" * self.rgb)
        axes = known.axes
        if self.rgb != axes.endswith("S"):
            axes = default_axes(shape) if self.rgb else "YX".rjust(len(shape), "Q")
        for number, label in enumerate(self.placement["axis_labels"][:-2]):
            if (letter := LABELS.get(str(label).lower(), "Q")) not in axes:
                axes = axes[:number] + letter + axes[number + 1 :] if axes[number] == "Q" else axes
        steps = self.steps
        if len(steps) > 2 and steps[-3] and axes[len(steps) - 3] == "Q" and "Z" not in axes:
            axes = "Z".join(axes.rsplit("Q", 1))
        along = dict(zip(axes, steps, strict=False))
        spacing = spacing_of(axes, along.get("Z"), along.get("Y"), along.get("X"))
        if spacing is None and known.spacing:
            spacing = (None, *known.spacing)[-2 - ("Z" in axes) :]
        return replace(known, data=self.data, axes=axes, spacing=spacing)

    def _from_file(self) -> Image | None:
        if not self.path or Path(self.path).suffix.lower() not in READERS:
            return None
        try:
            image = read_image(self.path, lazy=True)
        except ValueError, OSError:
            return None  # Another plugin opened it, and the layer is all that there is to go by.
        return replace(image, data=None) if image.shape == tuple(self.data.shape) else None

    def psf(self) -> PSF:
        stored: PSF | None = self.metadata.get("psf")
        if stored is not None and np.array_equal(stored.data, self.data):
            steps = self.steps
            spacing = None if None in steps else tuple(step or 0 for step in steps)
            return replace(stored, spacing=spacing if stored.spacing else None)
        image = self.image()
        if "psf" in image.record:
            return PSF.from_record(self.data, image.record["psf"])
        return measured_psf(
            image, None, from_microscope=bool(self.path and ".tif" in self.path.lower())
        )

    def result(
        self, data: Any, suffix: str, image: Image | None, limits: Any = None, **metadata: Any
    ) -> NewLayer:
        """A layer that lies and looks like this one."""
        low, high = limits or self.limits
        details = {"source": self.name, "image": image and replace(image, data=None), **metadata}
        options = {
            "name": f"{self.name} {suffix}",
            "rgb": self.rgb,
            "multiscale": False,
            "contrast_limits": (low, high),
            "metadata": {KEY: details},
        }
        return NewLayer(data, self.placement | self.look | options)


@dataclass(frozen=True)
class NewLayer:
    """A layer to be made. Any thread can describe one, but only the window's may build it."""

    data: Any
    options: dict[str, Any]

    def build(self) -> ImageLayer:
        return ImageLayer(self.data, **self.options)


def psf_layer(psf: PSF, name: str, **metadata: Any) -> NewLayer:
    options: dict[str, Any] = {"name": name, "rgb": False, "colormap": "inferno", "gamma": 0.6}
    options |= {
        "contrast_limits": (0, float(psf.data.max())),
        "metadata": {KEY: {"psf": psf, **metadata}},
    }
    if psf.spacing:
        options |= {"scale": psf.spacing, "units": ("µm",) * psf.ndim}
    return NewLayer(np.array(psf), options)


def calibration(image: Image) -> dict[str, Any]:
    """A layer's scale, units and axis labels, as far as the image knows them."""
    axes = image.axes.removesuffix("S")
    steps = dict(zip("XYZ", (image.spacing or ())[::-1], strict=False))
    labels = tuple(
        str(n - len(axes)) if axis == "Q" else axis.lower() for n, axis in enumerate(axes)
    )
    return {
        "scale": tuple(steps.get(axis) or 1.0 for axis in axes),
        "units": tuple("µm" if steps.get(axis) else "pixel" for axis in axes),
        "axis_labels": labels,
    }
