"""The `imagetaxa` command: argument parsing, dispatch, and one-line error messages."""

import argparse
import atexit
import gc
import io
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from lightning_app.commands import (
    correct,
    export,
    jobs,
    pack,
    review,
    score,
    search,
    taxonomy,
    trainer,
    vocabulary,
    xmp,
)
from lightning_app.errors import InputError, file_error
from lightning_app.redaction import RedactingFormatter, redact
from lightning_app.version import __version__


class _Parser(argparse.ArgumentParser):
    """A parser that rejects abbreviated options, which a future option could make ambiguous."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        super().error(redact(message))


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Show the package's log messages, without any URL's credentials."""
    log, handler = logging.getLogger("lightning_app"), logging.StreamHandler()
    handler.setFormatter(RedactingFormatter())
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def main(args: Sequence[str] | None = None) -> None:
    """Run a command with `args`, or with `sys.argv` if it is None.

    Bad input and file errors raise `SystemExit` with a one-line message.
    """
    if args is None:  # Run as a program, so process-wide settings may be changed.
        # Importing torch and Lightning creates millions of long-lived objects: collect less often.
        gc.set_threshold(500_000)
        atexit.register(gc.freeze)
    parser = _Parser(
        prog="imagetaxa",
        description="Discover, name and tag what is in images that nobody has labelled.",
    )
    parser.add_argument("--version", action="version", version=f"imagetaxa {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (
        jobs,
        review,
        correct,
        search,
        taxonomy,
        export,
        xmp,
        vocabulary,
        pack,
        score,
        trainer,
    ):
        command.register(commands)
    command_args, settings = trainer.split_settings(sys.argv[1:] if args is None else args)
    options = parser.parse_args(command_args)
    if settings and not hasattr(options, "settings"):
        parser.error(f"unrecognized arguments: {' '.join(settings)}")
    options.settings = settings
    # Escape the characters that the terminal's encoding lacks, instead of crashing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _logging_to_stderr():
            options.run(options)
    except InputError as error:
        # An error from a DataLoader worker has a traceback before its message.
        sys.exit(f"imagetaxa: {str(error).rpartition('InputError: ')[2].strip()}")
    except OSError as error:
        sys.exit(f"imagetaxa: {file_error(error)}")
    except KeyboardInterrupt:
        sys.exit(130)
