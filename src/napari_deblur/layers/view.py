"""What the user is looking at or has drawn, and layers that are shown only for a while."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Shapes
from numpy.typing import NDArray

from napari_deblur.layers.convert import KEY, NewLayer

if TYPE_CHECKING:
    import napari

# The side of the largest preview, in pixels; it keeps one within a second.
LARGEST = 768


def data_to_world(layer: Any, ndim: int) -> NDArray[np.float64]:
    """The layer's affine matrix in a world of `ndim` axes."""
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    columns = [np.array(layer.data_to_world(unit)) - origin for unit in np.eye(layer.ndim)]
    matrix = np.eye(ndim + 1)
    matrix[-1 - layer.ndim : -1, -1 - layer.ndim :] = np.column_stack([*columns, origin])
    return matrix


def region_of(
    viewer: napari.Viewer, layer: ImageLayer, box: Shapes | None = None, largest: int = LARGEST
) -> tuple[slice, ...]:
    """The layer's pixels under the box, or else in view: one plane's middle, `largest` at most."""
    shape = np.array(layer.level_shapes[0][: layer.ndim])
    here = np.rint(layer.world_to_data(viewer.dims.point)).astype(int).clip(0, shape - 1)
    corners = np.array([np.zeros(layer.ndim), shape - 1])
    if box is not None and len(box.data):
        point = np.array(viewer.dims.point)
        world = [np.r_[point[:-2], box.data_to_world(vertex)[-2:]] for vertex in box.data[-1]]
        corners = np.array([layer.world_to_data(vertex) for vertex in world])
    elif viewer.dims.ndisplay == 2 and np.ptp(layer.corner_pixels[:, -2:], axis=0).all():
        corners = layer.corner_pixels * np.array(
            layer.downsample_factors[layer.data_level][: layer.ndim]
        )
    low, high = corners.min(0).clip(0, shape - 1), corners.max(0).clip(0, shape - 1) + 1
    excess = np.maximum(high - low - largest, 0) // 2
    window = [slice(int(a), int(b)) for a, b in zip(low + excess, high - excess, strict=True)]
    return (*(slice(n, n + 1) for n in here[:-2]), *window[-2:])


def placed(new: NewLayer, origin: Any) -> NewLayer:
    """A layer for a part of its source that starts at the pixel `origin`."""
    from napari.utils.transforms import CompositeAffine

    options = new.options
    linear = CompositeAffine(
        scale=options["scale"], rotate=options["rotate"], shear=options["shear"]
    )
    return replace(
        new,
        options=options | {"translate": options["translate"] + linear(np.asarray(origin, float))},
    )


class Drawing:
    """A Shapes or Labels layer, copied so that another thread can turn it into a mask."""

    def __init__(self, drawn: Shapes | Labels, image: ImageLayer) -> None:
        self.ndim = max(drawn.ndim, image.ndim)
        self.image_ndim, self.drawn_ndim = image.ndim, drawn.ndim
        self.to_drawn = np.linalg.solve(
            data_to_world(drawn, self.ndim), data_to_world(image, self.ndim)
        )
        self.labels = self.shapes = None
        if isinstance(drawn, Labels):
            self.labels = drawn.data[0] if drawn.multiscale else drawn.data
        else:
            self.shapes = [
                (np.array(data), kind)
                for data, kind in zip(drawn.data, drawn.shape_type, strict=True)
            ]

    def mask(self, window: tuple[slice, ...]) -> NDArray[np.bool_]:
        """Which of the image's pixels in `window` are drawn over."""
        extra = self.ndim - self.image_ndim
        size = tuple(part.stop - part.start for part in window)
        shift = np.eye(self.ndim + 1)
        shift[extra:-1, -1] = [part.start for part in window]
        matrix = self.to_drawn @ shift
        if self.labels is not None:
            return self._painted(matrix[-1 - self.drawn_ndim : -1, extra:], size)
        return self._outlined(np.linalg.inv(matrix)[extra:-1], size)

    def _painted(self, matrix: NDArray[np.float64], size: tuple[int, ...]) -> NDArray[np.bool_]:
        assert self.labels is not None
        pixels = np.ogrid[tuple(map(slice, size))]
        places = [
            np.floor(
                sum(w * p for w, p in zip(line, pixels, strict=False) if abs(w) > 1e-9)
                + line[-1]
                + 0.5
            ).astype(int)
            for line in matrix
        ]
        inside = np.ones(size, dtype=bool)
        for place, n in zip(places, self.labels.shape, strict=True):
            inside &= (place >= 0) & (place < n)
        places = [place.clip(0, n - 1) for place, n in zip(places, self.labels.shape, strict=True)]
        block = np.asarray(self.labels[tuple(slice(p.min(), p.max() + 1) for p in places)])
        return np.asarray(inside & (block[tuple(p - p.min() for p in places)] != 0))

    def _outlined(self, matrix: NDArray[np.float64], size: tuple[int, ...]) -> NDArray[np.bool_]:
        from PIL import Image, ImageDraw

        mask = np.zeros(size, dtype=bool)
        for vertices, kind in self.shapes or ():
            if kind in ("line", "path"):
                continue
            if kind == "ellipse":
                turn = np.linspace(0, 2 * np.pi, 128)[:, None]
                first, second = vertices[1] - vertices[0], vertices[3] - vertices[0]
                vertices = vertices.mean(0) + (first * np.cos(turn) + second * np.sin(turn)) / 2
            full = np.pad(vertices, ((0, 0), (self.ndim - self.drawn_ndim, 0)))
            points = np.c_[full, np.ones(len(full))] @ matrix.T
            canvas = Image.new("1", (size[-1], size[-2]))
            ImageDraw.Draw(canvas).polygon([(x + 0.5, y + 0.5) for y, x in points[:, -2:]], fill=1)
            # A shape lies in one plane of the axes that its layer has, and in all of the others.
            free = max(self.image_ndim - self.drawn_ndim, 0)
            plane = np.rint(points[0, free:-2]).astype(int)
            if ((plane >= 0) & (plane < size[free:-2])).all():
                mask[(*[slice(None)] * free, *plane)] |= np.asarray(canvas)
        return mask


class PassingLayer:
    """A preview, or a run's state so far. Showing it leaves the selection alone."""

    def __init__(self, viewer: napari.Viewer) -> None:
        self.viewer = viewer
        self.layer: ImageLayer | None = None

    def show(self, new: NewLayer, above: ImageLayer | None = None) -> None:
        layer = self.layer
        if (
            layer is not None
            and layer in self.viewer.layers
            and layer.data.ndim == new.data.ndim
            and layer.rgb == new.options["rgb"]
            and layer.name == new.options["name"]
        ):
            layer.data = new.data
            for name in new.options.keys() & {"translate", "contrast_limits"}:
                if not np.array_equal(getattr(layer, name), new.options[name]):
                    setattr(layer, name, new.options[name])
            return
        self.remove()
        selected = set(self.viewer.layers.selection)
        self.layer = replace(
            new, options=new.options | {"metadata": {KEY: {"passing": True}}}
        ).build()
        layers = self.viewer.layers
        layers.insert(layers.index(above) + 1 if above in layers else len(layers), self.layer)
        self.viewer.layers.selection = selected

    def remove(self) -> None:
        if self.layer is not None and self.layer in self.viewer.layers:
            selected = set(self.viewer.layers.selection) - {self.layer}
            self.viewer.layers.remove(self.layer)
            self.viewer.layers.selection = selected
        self.layer = None
