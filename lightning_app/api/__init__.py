"""The API for notebooks and programs. It runs the same jobs as the commands."""

from lightning_app.api.jobs import Catalogue, Tagger, audit, discover, tag
from lightning_app.api.results import Audit, Categories, Tags, load
from lightning_app.api.search import search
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
