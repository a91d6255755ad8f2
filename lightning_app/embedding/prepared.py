"""A cache of objects that take seconds to prepare from the installed code and its data.

An entry is prepared again whenever the installation changes, so it needs no migration.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar
from zipfile import ZipFile

import torch

from lightning_app.files import cache_folder, fingerprint, installation_fingerprint, staged

T = TypeVar("T")

FORMAT_VERSION = 1


def load_or_prepare(
    name: str, inputs: object, prepare: Callable[[], T], classes: Sequence[type] = ()
) -> T:
    """Return the entry called `name` if it was prepared from the same `inputs`, or else replace it.

    The `repr` of `inputs` must cover all that the object depends on, apart from the installation.
    The object may hold only tensors, built-in types and `classes`.
    """
    path = cache_folder() / f"prepared-v{FORMAT_VERSION}" / f"{name}.pt"
    key = fingerprint(inputs, installation_fingerprint())
    # A missing or damaged file raises many different types.
    with suppress(Exception), torch.serialization.safe_globals(list(classes)):
        stored_key, stored = torch.load(path, weights_only=True)
        with ZipFile(path) as archive:  # torch writes checksums, but does not check them.
            if stored_key == key and archive.testzip() is None:
                return stored
    value = prepare()
    # The run needs no entry, so a full disk is no error. torch reports one as a RuntimeError.
    with suppress(OSError, RuntimeError), staged(path.parent) as stage:
        torch.save((key, value), stage / path.name)
    return value
