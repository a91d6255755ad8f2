"""What the API's functions share: their errors, their random state and their settings."""

import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, TypeVar

import torch

from lightning_app.api.inputs import as_setting
from lightning_app.errors import file_error
from lightning_app.jobs.settings import Settings, help_texts
from lightning_app.redaction import redact

_NOT_KEYWORDS = {"fresh", "xmp", "dry_run"}  # They need an output folder, as only commands have.

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S", bound=Settings)


@contextmanager
def public_call() -> Iterator[None]:
    """Run without gradients, turn an `OSError` into an `InputError`, and keep the random state.

    Building a model or a data loader uses torch's random generator.
    """
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            yield
    except OSError as error:
        has_secret = redact(str(error)) != str(error)
        raise file_error(error) from (None if has_secret else error)


def takes(settings: type[Settings]) -> Callable[[F], F]:
    """Show a job's settings in a function's signature and docstring, in place of `**settings`."""

    def document(function: F) -> F:
        texts = {name: it for name, it in help_texts(settings).items() if name not in _NOT_KEYWORDS}
        signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
        own = list(signature.parameters.values())[:-1]
        added = [inspect.Parameter(it, keyword, default=getattr(settings, it)) for it in texts]
        function.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        wrapper = textwrap.TextWrapper(96, initial_indent=" " * 4, subsequent_indent=" " * 8)
        entries = "".join("\n" + wrapper.fill(f"{name}: {text}") for name, text in texts.items())
        before, heading, after = inspect.cleandoc(function.__doc__ or "").partition("\n\nReturns:")
        function.__doc__ = before + entries + heading + after
        return function

    return document


def settings_from(settings: type[S], keywords: Mapping[str, Any]) -> S:
    """Return a job's settings from a call's keyword arguments."""
    known = {field.name for field in fields(settings)} - _NOT_KEYWORDS
    if unknown := sorted(keywords.keys() - known):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    return settings(**{name: as_setting(name, value) for name, value in keywords.items()})
