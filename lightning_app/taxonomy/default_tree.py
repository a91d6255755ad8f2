"""The tree used when the user gives none. `build/default_rules.py` generates its file."""

from functools import cache
from pathlib import Path

from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.tree_files import read_tree

SHIPPED = Path(__file__).parent / "data" / "default-tree.json"


@cache
def default_tree(sensitive: bool = False) -> Tree:
    """Return the shipped tree of everyday visual tags.

    Args:
        sensitive: Include the tags about religion, illness, nudity and similar subjects.
    """
    tree = read_tree(SHIPPED)
    return tree.restricted_to(
        i for i, tag in enumerate(tree.tags) if sensitive or not tag.sensitive
    )
