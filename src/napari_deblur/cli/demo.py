"""``napari-deblur demo``"""

import os
import sys
from argparse import Namespace
from importlib.util import find_spec

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_deblur.api.functions import deblur, deconvolve
from napari_deblur.cli.bar import progress_bar
from napari_deblur.io.atomic import whole_file
from napari_deblur.jobs.report import as_picture
from napari_deblur.jobs.samples import camera_shake

CAPTION, INSET = 30, 84


def command(options: Namespace) -> int:
    sample = camera_shake()
    with progress_bar() as show:
        plain = deconvolve(sample.blurred, sample.psf, lambdas=[2e3], device=options.device)[0]
        result = deblur(
            sample.blurred,
            sample.psf,
            device=options.device,
            progress=lambda now: show(now.stage, now.fraction),
        )
    panels = [
        ("Blurred", sample.blurred.data, None),
        ("Deconvolved, inexact kernel", plain, sample.psf),
        ("napari-deblur, same kernel", result.image, result.psf),
    ]
    height, width = sample.truth.shape[:2]
    sheet = Image.new("RGB", (len(panels) * width, height + CAPTION))
    for number, (title, image, psf) in enumerate(panels):
        score = 10 * np.log10(255**2 / np.mean((image.clip(0, 255) - sample.truth) ** 2))
        print(label := f"{title}: {score:.1f} dB")
        sheet.paste(Image.fromarray(as_picture(image, (0, 255))), (number * width, CAPTION))
        ImageDraw.Draw(sheet).text((number * width + 8, 5), label, font=ImageFont.load_default(17))
        if psf is not None:
            inset = Image.fromarray(as_picture(psf.data, (0, psf.data.max())))
            sheet.paste(
                inset.resize((INSET, INSET), Image.Resampling.NEAREST), (number * width, CAPTION)
            )
    with whole_file(options.output) as partial:
        sheet.save(partial)
    print(f"Wrote {options.output}")
    if not options.no_viewer and _has_viewer():
        from napari_deblur.layers.samples import show_demo

        show_demo(sample, result)
    return 0


def _has_viewer() -> bool:
    screen = (
        sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )
    qt = any(find_spec(binding) for binding in ("PyQt6", "PySide6", "PyQt5"))
    return bool(screen and qt and find_spec("napari"))
