"""The entry point. It imports nothing heavy until a command runs, so that help is instant."""

import sys
from collections.abc import Sequence
from importlib import import_module

from napari_deblur.cli.arguments import parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        return int(import_module(f"napari_deblur.cli.{options.command}").command(options))
    except (ValueError, OSError, MemoryError) as error:
        print(f"napari-deblur: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("napari-deblur: interrupted.", file=sys.stderr)
        return 130
