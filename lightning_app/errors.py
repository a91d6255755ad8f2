"""The errors for problems that the user can fix."""

import errno
import math
from collections.abc import Iterable
from itertools import islice
from numbers import Integral
from pathlib import Path

from lightning_app.redaction import redact


class InputError(Exception):
    """Bad input. The message is one line that names the cause and says what to do.

    The credentials of any URL are removed from it.
    """

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class LineError(InputError):
    """Bad input on one line of a file."""

    def __init__(self, line: int, problem: str, path: Path | None = None) -> None:
        super().__init__(f"{f'{path}, ' if path else ''}line {line}: {problem}")
        self.line, self.problem, self.path = line, problem, path

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.line, self.problem, self.path)


def check_version(path: Path, version: int, latest: int) -> None:
    """Raise `InputError` if a file's format is newer than the `latest` that this release reads."""
    if version > latest:
        raise InputError(f"{path} is from a newer imagetaxa: upgrade to read it.")


def whole_number(name: str, value: object, minimum: float = -math.inf) -> int:
    """Return an argument as an `int`. Raise `InputError` if it is not one, or is too small."""
    if not isinstance(value, Integral):
        raise InputError(f"`{name}` must be a whole number, got {value!r}.")
    if int(value) < minimum:
        raise InputError(f"`{name}` must be at least {minimum}, got {value}.")
    return int(value)


def first_few(items: Iterable[str], count: int = 5) -> str:
    """List the first `count` items for a message, with an ellipsis if there are more."""
    shown = list(islice(items, count + 1))
    return ", ".join(shown[:count] + ["…"] * len(shown[count:]))


def file_error(error: OSError) -> InputError:
    """Return the error to report when a file cannot be read or written."""
    if error.errno in {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}:
        advice = "free some space, or write elsewhere"
    else:
        advice = "check the path and its permissions"
    place = f"{error.filename}: " if error.filename else ""
    return InputError(f"{place}{error.strerror or error}: {advice}.")
