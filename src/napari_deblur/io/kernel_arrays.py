"""Kernels in MATLAB and NumPy files, which may hold several."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from numpy.typing import NDArray


def read_variables(path: Path) -> dict[str, NDArray[Any]]:
    """Each numeric array by its name; cell arrays give ``name[0]``, ``name[1]`` and so on."""
    if path.suffix.lower() == ".npy":
        return {"": np.load(path, mmap_mode="r", allow_pickle=False)}
    if path.suffix.lower() == ".npz":
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    found: dict[str, NDArray[Any]] = {}
    if scipy.io.matlab.matfile_version(path)[0] < 2:
        for name, value in scipy.io.loadmat(path).items():
            _collect(found, name, value)
    else:
        import h5py

        with h5py.File(path) as file:
            for name, value in file.items():
                _collect_hdf5(found, name, value)
    # MATLAB keeps a stack as Y, X, Z.
    return {name: np.moveaxis(a, 2, 0) if a.ndim == 3 else a for name, a in found.items()}


def _collect(found: dict[str, NDArray[Any]], name: str, value: Any) -> None:
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.names:
        for key in value.dtype.names:
            _collect(found, f"{name}.{key}", value[key].item() if value.size == 1 else value[key])
    elif value.dtype == object:
        for i, item in enumerate(value.ravel("F")):
            _collect(found, f"{name}[{i}]", item)
    elif value.dtype.kind in "biufc":
        found[name] = value


def _collect_hdf5(found: dict[str, NDArray[Any]], name: str, node: Any) -> None:
    if name.startswith("#") or node.attrs.get("MATLAB_class") == b"char":
        return
    if hasattr(node, "items"):
        for key, child in node.items():
            _collect_hdf5(found, f"{name}.{key}", child)
    elif node.dtype == object:
        for i, reference in enumerate(node[()].ravel()):
            _collect_hdf5(found, f"{name}[{i}]", node.file[reference])
    else:
        # HDF5 sees MATLAB's arrays with their axes reversed, and complex ones as pairs.
        value = np.asarray(node[()]).T
        found[name] = value["real"] + 1j * value["imag"] if value.dtype.names else value


def choose(variables: dict[str, NDArray[Any]], select: str | None) -> NDArray[Any]:
    """The kernel that `select` names, or the only one that there is."""
    # Scalars and short lists beside a kernel are its parameters.
    kernels = {n: a for n, a in variables.items() if sum(size > 1 for size in a.shape) > 1}
    kernels = kernels or {name: array for name, array in variables.items() if array.size > 1}
    kernels = kernels or variables
    listing = ", ".join(f"{name} {array.shape}" for name, array in list(kernels.items())[:12])
    if select is None:
        if not kernels:
            raise ValueError("it holds no array of numbers.")
        if len(kernels) > 1:
            raise ValueError(
                f"it holds {len(kernels)} arrays: {listing}. "
                f"Say which is the PSF with select (--select), as in {next(iter(kernels))!r}."
            )
        return next(iter(kernels.values()))
    if select in variables:
        return variables[select]
    indexed = re.fullmatch(r"(.*)\[([\d:, ]+)\]", select)
    if not indexed or indexed[1] not in variables:
        raise ValueError(f"it holds nothing called {select!r}, only {listing}.")
    parts = [part.strip() for part in indexed[2].split(",")]
    return variables[indexed[1]][tuple(slice(None) if p == ":" else int(p) for p in parts)]
