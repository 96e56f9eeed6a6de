"""Where the work runs, and how much room it has there."""

import re

import numpy as np
import torch
from numpy.typing import NDArray

from napari_deblur.api.layout import check_finite

UNITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
# What Python, a CUDA build of torch and the network take before any pixel is read.
OVERHEAD = 1.15e9


def choose_device(name: str | torch.device = "auto") -> torch.device:
    present = [f"cuda:{n}" for n in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    if name == "auto":
        return torch.device("cuda" if present[0] == "cuda:0" else present[0])
    if str(name) not in present and f"{name}:0" not in present:
        raise ValueError(
            f"There is no device {str(name)!r} here. Use 'auto', or one of {', '.join(present)}."
        )
    return torch.device(name)


def on_device(pixels: NDArray[np.float32], device: torch.device) -> torch.Tensor:
    """The pixels, checked where that is quickest. On the CPU they are shared, not copied."""
    # An axis of length one can keep a negative stride, which torch refuses; ravel drops it.
    tensor = torch.from_numpy(pixels.ravel()).view(pixels.shape).to(device)
    if not all(extreme.isfinite() for extreme in tensor.aminmax()):
        check_finite(pixels)
    return tensor


def memory_bytes(memory: str | float | None) -> float | None:
    """A limit such as "2GB", in bytes."""
    if memory is None:
        return None
    parsed = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *([kmgt]?)i?b?", str(memory).strip().lower())
    if not parsed or float(parsed[1]) * UNITS[parsed[2]] < 1.5e9:
        raise ValueError(f"The memory limit is {memory!r}. Give at least 1.5 GB, as in '2GB'.")
    return float(parsed[1]) * UNITS[parsed[2]]


def working_bytes(device: torch.device, limit: float | None) -> float:
    """The memory that one tile may take."""
    if device.type == "cuda":
        free = 0.7 * torch.cuda.mem_get_info(device)[0]
    else:
        import psutil

        free = 0.5 * psutil.virtual_memory().available
    return float(free if limit is None else min(free, 0.8 * (limit - OVERHEAD)))


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU's allocator and MPS raise a plain RuntimeError.
    worded = re.search("out of memory|can't allocate memory|not enough memory", str(error))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and worded is not None
    )
