"""imagetaxa: discover, name and tag what is in images that nobody has labelled."""

import os
from typing import TYPE_CHECKING

from lightning_app.errors import InputError
from lightning_app.version import __version__ as __version__

# Otherwise torch's idle threads spin, which slows a run many times over on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

__all__ = [
    "Audit",
    "Catalogue",
    "Categories",
    "InputError",
    "Review",
    "Tagger",
    "Tags",
    "audit",
    "discover",
    "load",
    "search",
    "tag",
]

if TYPE_CHECKING:
    from lightning_app.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Import the API on first use, since it imports torch and `--help` must stay fast."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from lightning_app import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
