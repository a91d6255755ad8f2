"""The API for notebooks and programs. It runs the same pipelines as the commands."""

from lightning_app.api.auditing import Audit, audit
from lightning_app.api.discovery import Catalogue, discover
from lightning_app.api.results import Categories, Tags, load
from lightning_app.api.search import search
from lightning_app.api.tagging import Tagger, tag
from lightning_app.review.session import Review

__all__ = [
    "Audit",
    "Catalogue",
    "Categories",
    "Review",
    "Tagger",
    "Tags",
    "audit",
    "discover",
    "load",
    "search",
    "tag",
]
