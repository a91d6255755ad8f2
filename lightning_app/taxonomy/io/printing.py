"""A tree as lines for a person to read."""

from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.wordnet import normalise


def indented(tree: Tree, top: int | None = None, levels: int | None = None) -> list[str]:
    """The tree, or the subtree at `top`, as text that `read_tree` reads."""
    start = 0 if top is None else tree.depths[top]
    return [
        "    " * (tree.depths[index] - start) + tree.names[index] + _described(tree.tags[index])
        for index in tree.depth_first()
        if (top is None or tree.names[top] in tree.path(index))
        and (levels is None or tree.depths[index] - start < levels)
    ]


def search(tree: Tree, text: str, levels: int | None = None) -> list[str]:
    """The paths of the tags that have `text` in a name or an alias, an exact match first."""
    lines, key, exact = [], normalise(text), tree.find(text)
    for index in sorted(tree.depth_first(), key=lambda index: index != exact):
        tag = tree.tags[index]
        aliases = [alias for alias in tag.aliases if key in normalise(alias)]
        if (aliases or key in normalise(tag.name)) and (not levels or tree.depths[index] < levels):
            also = f" (also {', '.join(aliases)})" if aliases else ""
            lines.append(" > ".join(tree.path(index)) + also + _described(tag))
    return lines


def _described(tag: Tag) -> str:
    return f": {' '.join(tag.definition.split())}" if tag.definition else ""
