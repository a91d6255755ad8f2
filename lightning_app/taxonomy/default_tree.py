"""The tree used when the user gives none. `tools/default_tree.py` generates its file."""

from functools import cache
from pathlib import Path

from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.tree_files import read_tree

SHIPPED = Path(__file__).parent / "data" / "default-tree.json"


def default_tree(sensitive: bool = False) -> Tree:
    """Return the shipped tree of everyday visual tags, with or without the sensitive ones."""
    return _whole() if sensitive else _without_sensitive()


@cache
def indices_by_synset() -> dict[str | None, int]:
    """Map each synset id in `default_tree(sensitive=True)` to its tag's index."""
    return {tag.synset: index for index, tag in enumerate(_whole().tags) if tag.synset}


@cache
def _whole() -> Tree:
    return read_tree(SHIPPED)


@cache  # Caching `default_tree` itself would keep a copy for each way of passing its argument.
def _without_sensitive() -> Tree:
    return _whole().restricted_to(i for i, tag in enumerate(_whole().tags) if not tag.sensitive)
