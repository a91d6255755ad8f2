"""Attach new tags to parents, adding headings (unlisted ancestors) where they group tags."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lightning_app.taxonomy.senses import Sense
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.wordnet import claim, normalise


@dataclass(eq=False)
class Node:
    """A tag in a tree under construction. `parent` is the link; `tag.parent` is set at the end."""

    tag: Tag
    sense: Sense
    parent: "Node | None" = None

    def lineage(self) -> Iterator["Node"]:
        """Yield this node and then its ancestors, nearest first."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent


def link(new: Sequence[Node], old: Sequence[Node]) -> list[Node]:
    """Set the parent of each new node that has none, creating headings as needed.

    Returns the new nodes and their new headings, in depth-first order.
    """
    by_sense = {node.sense.key: node for node in reversed([*old, *new])}
    taken = {normalise(n) for node in (*old, *new) for n in (node.tag.name, *node.tag.aliases)}
    headings: list[Node] = []
    queue = [node for node in new if not node.parent]
    for node in queue:
        for level in node.sense.ancestors:
            if level.key not in by_sense and level.is_heading:
                if not claim([level.tag.name], taken):  # A tag with another sense has the name.
                    continue
                by_sense[level.key] = Node(level.tag, level)
                headings.append(by_sense[level.key])
                queue.append(by_sense[level.key])
            # Avoid a cycle: the user may have indented that ancestor below this tag.
            if (parent := by_sense.get(level.key)) and node not in parent.lineage():
                node.parent = parent
                break
    _prune_headings(headings, new)
    return _depth_first(new, set(old))


def _prune_headings(headings: Sequence[Node], new: Sequence[Node]) -> None:
    """Bypass headings with fewer than two children, unless a listed tag would have no parent."""
    children = Counter(node.parent for node in (*headings, *new))
    redundant = {heading for heading in headings if children[heading] < 2}
    ancestors = {node: list(node.lineage())[1:] for node in (*headings, *new)}
    listed = set(new)
    for node, levels in ancestors.items():
        fallback = levels[-1] if levels and node in listed else None
        node.parent = next((level for level in levels if level not in redundant), fallback)


def _depth_first(new: Sequence[Node], old: set[Node]) -> list[Node]:
    """Sort the new nodes and headings depth first, with siblings in order of first mention."""
    first: dict[Node, int] = {}
    for position, node in enumerate(new):
        for level in node.lineage():
            first.setdefault(level, position)
    return sorted(
        (node for node in first if node not in old),
        key=lambda node: [first[level] for level in node.lineage()][::-1],
    )
