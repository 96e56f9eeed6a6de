"""``napari-deblur psf``"""

from argparse import Namespace

import napari_deblur as nd
from napari_deblur.cli.arguments import OPTICS
from napari_deblur.psf.optics import missing_optics


def command(options: Namespace) -> int:
    output = options.output
    inputs = [
        path for path in (options.beads, options.estimate, options.file, options.refine) if path
    ]
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is an input. Choose another output.")
    if output.exists() and not options.overwrite:
        raise ValueError(f"{output} exists. Choose another output, or give --overwrite.")
    model = None if options.model.lower() == "none" else options.model
    psf = _made(options, model)
    if options.refine:
        psf = nd.refine_psf(nd.read_image(options.refine), psf, model=model, device=options.device)
    several = isinstance(psf, dict)
    for channel, one in (psf if isinstance(psf, dict) else {0: psf}).items():
        path = output.with_stem(f"{output.stem}_c{channel}") if several else output
        if several and path.exists() and not options.overwrite:
            raise ValueError(f"{path} exists. Choose another output, or give --overwrite.")
        one.save(path)
        print(f"{path}: {one.describe()}", *one.notes, sep="\n  ")
    return 0


def _made(options: Namespace, model: str | None) -> nd.PSF:
    if options.gaussian:
        return nd.as_psf(nd.gaussian_psf(options.gaussian), spacing=options.spacing)
    if options.disk is not None:
        return nd.as_psf(nd.disk_psf(options.disk), spacing=options.spacing)
    if options.motion:
        return nd.as_psf(nd.motion_psf(*options.motion), spacing=options.spacing)
    if options.file:
        return nd.load_psf(options.file, select=options.select, spacing=options.spacing)
    if options.estimate:
        found: nd.PSF = nd.estimate_psf(
            nd.read_image(options.estimate), model=model, device=options.device
        )
        return found
    if options.beads:
        if options.bead_diameter is None:
            raise ValueError("--beads needs --bead-diameter, in micrometres.")
        return nd.psf_from_beads(
            nd.read_image(options.beads),
            spacing=options.spacing,
            bead_diameter=options.bead_diameter,
        )
    optics = {name: value for name in OPTICS if (value := getattr(options, name)) is not None}
    if missing := missing_optics(optics, options.spacing or (None,)):
        raise ValueError(
            "Give a source such as --gaussian or --beads, or the optics. "
            f"They lack: {', '.join(missing)}."
        )
    for name in optics.keys() & {"wavelength", "excitation"}:
        if len(optics[name]) > 1:
            raise ValueError(f"A PSF file is for one channel. Give one --{name}.")
        [optics[name]] = optics[name]
    return nd.optical_psf(spacing=options.spacing, **optics)
