"""Converts errors, so that the API raises `InputError` for anything that the caller can fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from lightning_app.errors import InputError
from lightning_app.redaction import redact


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Turn an `OSError` into an `InputError`."""
    try:
        yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise InputError(
            f"{place}{error.strerror or error}: check the path, permissions and free disk space."
        ) from (error if redact(place) == place else None)
