"""The `imagetaxa` command: parses, runs, and turns bad input into one line and an exit status."""

import argparse
import atexit
import errno
import gc
import io
import sys
from collections.abc import Sequence
from typing import Any

from lightning_app.commands import (
    annotate,
    discover,
    export,
    pack,
    tag,
    taxonomy,
    trainer,
    vocabulary,
)
from lightning_app.errors import InputError


class _Parser(argparse.ArgumentParser):
    """Takes no abbreviated option, which a later option could make ambiguous."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)


def main(args: Sequence[str] | None = None) -> None:
    if args is None:  # The process is ours.
        # Importing torch and Lightning makes millions of objects that are never garbage.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    parser = _Parser(
        prog="imagetaxa",
        description="Discover, name and tag what is in images that nobody has labelled.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (discover, tag, taxonomy, annotate, export, vocabulary, pack, trainer):
        command.register(commands)
    own, settings = trainer.split_settings(sys.argv[1:] if args is None else args)
    options = parser.parse_args(own)
    if settings and not hasattr(options, "settings"):
        parser.error(f"unrecognized arguments: {' '.join(settings)}")
    options.settings = settings
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name must not crash a narrower terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options.run(options)
    except InputError as error:
        # A data loader's worker puts its traceback before the message.
        sys.exit(f"imagetaxa: {str(error).rpartition('InputError: ')[2].strip()}")
    except OSError as error:
        full = error.errno in {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
        advice = "free some space, or write elsewhere" if full else "check the path and its rights"
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"imagetaxa: {place}{error.strerror or error}: {advice}.")
    except KeyboardInterrupt:
        sys.exit(130)
