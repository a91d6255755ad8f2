"""Discover, name and tag what is in images that nobody has labelled."""

from lightning_app.api import (
    Audit,
    Catalogue,
    Categories,
    Review,
    Tagger,
    Tags,
    audit,
    discover,
    search,
    tag,
)
from lightning_app.errors import InputError
from lightning_app.version import __version__ as __version__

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
    "search",
    "tag",
]
