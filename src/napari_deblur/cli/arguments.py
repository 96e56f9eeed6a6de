"""Every command's arguments."""

from argparse import ArgumentParser
from fractions import Fraction
from pathlib import Path

OPTICS = (
    "na",
    "wavelength",
    "immersion_index",
    "modality",
    "excitation",
    "pinhole",
    "sheet_thickness",
    "sample_index",
    "depth",
)


def ratio(text: str) -> float:
    return float(Fraction(text))


def parser() -> ArgumentParser:
    main = ArgumentParser("napari-deblur", description="Deblur images, even when the PSF is wrong.")
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add in (
        ("run", "deblur files, folders or globs", _run),
        ("demo", "deblur a sample with an inexact kernel, and show it", _demo),
        ("psf", "make, measure, estimate or repair a PSF, and save it", _psf),
        ("train", "train or fine-tune a model on sharp images", _train),
    ):
        command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        add(command)
        command.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:1 or mps")
    return main


def _run(command: ArgumentParser) -> None:
    add = command.add_argument
    add("images", nargs="+", metavar="IMAGE")
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        help="a folder, or a .tif, .zarr, .npy or .png file",
    )
    add(
        "--psf",
        type=Path,
        action="append",
        help="a PSF file; repeat it for each channel. Without one, the optics are used, "
        "or a 2D PSF is estimated",
    )
    add("--select", help="which kernel of a PSF file that holds several, as in 'kernels[3]'")
    add("--settings", type=Path, help="repeat the run that made this result or settings file")
    add("--axes", help="what the axes are, such as ZYX or TCYX, where the file does not say")
    add("--series", action="store_true", help="each folder is one image of numbered TIFF files")
    add = command.add_argument_group("method").add_argument
    add("--method", choices=["auto", "richardson_lucy", "wiener", "map", "sharpen"])
    add("--model", help="auto, photograph, fluorescence, none, or a file from 'train'")
    add(
        "--no-refine",
        dest="refine",
        action="store_false",
        default=None,
        help="take the PSF as given",
    )
    add("--strength", type=float, help="from -1 (smooth) to 1 (detailed); for sharpen, 0 to 2")
    add("--num-iter", type=int, help="for richardson_lucy; by default it stops by itself")
    add("--balance", type=float, help="for wiener; by default from the noise")
    add("--lambda", dest="lambdas", type=float, nargs=1, metavar="LAMBDA", help="for map")
    add("--alpha", type=ratio, help="for map: 2/3 or 2")
    add("--mapping", type=Path, help="for sharpen: a saved mapping, in place of the shipped bank")
    add(
        "--camera",
        type=float,
        nargs=3,
        metavar=("OFFSET", "GAIN", "READ"),
        help="in counts; by default measured",
    )
    add("--separate", action="store_true", help="do not share settings between files")
    _optics(command)
    add = command.add_argument_group("output and resources").add_argument
    add("--format", choices=["tiff", "zarr"], default="tiff", help="of the results in a folder")
    add("--dtype", choices=["float32", "uint8", "uint16", "int16"], help="by default float32")
    add("--overwrite", action="store_true", help="replace results that exist")
    add("--report", action="store_true", help="write an HTML page of evidence beside each result")
    add("--memory", help="a limit such as 2GB")
    add("--scheduler", metavar="ADDRESS", help="spread the work over a dask cluster")


def _optics(command: ArgumentParser) -> None:
    add = command.add_argument_group("optics, in micrometres").add_argument
    add("--spacing", type=float, nargs="+", metavar="STEP", help="[Z] Y X")
    add("--na", type=float, help="the objective's numerical aperture")
    add("--wavelength", type=float, nargs="+", help="of emission; one, or one for each channel")
    add("--immersion-index", type=float, help="1 for air, 1.33 for water, 1.515 for oil")
    add(
        "--modality",
        choices=["widefield", "confocal", "spinning_disk", "two_photon", "light_sheet"],
    )
    add("--excitation", type=float, nargs="+", help="its wavelength; one, or one for each channel")
    add("--pinhole", type=float, help="in Airy units")
    add("--sheet-thickness", type=float, help="of a light sheet, at half maximum")
    add("--sample-index", type=float, help="the sample's refractive index")
    add("--depth", type=float, help="of the focus in the sample")


def _demo(command: ArgumentParser) -> None:
    command.add_argument(
        "-o", "--output", type=Path, default=Path("deblur-demo.png"), help="the picture to write"
    )
    command.add_argument("--no-viewer", action="store_true", help="do not open napari")


def _psf(command: ArgumentParser) -> None:
    command.add_argument(
        "-o", "--output", type=Path, required=True, help=".tif, .npy, .mat, .csv, .txt or .png"
    )
    add = command.add_mutually_exclusive_group().add_argument
    add("--gaussian", type=float, nargs="+", metavar="SIGMA", help="in pixels; one, or one an axis")
    add("--disk", type=float, metavar="RADIUS", help="in pixels")
    add(
        "--motion",
        type=float,
        nargs=2,
        metavar=("LENGTH", "ANGLE"),
        help="pixels, degrees anticlockwise",
    )
    add("--beads", type=Path, metavar="IMAGE", help="measure it from beads")
    add("--estimate", type=Path, metavar="IMAGE", help="estimate it from a blurred 2D image")
    add("--file", type=Path, help="repair or convert a PSF file")
    add = command.add_argument
    add("--bead-diameter", type=float, help="in micrometres")
    add("--select", help="which kernel of a file that holds several")
    add("--refine", type=Path, metavar="IMAGE", help="then correct it from this image")
    add("--model", default="auto", help="for --estimate and --refine: auto, none or a file")
    add("--overwrite", action="store_true", help="replace the output if it exists")
    _optics(command)


def _train(command: ArgumentParser) -> None:
    add = command.add_argument
    add("images", nargs="+", metavar="FOLDER", help="sharp images")
    add("-o", "--output", type=Path, default=Path("model.safetensors"))
    add("--psf", type=Path, help="the blur to train for; by default, random ones")
    add(
        "--model",
        default="photograph",
        help="to start from: photograph, fluorescence-2d, fluorescence-3d, paper or a file. "
        "'refiner' and 'bank' remake those shipped parts",
    )
    add("--scratch", action="store_true", help="start from random weights")
    add("--minutes", type=float, default=10.0, help="the time budget")
    add("--inputs", type=int, help="how many estimates the network takes, 1 to 5")
    add("--alpha", type=ratio, help="their prior: 2/3 or 2")
    add(
        "--errors",
        choices=["both", "synthetic", "real"],
        default="both",
        help="kernel errors to train on",
    )
    add(
        "--simulated",
        type=float,
        default=0.3,
        help="for fluorescence, the share of simulated specimens",
    )
    add("--seed", type=int, default=0)
    add("--overwrite", action="store_true", help="replace the output if it exists")
