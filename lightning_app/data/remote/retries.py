"""Which failed requests are tried again, how long to wait, and what to tell the user in the end."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from lightning_app.data.remote.urls import Url
from lightning_app.errors import InputError

log = logging.getLogger(__name__)

WAITS_S = (0, 1, 2, 4, 8)  # before each retry, unless the server asks for longer
_MAX_WAIT_S = 310  # Hugging Face's rate limits last five minutes.
_TRY_LATER = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS}

T = TypeVar("T")


class UnavailableInputError(InputError):
    """The server answered, but does not have the file or refuses to send it."""


def with_retries(url: Url, attempt: Callable[[], T]) -> T:
    """Return the result of `attempt`, which makes requests for `url`, or raise `InputError`."""
    attempts = len(WAITS_S) + 1

    def is_transient(error: BaseException) -> bool:
        return isinstance(error, Exception) and not _permanent_error(url, _original(url, error))

    def wait(state: RetryCallState) -> float:
        assert state.outcome
        asked = min(_retry_after(_original(url, state.outcome.exception())), _MAX_WAIT_S)
        return max(WAITS_S[min(state.attempt_number, len(WAITS_S)) - 1], asked)

    def sleep(seconds: float) -> None:
        if seconds > max(WAITS_S):
            log.warning("Waiting %.0f s, as the server of %s asks.", seconds, url)
        time.sleep(seconds)

    stop, retry = stop_after_attempt(attempts), retry_if_exception(is_transient)
    try:
        return Retrying(sleep=sleep, stop=stop, wait=wait, retry=retry, reraise=True)(attempt)
    except Exception as caught:  # Each file system has its own error types.
        error = _original(url, caught)
    # This is outside the handler, since the library's error may hold the URL's credentials.
    raise _permanent_error(url, error) or InputError(
        f"Reading {url} failed {attempts} times in a row ({_reason(url, error)}): check the URL, "
        "the server and the connection, then run again."
    )


def _original(url: Url, error: Any) -> Exception:
    """Return the real error. The HTTP and hub file systems report others as a missing file."""
    if isinstance(error, FileNotFoundError) and isinstance(cause := error.__cause__, Exception):
        return cause if url.is_http or _status(cause) else error
    return error


def _permanent_error(url: Url, error: Exception) -> InputError | None:
    """Return the error to show if another try would not help, or else None."""
    if isinstance(error, InputError):
        return error
    status, reason = _status(error), _reason(url, error)
    if isinstance(error, FileNotFoundError | IsADirectoryError) or status == HTTPStatus.NOT_FOUND:
        return UnavailableInputError(f"{url} does not exist: check the URL.")
    is_refused = (
        status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        or isinstance(error, PermissionError)
        or "Credential" in type(error).__name__  # botocore found none.
        or str(error).startswith("Forbidden")  # gcsfs raises a bare OSError.
    )
    if is_refused:
        advice = "check the URL and your credentials. A run's config.yaml does not keep them."
        if url.protocol == "hf":
            advice = (
                "if the data set is gated or private, ask for access on its page, and log in with "
                "`hf auth login` or set HF_TOKEN."
            )
        return UnavailableInputError(f"Access to {url} was refused ({reason}): {advice}")
    if status and 400 <= status < 500 and status not in _TRY_LATER:
        return UnavailableInputError(f"Cannot read {url} ({reason}): check the URL.")
    return None


def _status(error: Exception) -> int | None:
    """Return the HTTP status in an error of aiohttp, huggingface_hub or gcsfs."""
    response = getattr(error, "response", None)
    found = getattr(error, "status", None) or getattr(response, "status_code", None)
    found = found or getattr(error, "code", None)
    return found if isinstance(found, int) else None


def _retry_after(error: Exception) -> float:
    """Return the seconds in the response's Retry-After header, which may be a date, or else 0."""
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    if (value := headers.get("Retry-After", "")).isdecimal():
        return int(value)
    with suppress(ValueError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return 0


def _reason(url: Url, error: Exception) -> str:
    """Describe an error in a few words, without any credentials."""
    kind = type(error).__name__
    if status := _status(error):
        return f"HTTP {status}"
    if isinstance(error, EOFError) or kind in {"ClientPayloadError", "ServerDisconnectedError"}:
        return "the connection was cut"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    if url.address != str(url) or not str(error):  # It may quote a secret without its URL.
        return kind
    return f"{kind}: {' '.join(str(error).split())[:200]}"
