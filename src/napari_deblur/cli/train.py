"""``napari-deblur train``"""

from argparse import Namespace

from napari_deblur.cli.bar import progress_bar
from napari_deblur.psf.files import load_psf
from napari_deblur.training.parts import PARTS, remake
from napari_deblur.training.train import train


def command(options: Namespace) -> int:
    seconds = 60 * options.minutes
    with progress_bar() as show:
        if options.model in PARTS:
            if options.output.exists() and not options.overwrite:
                raise ValueError(
                    f"{options.output} exists. Choose another output, or give --overwrite."
                )
            remake(
                options.model,
                options.images,
                options.output,
                seconds,
                options.seed,
                lambda done: show("Training", done),
            )
            return 0
        names = (
            "model",
            "scratch",
            "minutes",
            "inputs",
            "alpha",
            "errors",
            "simulated",
            "seed",
            "device",
            "overwrite",
        )
        status = train(
            options.images,
            options.output,
            psf=options.psf and load_psf(options.psf),
            progress=lambda now: show(
                f"step {now.step}, validation {now.gain:+.2f} dB", now.seconds / seconds
            ),
            **{name: getattr(options, name) for name in names},
        )
    print(
        f"Wrote {options.output} after {status.step} steps. On the validation images it gains "
        f"{status.gain:+.2f} dB over the best of its inputs."
    )
    return 0
