"""The tree that tags images when the user names none. `default_rules` makes the shipped file."""

from functools import cache
from pathlib import Path

from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.tree_files import read_tree

SHIPPED = Path(__file__).parent / "data" / "default-tree.json"


@cache
def default_tree(sensitive: bool = False) -> Tree:
    """Everyday visual tags. `sensitive` adds those on religion, illness, nudity and the like."""
    tree = read_tree(SHIPPED)
    return tree.restricted_to(
        i for i, tag in enumerate(tree.tags) if sensitive or not tag.sensitive
    )
