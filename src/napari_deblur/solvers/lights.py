"""Taking clipped lights out of an image, so that they cannot ring."""

from collections.abc import Callable

from torch import Tensor

from napari_deblur.operators.blur import Blur
from napari_deblur.operators.outliers import grown, painted_over
from napari_deblur.solvers.richardson_lucy import Counts, after

ITERATIONS = 25
# Lets the scene go a little under the darkest recorded value.
LIFT = 0.03
# As multiples of the clipping level: what counts as a lamp, and the glare that spoils a pixel.
LAMP, GLARE = 2.0, 0.05


def without_lights(
    image: Tensor, blur: Blur, clipped: Tensor, level: float, tick: Callable[[], None]
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The image less the blur of what is brighter than `level`, its unknown pixels, and the lights.

    A lamp is many times brighter than the clipping level, which no smooth prior expects.
    Richardson-Lucy finds it, because its scene may be as peaked as it likes but not negative.
    """
    if float(blur.adjoint(clipped.to(image)).max()) < 0.5:
        return image, clipped, None  # No point's blur is mostly clipped, so none is too bright.
    scene = after(ITERATIONS, Counts(image + LIFT, 1e-4, 0.02, clipped), blur, tick) - LIFT
    lamps = scene * (scene > LAMP * level)
    lights = lamps.maximum(scene - level).clamp_(min=0)
    rest = blur.forward(scene - lights).where(clipped, image - blur.forward(lights))
    # Under a lamp's trace, the PSF's error times the lamp is all that would be left.
    spoilt = grown(blur.forward(lamps) > GLARE * level, 2)
    return painted_over(rest, spoilt), clipped | spoilt, blur.crop(lights)
