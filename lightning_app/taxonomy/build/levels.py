"""Links tags to parents, adding only the levels that group something."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lightning_app.taxonomy.senses import Sense
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.wordnet import normalise


@dataclass(eq=False)
class Node:
    """A tag on its way into a tree. `tag.parent` is set only at the end."""

    tag: Tag
    sense: Sense
    parent: "Node | None" = None

    def lineage(self) -> Iterator["Node"]:
        node: Node | None = self
        while node:
            yield node
            node = node.parent


def link(new: Sequence[Node], old: Sequence[Node]) -> list[Node]:
    """Find parents for the new nodes that have none. Returns all, with headings, depth first."""
    by_sense = {node.sense.key: node for node in reversed([*old, *new])}
    taken = {normalise(n) for node in (*old, *new) for n in (node.tag.name, *node.tag.aliases)}
    headings: list[Node] = []
    waiting = [node for node in new if not node.parent]
    for node in waiting:
        for level in node.sense.above:
            if level.key not in by_sense and level.is_heading:
                if normalise(level.tag.name) in taken:  # by a tag with another sense
                    continue
                taken.add(normalise(level.tag.name))
                by_sense[level.key] = Node(level.tag, level)
                headings.append(by_sense[level.key])
                waiting.append(by_sense[level.key])
            # The user may have pinned that level below this very tag.
            if (parent := by_sense.get(level.key)) and node not in parent.lineage():
                node.parent = parent
                break
    _skip_idle(headings, new)
    return _depth_first(new, set(old))


def _skip_idle(headings: Sequence[Node], new: Sequence[Node]) -> None:
    """A heading with one child tells nothing, unless the tag would have no parent without it."""
    children = Counter(node.parent for node in (*headings, *new))
    idle = {heading for heading in headings if children[heading] < 2}
    above = {node: list(node.lineage())[1:] for node in (*headings, *new)}
    listed = set(new)
    for node, levels in above.items():
        last_resort = levels[-1] if levels and node in listed else None
        node.parent = next((level for level in levels if level not in idle), last_resort)


def _depth_first(new: Sequence[Node], old: set[Node]) -> list[Node]:
    """Siblings keep the order in which the list first reaches them."""
    first: dict[Node, int] = {}
    for position, node in enumerate(new):
        for level in node.lineage():
            first.setdefault(level, position)
    return sorted(
        (node for node in first if node not in old),
        key=lambda node: [first[level] for level in node.lineage()][::-1],
    )
