"""Discover, name and tag what is in images that nobody has labelled."""

from lightning_app.api import Categories, Tags, discover, tag
from lightning_app.errors import InputError

__all__ = ["Categories", "InputError", "Tags", "discover", "tag"]
