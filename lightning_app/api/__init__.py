"""The API for notebooks and programs. It runs the same pipelines as the commands."""

from lightning_app.api.discovery import Catalogue, discover
from lightning_app.api.results import Categories, Tags
from lightning_app.api.tagging import Tagger, tag

__all__ = ["Catalogue", "Categories", "Tagger", "Tags", "discover", "tag"]
