"""The public methods. Each also takes the keywords that `Shared` lists."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from napari_deblur.api.job import Job, PSFLike, Shared, per_channel
from napari_deblur.api.layout import as_image
from napari_deblur.api.resolve import ModelChoice, Request, resolve, with_safe_offsets
from napari_deblur.api.result import Result
from napari_deblur.api.settings import Settings
from napari_deblur.psf.repairs import check_size
from napari_deblur.psf.resampling import reframed


def deblur(
    image: Any,
    psf: PSFLike | None = None,
    *,
    refine: bool = True,
    model: ModelChoice = "auto",
    strength: float = 0.0,
    settings: Settings | None = None,
    out: Any = None,
    **shared: Unpack[Shared],
) -> Result:
    """Correct the PSF from the image, and restore the image with it.

    Parameters
    ----------
    image
        An array, a dask or zarr array, or what `read_image` returns.
    psf
        A `PSF`, an array, or ``{channel: PSF}``. Without one, the optics that the image's file
        records are used, and failing those a 2D image's PSF is estimated.
    refine
        Whether to correct the PSF.
    model
        "auto", "photograph", "fluorescence", a file from ``napari-deblur train``, or None for
        no network anywhere.
    strength
        From -1 (smooth) to 1 (detailed).
    settings
        From an earlier `Result`, `resolve_settings` or `load_settings`. Nothing is then measured
        or refined, and they take the place of the four parameters above.
    out
        An array, such as a zarr array, that the result is written into tile by tile.

    Examples
    --------
    >>> flat = np.full((21, 33), 900, dtype=np.uint16)
    >>> round(float(deblur(flat, np.ones((3, 5))).image.mean()))
    900
    """
    if settings is not None and not isinstance(settings, Settings):
        raise ValueError("settings must be a result's settings, or what load_settings returns.")
    job = Job(image, psf, shared, settings)
    job.check_out(out)
    share = 0.0 if settings else 0.6 if refine or None in job.psfs else 0.05
    if settings is None:
        request = Request(refine=refine, model=model, strength=strength)
        settings = resolve(job, request, job.reporter.part(0, share))
    else:
        settings = with_safe_offsets(job, settings)
    worker = job.worker(settings, check=True)
    if worker.outputs > 1:
        raise ValueError(
            f"The settings hold {worker.outputs} lambdas. Give one, or use deconvolve."
        )
    stack, tally = job.run(worker, job.reporter.part(share, 1, "Restoring"), out=out)
    return Result.of(stack[0], job.layout, settings, tally)


def resolve_settings(
    image: Any,
    psf: PSFLike | None = None,
    *,
    method: str = "auto",
    refine: bool = True,
    model: ModelChoice = "auto",
    strength: float = 0.0,
    lambdas: Sequence[float] | None = None,
    alpha: float = 2 / 3,
    num_iter: int | None = None,
    balance: float | None = None,
    **shared: Unpack[Shared],
) -> Settings:
    """Make every automatic choice, the PSF's correction included, but restore nothing yet.

    `method` is "auto" for what `deblur` does, or the classical "richardson_lucy", "wiener" or
    "map" (`deconvolve`), which take their own parameters and use no network.
    """
    model = model if method == "auto" else None
    request = Request(method, refine, model, lambdas, alpha, num_iter, True, balance, strength)
    job = Job(image, psf, shared)
    return resolve(job, request, job.reporter)


def restore(
    image: Any, psf: PSFLike, *, model: ModelChoice = "auto", **shared: Unpack[Shared]
) -> Any:
    """Deconvolve at several strengths and fuse the estimates with a CNN, taking the PSF as given.

    Returns a float32 array in the shape and units of `image`.
    """
    return _run(image, psf, Request(model=model), shared)[0]


def deconvolve(
    image: Any,
    psf: PSFLike,
    *,
    lambdas: Sequence[float] | None = None,
    alpha: float = 2 / 3,
    **shared: Unpack[Shared],
) -> Any:
    """Minimise ``λ/2 |k*x - y|² + Σ |∇x|^α`` for each λ (Vasu et al. 2018, Eq. 2).

    Parameters
    ----------
    lambdas
        For an image in 0..1; larger is sharper and noisier. Floats within 0..1 are taken as
        they are, 8-bit is divided by 255, and the rest is mapped from its offset to a robust
        maximum. None gives three, a decade apart, from the noise (see `auto_lambdas`).
    alpha
        2/3 for the hyper-Laplacian prior, which keeps edges sharp, or 2 for the Gaussian one.

    Returns
    -------
    array
        float32, of the shape ``(len(lambdas), *image.shape)``, in the image's units.

    Examples
    --------
    >>> deconvolve(np.eye(30), np.ones((3, 3)), lambdas=[200, 2000]).shape
    (2, 30, 30)
    """
    return _run(image, psf, Request("map", lambdas=lambdas, alpha=alpha), shared)


def auto_lambdas(
    image: Any, psf: PSFLike, *, alpha: float = 2 / 3, **shared: Unpack[Shared]
) -> Any:
    """The λ that `deconvolve` chooses: a tuple, or a dict of them if there is a channel axis."""
    job = Job(image, psf, shared)
    settings = resolve(job, Request("map", alpha=alpha), job.reporter)
    return per_channel(job.layout, [channel.lambdas for channel in settings.channels])


def fuse(
    estimates: Any,
    image: Any,
    psf: PSFLike,
    *,
    lambdas: Any,
    alpha: float = 2 / 3,
    model: ModelChoice = "photograph",
    **shared: Unpack[Shared],
) -> Any:
    """The CNN step alone, on `estimates` that `deconvolve` made from `image` and `psf`.

    `lambdas` and `alpha` say how they were made; anything but what the model was trained for,
    which for the shipped one is `auto_lambdas`, is refused. On RGB, `restore` does better,
    because its estimates are of brightness and colour differences.
    """
    job = Job(image, psf, shared)
    request = Request(model="photograph" if model == "auto" else model)
    settings = resolve(job, request, job.reporter.part(0, 0.1))
    for number, channel in enumerate(settings.channels):
        if channel.method != "cnn" or not channel.lambdas:
            raise ValueError(f"The model {model!r} does not take λ estimates. Use restore instead.")
        made = np.ravel(lambdas[number] if isinstance(lambdas, dict) else lambdas)
        if (
            abs(alpha - channel.alpha) > 0.01
            or made.shape != (len(channel.lambdas),)
            or not np.allclose(made, channel.lambdas, 0.05, 0)
        ):
            wanted, given = (
                ", ".join(f"{n:.3g}" for n in each) for each in (channel.lambdas, made)
            )
            raise ValueError(
                f"For this image the model was trained on λ = {wanted} with α = "
                f"{channel.alpha:.2g}, "
                f"not on λ = {given} with α = {alpha:.2g}. Deconvolve with the automatic λ, or "
                "restore from the image and its PSF."
            )
    if [np.shape(one) for one in estimates] != [job.layout.shape] * len(made):
        raise ValueError(
            f"Give {len(made)} estimates, each of the image's shape {job.layout.shape}."
        )
    return job.run(job.worker(settings), job.reporter.part(0.1, 1, "Fusing"), earlier=estimates)[0][
        0
    ]


def richardson_lucy(
    image: Any,
    psf: PSFLike,
    *,
    num_iter: int | None = None,
    accelerated: bool = True,
    **shared: Unpack[Shared],
) -> Any:
    """Richardson-Lucy deconvolution, for photon noise with read noise and a camera offset.

    Parameters
    ----------
    num_iter
        None stops where pixels that were held out of a trial run are predicted best.
    accelerated
        Momentum and an unmatched back projector do in tens of iterations what takes the
        textbook form, which False gives, hundreds.
    """
    request = Request("richardson_lucy", num_iter=num_iter, accelerated=accelerated)
    return _run(image, psf, request, shared)[0]


def wiener(
    image: Any, psf: PSFLike, *, balance: float | None = None, **shared: Unpack[Shared]
) -> Any:
    """The Wiener filter that minimises ``|k*x - y|² + balance |∇x|²``.

    A `balance` of None takes the value under which the image and its noise are most likely.
    """
    return _run(image, psf, Request("wiener", balance=balance), shared)[0]


def refine_psf(
    image: Any, psf: PSFLike, *, model: ModelChoice = "auto", **shared: Unpack[Shared]
) -> Any:
    """Correct a PSF from the image, or give it back if the image shows no better one.

    Returns a `PSF` whose `notes` say which, or a dict of them if there is a channel axis.
    """
    return _psfs(Job(image, psf, shared), Request("map", refine=True, model=model))


def estimate_psf(
    image: Any,
    *,
    shape: int | Sequence[int] | None = None,
    model: ModelChoice = "auto",
    **shared: Unpack[Shared],
) -> Any:
    """Estimate a 2D image's PSF from the image alone.

    `shape` is the size of the PSF. By default it is found, up to 101 px or a third of the
    image. A sharp image gives a single point. With a channel axis, the result is a dict.
    """
    sizes = (
        None if shape is None else tuple(int(n) for n in np.resize(shape, max(np.size(shape), 2)))
    )
    source = replace(as_image(image, shared.get("axes"), shared.get("channel_axis")), optics=())
    if "Z" in source.axes and source.shape[source.axes.index("Z")] > 1:
        raise ValueError(
            "A PSF can be estimated in 2D only. For a volume, use optical_psf or beads."
        )
    job = Job(source, None, shared)
    if sizes:
        check_size(sizes)
        if len(sizes) != 2 or min(sizes) < 1 or 2 * max(sizes) > min(job.layout.space):
            raise ValueError(
                f"shape is {shape}. Give (rows, columns), at most half the image's size."
            )
    found = _psfs(job, Request("map", model=model, largest=max(sizes) if sizes else None))
    if sizes is None:
        return found
    return (
        {n: reframed(one, sizes) for n, one in found.items()}
        if isinstance(found, dict)
        else reframed(found, sizes)
    )


def residual(image: Any, result: Result, **shared: Unpack[Shared]) -> Any:
    """The image less the re-blurred result, in units of the noise. It should look like noise.

    It is zero on clipped pixels and along the frame's edge, where it cannot be known.
    """
    job = Job(image, None, shared, result.settings)
    return job.run(
        job.worker(result.settings, residuals=True), job.reporter, earlier=[result.image]
    )[0][0]


def _run(image: Any, psf: PSFLike, request: Request, shared: Shared) -> Any:
    job = Job(image, psf, shared)
    settings = resolve(job, request, job.reporter.part(0, 0.1))
    return job.run(job.worker(settings), job.reporter.part(0.1, 1, "Deconvolving"))[0]


def _psfs(job: Job, request: Request) -> Any:
    settings = resolve(job, request, job.reporter)
    job.reporter.part(1, 1, "Done").send(1)
    return per_channel(job.layout, [channel.psf for channel in settings.channels])
