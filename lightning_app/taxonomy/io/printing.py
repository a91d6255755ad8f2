"""Format a tree, or search results in it, as lines of text."""

from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.wordnet import normalise


def indented(tree: Tree, top: int | None = None, levels: int | None = None) -> list[str]:
    """Return the tree as lines of indented text that `read_tree` can read back.

    Args:
        tree: The tree to format.
        top: The index of a tag, to format only its subtree.
        levels: The maximum number of levels to include.
    """
    start = 0 if top is None else tree.depths[top]
    return [
        "    " * (tree.depths[index] - start)
        + tree.names[index]
        + _definition_suffix(tree.tags[index])
        for index in tree.depth_first()
        if (top is None or tree.names[top] in tree.path(index))
        and (levels is None or tree.depths[index] - start < levels)
    ]


def search(tree: Tree, text: str, levels: int | None = None) -> list[str]:
    """Return a line with the path of each tag whose name or alias contains `text`.

    An exact match comes first. `levels` limits the search to that many levels from the top.
    """
    lines, key, exact = [], normalise(text), tree.find(text)
    for index in sorted(tree.depth_first(), key=lambda index: index != exact):
        tag = tree.tags[index]
        aliases = [alias for alias in tag.aliases if key in normalise(alias)]
        if (aliases or key in normalise(tag.name)) and (not levels or tree.depths[index] < levels):
            also = f" (also {', '.join(aliases)})" if aliases else ""
            lines.append(" > ".join(tree.path(index)) + also + _definition_suffix(tag))
    return lines


def _definition_suffix(tag: Tag) -> str:
    return f": {' '.join(tag.definition.split())}" if tag.definition else ""
