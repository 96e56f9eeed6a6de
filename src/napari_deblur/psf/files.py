"""Reading a PSF from a file."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_deblur.io.image import Image, reading
from napari_deblur.io.kernel_arrays import choose, read_variables
from napari_deblur.io.kernel_text import read_table
from napari_deblur.io.read import open_image
from napari_deblur.psf.core import FORMAT, PSF, as_psf
from napari_deblur.psf.repairs import centred, check_size, is_spot, peak_of, repaired

TEXT, ARRAYS = (".txt", ".csv", ".tsv", ".dat", ".dlm"), (".npy", ".npz", ".mat")


def load_psf(
    path: str | PathLike[str], *, select: str | None = None, spacing: Sequence[float] | None = None
) -> PSF:
    """Read a PSF from TIFF, PNG, .npy, .npz, .mat (v5 or v7.3), text or CSV, and repair it.

    Parameters
    ----------
    path
        The file.
    select
        Which kernel, if the file holds several: a variable (``"psf"``), a cell
        (``"kernels[3]"``) or a part of an array (``"[0,:,:,2]"``), counted from zero.
    spacing
        Micrometres along each axis, in place of what the file records.

    Returns
    -------
    PSF
        Its `notes` list the repairs.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    with reading(path):
        if suffix in TEXT:
            image = Image(read_table(path), "YX")
        elif suffix in ARRAYS:
            image = Image(choose(read_variables(path), select), "")
        else:
            image = open_image(path)
            check_size(image.shape)
            if select is not None:
                image = Image(choose({"": np.asarray(image)}, select), "", image.spacing)
        if "psf" in image.record:
            if image.record["format"] > FORMAT:
                raise ValueError("it was saved by a newer napari-deblur. Upgrade to read it.")
            return as_psf(PSF.from_record(image.data, image.record["psf"]), spacing=spacing)
        return measured_psf(image, spacing, from_microscope=suffix in (".tif", ".tiff", ".nd2"))


def measured_psf(image: Image, spacing: Sequence[float] | None, *, from_microscope: bool) -> PSF:
    """Repair the picture of a PSF; a microscope's is centred on its peak."""
    if several := {"C", "T"} & set(image.axes):
        raise ValueError(
            f"its axes are {image.axes} {image.shape}, so it holds a PSF for each "
            f"{'channel' if 'C' in several else 'time point'}. Pick one with select (--select), "
            "as in '[0]', or give '[:]' if it is really a Z stack."
        )
    weights, notes = repaired(_grey(image.data) if image.axes.endswith("S") else image.data)
    known = [step for step in (image.spacing or ())[-weights.ndim :] if step]
    if spacing is None and len(known) == weights.ndim:
        spacing = known
    offset = peak_of(weights) - np.array(weights.shape) // 2
    lens = weights.ndim == 3 or ((from_microscope or spacing is not None) and is_spot(weights))
    if lens and offset.any():
        weights = centred(weights, peak_of(weights))
        notes.append(f"Centred it: its peak lay {tuple(offset.tolist())} px off the origin.")
    return PSF(weights, None if spacing is None else tuple(spacing), notes=tuple(notes))


def _grey(picture: NDArray[Any]) -> NDArray[np.float64]:
    colours = np.asarray(picture[..., :3], dtype=np.float64)
    if picture.shape[-1] == 4:
        colours = colours * picture[..., 3:]
    strengths = np.linalg.svd(colours.reshape(-1, 3), compute_uv=False)
    if strengths[1] > 0.15 * strengths[0]:
        raise ValueError("it is drawn in false colours, which hide the weights. Save it in grey.")
    return np.asarray(colours.mean(axis=-1))
