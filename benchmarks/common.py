"""What the benchmarks share: the way to name their data, and to run a command."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from lightning_app.cli import main


def add_data(parser: argparse.ArgumentParser, sets: Sequence[str] = ()) -> None:
    """Add DATA, and `--sets` with these defaults. The set NAME is the folder DATA/NAME."""
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder that holds the sets")
    if sets:
        text = f"default: {' '.join(sets)}"
        parser.add_argument("--sets", nargs="+", default=list(sets), metavar="NAME", help=text)


def set_folders(options: argparse.Namespace) -> list[str]:
    """Return the folder of each of `--sets`."""
    return [str(options.data / name) for name in options.sets]


def imagetaxa(*args: object) -> None:
    """Run a command in this process. Its output goes to standard error, apart from the tables."""
    with redirect_stdout(sys.stderr):
        main([*map(str, args)])
