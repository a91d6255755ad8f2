"""Deciding whether to try a failed request again, and what to tell the user if not."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

from lightning_app.data.remote.urls import Url, without_credentials
from lightning_app.errors import InputError

WAITS_S = (0, 1, 2, 4, 8)  # before each retry

T = TypeVar("T")


class UnavailableInputError(InputError):
    """The server answered, but does not have the file or refuses to send it."""


def with_retries(url: Url, attempt: Callable[[], T]) -> T:
    """Return the result of `attempt`, which makes requests for `url`, or raise `InputError`."""
    failures = 0
    while True:
        try:
            return attempt()
        except Exception as error:  # Each file system has its own error types.
            wait_or_raise(url, error, failures := failures + 1)


def wait_or_raise(url: Url, error: Exception, failures: int) -> None:
    """Wait for the next try after `failures` failures in a row, or raise `InputError`.

    The original error is not chained, because its message may hold the URL's credentials.
    """
    if isinstance(error, InputError):
        raise error
    status, reason = getattr(error, "status", None), _reason(url, error)
    if isinstance(error, FileNotFoundError | IsADirectoryError):
        raise UnavailableInputError(f"{url} does not exist: check the URL.") from None
    if isinstance(error, PermissionError) or status in {401, 403} or "Credential" in reason:
        raise UnavailableInputError(
            f"Access to {url} was refused ({reason}): check the URL and your credentials."
        ) from None
    if isinstance(status, int) and 400 <= status < 500 and status not in {408, 425, 429}:
        raise UnavailableInputError(f"Cannot read {url} ({reason}): check the URL.") from None
    if failures > len(WAITS_S):
        raise InputError(
            f"Reading {url} failed {failures} times in a row ({reason}): check the URL, the server "
            "and the connection, then run again."
        ) from None
    time.sleep(WAITS_S[failures - 1])


def _reason(url: Url, error: Exception) -> str:
    """Describe an error in a few words, without any credentials."""
    kind = type(error).__name__
    if status := getattr(error, "status", None):
        return f"HTTP {status}"
    if isinstance(error, EOFError) or kind in {"ClientPayloadError", "ServerDisconnectedError"}:
        return "the connection was cut"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    if url.address != str(url) or not str(error):
        return kind
    return f"{kind}: {without_credentials(' '.join(str(error).split()))[:200]}"
