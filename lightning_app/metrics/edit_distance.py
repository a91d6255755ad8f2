"""Tree edit distance between two sets of tags, each viewed as an ordered tree.

Each set must include its tags' ancestors. Inserting, deleting and renaming a node each cost 1. The
distance can be less than the sets' symmetric difference: one rename turns `dog` into `cat`.
"""

from collections.abc import Iterable

import numpy as np
import zss

from lightning_app.taxonomy.tree import Tree

_ROOT = -1


def zss_edit_distance(tree: Tree, first: Iterable[int], second: Iterable[int]) -> int:
    """Compute the edit distance with the zss library, as a reference for `edit_distance`."""
    children = [_children(tree, tags) for tags in (first, second)]
    distance = zss.distance(
        (0, _ROOT),
        (1, _ROOT),
        get_children=lambda node: [(node[0], child) for child in children[node[0]][node[1]]],
        # Explicit, because zss's own costs change when `editdistance` is installed.
        insert_cost=lambda _: 1,
        remove_cost=lambda _: 1,
        update_cost=lambda a, b: int(a[1] != b[1]),
    )
    return int(distance)


def edit_distance(tree: Tree, first: Iterable[int], second: Iterable[int]) -> int:
    """Compute the edit distance between two sets of tag indices in `tree`.

    This is Zhang and Shasha's algorithm (1989), vectorised over each row of its tables.

    A row holds the distances from one forest of the smaller tree to every forest of the other.
    With v and w the last nodes of forests F and G, their distance is the least of
    d(F − v, G) + 1, d(F, G − w) + 1 and d(F − tree v, G − tree w) + paired(v, w), where
    paired(v, w) = d(v's children, w's children) + [v ≠ w].
    """
    small, large = sorted((set(first), set(second)), key=len)
    if small <= large:
        return len(large) - len(small)
    nodes, columns = _Postorder(tree, small), _ForestColumns(_Postorder(tree, large))
    paired: dict[int, np.ndarray] = {}
    for keyroot in nodes.keyroots:
        start, rows = nodes.starts[keyroot], [columns.first_row]
        for v in range(start, keyroot + 1):
            if nodes.starts[v] == start:  # The forest before v is v's children.
                renamed = columns.tags != nodes.tags[v]
                paired[v] = rows[-1][columns.children] + columns.reshift + renamed
            matched = rows[nodes.starts[v] - start][columns.before] + paired[v]
            rows.append(np.minimum.accumulate(np.minimum(rows[-1] + 1, matched)))
    return int(rows[-1][-1] + columns.shift[-1])


class _Postorder:
    """A set of tags as a tree in postorder: node i's subtree is nodes `starts[i]` to i."""

    def __init__(self, tree: Tree, tags: Iterable[int]) -> None:
        self.tags: list[int] = []
        self.starts: list[int] = []
        self._visit(_ROOT, _children(tree, tags))
        # A keyroot is the highest of the nodes that share a leftmost leaf.
        self.keyroots = sorted({start: node for node, start in enumerate(self.starts)}.values())

    def _visit(self, tag: int, children: dict[int, list[int]]) -> None:
        start = len(self.tags)
        for child in children[tag]:
            self._visit(child, children)
        self.tags.append(tag)
        self.starts.append(start)


class _ForestColumns:
    """The columns of a distance table: one for each forest of the larger tree.

    Each keyroot has a run of columns: the empty forest, then each postorder prefix of its subtree.
    Rows store distance − `shift`. The shift grows by 1 per column, which turns d(F, G − w) + 1 into
    a running minimum. It jumps between runs, so that no minimum carries over to the next run.
    """

    def __init__(self, nodes: _Postorder) -> None:
        starts, keyroots = np.array(nodes.starts), np.array(nodes.keyroots)
        lengths = keyroots - starts[keyroots] + 2
        run = np.repeat(np.arange(len(keyroots)), lengths)
        column = np.arange(len(run))
        size = column - (lengths.cumsum() - lengths)[run]  # of the forest
        last = starts[keyroots][run] + size - 1  # its last node, w
        is_tree = (size > 0) & (starts[last] == starts[keyroots][run])
        own_column = np.empty_like(starts)
        own_column[last[is_tree]] = column[is_tree]

        jump = 2 * len(starts)  # More than any distance.
        self.shift = column + jump * run
        self.first_row = size - self.shift
        self.tags = np.array(nodes.tags)[last]
        self.children = own_column[last] - 1  # the column of w's children
        self.before = np.where(size > 0, column - (last - starts[last] + 1), column)  # G − tree w
        # Converts the sum of those two columns to this column's shift. An empty forest has no w to
        # pair, so it gets a prohibitive cost.
        self.reshift = self.shift[self.children] + self.shift[self.before] - self.shift
        self.reshift += jump * (size == 0)


def _children(tree: Tree, tags: Iterable[int]) -> dict[int, list[int]]:
    """Return the children of the root and of each tag, within `tags` and in tree order."""
    children: dict[int, list[int]] = {_ROOT: []}
    for tag in sorted(tags):
        children[tag] = []
        children[tree.parents[tag]].append(tag)
    return children
