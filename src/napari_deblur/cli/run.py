"""``napari-deblur run``"""

import sys
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from napari_deblur.api.devices import choose_device, memory_bytes
from napari_deblur.api.settings import load_settings
from napari_deblur.cli.arguments import OPTICS
from napari_deblur.cli.bar import progress_bar
from napari_deblur.jobs.batch import Outcome, deblur_files
from napari_deblur.psf.files import load_psf

COMMON = {"refine", "strength", "camera"}
OPTIONS = {
    "auto": {"model", *COMMON},
    "richardson_lucy": {"num_iter", *COMMON},
    "wiener": {"balance", *COMMON},
    "map": {"lambdas", "alpha", *COMMON},
    "sharpen": {"mapping", "strength"},
}


def given(options: Namespace, names: Any) -> dict[str, Any]:
    return {name: value for name in sorted(names) if (value := getattr(options, name)) is not None}


def command(options: Namespace) -> int:
    choose_device(options.device if not options.scheduler else "cpu")
    memory_bytes(options.memory)
    psfs = [load_psf(path, select=options.select) for path in options.psf or ()]

    def finished(outcome: Outcome) -> None:
        if outcome.status == "failed":
            print(f"{outcome.source}: failed. {outcome.messages[0]}", file=sys.stderr)
        else:
            print(f"{outcome.source} -> {outcome.output}", *outcome.messages, sep="\n  ")

    method = _method(options)
    with _cluster(options.scheduler), progress_bar() as show:
        outcomes = deblur_files(
            options.images,
            options.output,
            dict(enumerate(psfs)) if len(psfs) > 1 else psfs[0] if psfs else None,
            settings=options.settings and load_settings(options.settings),
            optics=given(options, OPTICS),
            protect=[*(options.psf or ()), *([options.settings] if options.settings else ())],
            progress=lambda update: show(update.stage, update.fraction),
            finished=finished,
            **given(options, ("axes", "spacing", "series", "separate", "format", "dtype")),
            **given(options, ("overwrite", "report", "device", "memory")),
            **method,
        )
    failed = [str(outcome.source) for outcome in outcomes if outcome.status == "failed"]
    if len(outcomes) > 1:
        print(f"{len(outcomes) - len(failed)} of {len(outcomes)} images are done.")
        print(*(f"Failed: {name}" for name in failed), sep="\n")
    return 1 if failed else 0


def _method(options: Namespace) -> dict[str, Any]:
    """The method's keywords. An option that would be ignored is refused."""
    chosen = given(options, set().union(*OPTIONS.values()))
    name = options.method or "auto"
    sources = [
        flag for flag, on in (("--psf", options.psf), ("the optics", given(options, OPTICS))) if on
    ]
    if options.settings and (chosen or options.method or sources):
        raise ValueError("--settings holds the PSF and the method. Drop the options that set them.")
    if len(sources) > 1 or (sources and name == "sharpen"):
        raise ValueError(f"--method {name} cannot use {' and '.join(sources)}. Drop one of them.")
    if unused := chosen.keys() - OPTIONS[name]:
        flag = {"lambdas": "lambda", "refine": "no-refine"}.get(min(unused), min(unused))
        raise ValueError(f"--{flag.replace('_', '-')} is not an option of --method {name}.")
    if name == "map" and "lambdas" not in chosen:
        raise ValueError("--method map needs --lambda. For an automatic one, use --model none.")
    if chosen.get("model", "").lower() == "none":
        chosen["model"] = None
    return {"method": name, **chosen}


def _cluster(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise ValueError('--scheduler needs napari-deblur\'s extra "cluster".') from error
    client: AbstractContextManager[Any] = Client(address, timeout=10)
    return client
