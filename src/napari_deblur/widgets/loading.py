"""Importing torch on the working thread without freezing the window."""

import ctypes
import gc
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path


def load_numerics() -> None:
    """An import holds the interpreter while a library loads, and in each garbage collection."""
    if "torch" in sys.modules:
        return
    if sys.platform == "linux" and (spec := find_spec("torch")) and spec.origin:
        # Called through ctypes, the loader lets other threads run. If it fails, the import loads.
        folder, load = Path(spec.origin).with_name("lib"), ctypes.CDLL(None).dlopen
        load(bytes(folder / "libtorch_global_deps.so"), os.RTLD_NOW | os.RTLD_GLOBAL)
        load(bytes(folder / "libtorch.so"), os.RTLD_NOW)
    collecting = gc.isenabled()
    gc.disable()
    try:
        import_module("napari_deblur.layers.deblur")
    finally:
        if collecting:
            gc.enable()
