"""The API raises one type of error for anything that its caller can put right."""

from collections.abc import Iterator
from contextlib import contextmanager

from lightning_app.errors import InputError


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Turn an `OSError` into an `InputError`."""
    try:
        yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise InputError(
            f"{place}{error.strerror or error}: check the path, its rights and the free space."
        ) from error
