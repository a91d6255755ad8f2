"""Discover, name and tag what is in images that nobody has labelled."""

from lightning_app.api import Catalogue, Categories, Tagger, Tags, discover, tag
from lightning_app.errors import InputError

__all__ = ["Catalogue", "Categories", "InputError", "Tagger", "Tags", "discover", "tag"]
