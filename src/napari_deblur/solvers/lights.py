"""Taking clipped lights out of an image, so that they cannot ring."""

from collections.abc import Callable

from torch import Tensor

from napari_deblur.operators.blur import Blur
from napari_deblur.solvers.richardson_lucy import Counts, after

ITERATIONS = 25
# Lets the scene go a little under the darkest recorded value.
LIFT = 0.03


def without_lights(
    image: Tensor, blur: Blur, clipped: Tensor, level: float, tick: Callable[[], None]
) -> tuple[Tensor, Tensor | None]:
    """The image less the blur of whatever is brighter than `level`, and that excess itself.

    A lamp is many times brighter than the clipping level, which no smooth prior expects.
    Richardson-Lucy finds it, because its scene may be as peaked as it likes but not negative.
    """
    if float(blur.adjoint(clipped.to(image)).max()) < 0.5:
        return image, None  # No point's blur is mostly clipped, so none is much too bright.
    scene = after(ITERATIONS, Counts(image + LIFT, 1e-4, 0.02, clipped), blur, tick) - LIFT
    excess = (scene - level).clamp_(min=0)
    rest = blur.forward(scene - excess).where(clipped, image - blur.forward(excess))
    return rest, blur.crop(excess)
