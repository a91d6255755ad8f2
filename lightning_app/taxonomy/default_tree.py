"""The tree used when the user gives none. `build/default_rules.py` generates its file."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.tree_files import read_tree
from lightning_app.taxonomy.wordnet import synset_id

if TYPE_CHECKING:
    from nltk.corpus.reader.wordnet import Synset

SHIPPED = Path(__file__).parent / "data" / "default-tree.json"


def default_tree(sensitive: bool = False) -> Tree:
    """Return the shipped tree of everyday visual tags, with or without the sensitive ones."""
    return _whole() if sensitive else _without_sensitive()


def nearest_tag(synsets: Iterable["Synset"]) -> int | None:
    """Return the index in `default_tree(sensitive=True)` of the first synset that it has."""
    indices = map(_indices_by_synset().get, map(synset_id, synsets))
    return next((index for index in indices if index is not None), None)


@cache
def _indices_by_synset() -> dict[str, int]:
    return {tag.synset: index for index, tag in enumerate(_whole().tags) if tag.synset}


@cache
def _whole() -> Tree:
    return read_tree(SHIPPED)


@cache  # Caching `default_tree` itself would keep a copy for each way of passing its argument.
def _without_sensitive() -> Tree:
    return _whole().restricted_to(i for i, tag in enumerate(_whole().tags) if not tag.sensitive)
