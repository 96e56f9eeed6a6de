"""Choosing how to correct or estimate a channel's PSF, and on which of its pixels."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from napari_deblur.api import methods
from napari_deblur.api.progress import Progress, Reporter
from napari_deblur.api.sampling import Sample
from napari_deblur.api.settings import ChannelSettings
from napari_deblur.estimation.blind import blind_kernel
from napari_deblur.estimation.evidence import Capture, Evidence, canvas_size
from napari_deblur.estimation.microscope import fitted_optics, fitted_shape
from napari_deblur.estimation.refinement import MOST_REACH, has_structure, refined
from napari_deblur.estimation.windows import focused, informative
from napari_deblur.network.model import Model, load_model
from napari_deblur.operators.blur import core_reach
from napari_deblur.operators.levels import measure_levels
from napari_deblur.operators.outliers import grown, painted_over
from napari_deblur.psf.core import PSF
from napari_deblur.psf.optical import psf_of
from napari_deblur.psf.resampling import reframed
from napari_deblur.solvers.richardson_lucy import Counts

SMALLEST_FRAME = 32
KEPT = "Kept the PSF as given: "


def corrected_psf(
    sample: Sample,
    settings: ChannelSettings,
    model: Model | None,
    microscope: bool,
    largest: int | None,
    reporter: Reporter,
    channel: int,
) -> PSF:
    """The better PSF, with a note of what was done; blind if the settings have no given one."""
    prepared = methods.prepare(sample.windows, settings)
    given = settings.given_psf
    clipped = None if prepared.clipped is None else prepared.clipped.any(1)
    grey = prepared.image.mean(1)
    usable = min(grey.shape[-2:]) >= SMALLEST_FRAME and float(grey.std()) > 0
    if given is not None and usable and (microscope or given.optics):
        return _microscope(prepared, settings, reporter)
    planes, lowest, span = _capture(grey, clipped)
    capture, (number, window) = focused(planes, canvas_size(prepared.psf))
    usable = usable and has_structure(capture)
    if given is not None and not usable:
        return _noted(given, KEPT + "the image has too few edges to correct it by.")
    if model and model.design.solver != "map":
        model = load_model("photograph")
    if given is None and not usable:
        return PSF(settings.psf.data, notes=("The image has too few edges to show any blur.",))
    reach = max(core_reach(prepared.psf, 0.03))
    if given is not None and (reach > MOST_REACH or 5 * reach > min(grey.shape[1:])):
        return _noted(given, KEPT + "it is too large to be corrected from this image.")
    origin = tuple(a + part.start for a, part in zip(sample.origins[number], window, strict=True))

    def watch(share: float, evidence: Evidence | None) -> None:
        detail = None
        if evidence and reporter.callback:
            image = (
                ((evidence.restored[0] * span + lowest) * settings.span + settings.offset)
                .cpu()
                .numpy()
            )
            shown = image if evidence.capture.image.shape == capture.image.shape else None
            detail = Progress("", 0, PSF(evidence.kernel.cpu().numpy()), shown, origin, channel)
        reporter.send(share, detail)

    if given is None:
        kernel = blind_kernel(planes, model, watch, largest)
        note = "Estimated the PSF from the image." if kernel.numel() > 1 else "Found no blur."
        return PSF(kernel.cpu().numpy(), notes=(note,))
    kernel = refined(capture, prepared.psf, model, watch)
    if kernel is prepared.psf:
        return _noted(given, KEPT + "the image does not show a better one.")
    better = PSF(kernel.cpu().numpy(), given.spacing, None, given.notes)
    # It keeps the given shape, and grows only along an axis where it has to.
    needs = zip(given.shape, core_reach(kernel, 0), strict=True)
    shape = [n if 2 * reach < n else 2 * reach + 1 for n, reach in needs]
    return _noted(reframed(better, shape), "Refined the PSF from the image.")


def _capture(grey: Tensor, clipped: Tensor | None) -> tuple[Capture, float, float]:
    """The planes without their lamps, at unit span; and the offset and span that they had.

    A lamp's trace has sharp edges, which would pass for evidence of no blur.
    """
    if clipped is not None:
        usual = float(grey.flatten()[::7].quantile(0.9))
        clipped = grown(clipped | (grey > max(1.6 * usual, 0.3)), 4)
        grey = painted_over(grey, clipped)
    lowest, span, _ = levels = measure_levels(grey)
    return Capture((grey - lowest) / span, levels.relative_noise, clipped), lowest, span


def _microscope(prepared: methods.Prepared, settings: ChannelSettings, reporter: Reporter) -> PSF:
    given = settings.psf
    size = (40, 72, 72) if given.ndim == 3 else (256, 256)
    counts = richest_counts(prepared, settings, size, grey=True)
    calls = 0

    def tick() -> None:
        nonlocal calls
        calls += 1
        reporter.send(calls / (calls + 250))

    if given.optics and given.spacing:
        if optics := fitted_optics(counts, given.optics, given.spacing, given.shape, tick):
            note = f"Fitted the optics: {optics.describe()}."
            return replace(psf_of(optics, given.spacing, given.shape), notes=(*given.notes, note))
    elif (kernel := fitted_shape(counts, prepared.psf, tick)) is not None:
        note = "Reshaped the PSF to fit the image."
        return PSF(kernel.cpu().numpy(), given.spacing, None, (*given.notes, note))
    return _noted(given, KEPT + "no correction explained unseen pixels better.")


def richest_counts(
    prepared: methods.Prepared, settings: ChannelSettings, size: Sequence[int], *, grey: bool
) -> Counts:
    """The most informative window, as (colours or one, *size)."""
    clipped = prepared.clipped
    [(number, window)] = informative(
        prepared.image.mean(1), size, 1, None if clipped is None else clipped.any(1)
    )
    index: tuple[int | slice, ...] = (number, slice(None), *window)
    counts = methods.counts_of(prepared, settings)
    light, clipped = prepared.image[index], None if clipped is None else clipped[index]
    if grey:
        light, clipped = light.mean(0, True), None if clipped is None else clipped.any(0, True)
    return counts._replace(light=light.contiguous(), clipped=clipped)


def _noted(psf: PSF, note: str) -> PSF:
    return replace(psf, notes=(*psf.notes, note))
