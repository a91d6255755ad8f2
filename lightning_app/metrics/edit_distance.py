"""The edit distance between two sets of tags, each closed under ancestors, as ordered trees.

Inserting, deleting and renaming a node each cost 1. It is not the size of the sets' symmetric
difference: one rename turns a dog into its sibling the cat.
"""

from collections.abc import Iterable, Sequence

import zss

from lightning_app.taxonomy.tree import Tree

_ROOT = -1


def zss_edit_distance(tree: Tree, first: Iterable[int], second: Iterable[int]) -> int:
    """The reference, from the zss library."""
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
    """The same value, by Zhang and Shasha's algorithm (1989) specialised to unique labels."""
    first, second = set(first), set(second)
    if first <= second or second <= first:
        return abs(len(first) - len(second))
    a, b = _Postorder(tree, first), _Postorder(tree, second)
    # between[i][j] is the distance between the subtrees at a's node i and b's node j.
    between = [[0] * len(b.tags) for _ in a.tags]
    for i in a.leaves:
        between[i] = b.distances_to_leaf(a.tags[i])
    for j in b.leaves:
        for row, distance in zip(between, a.distances_to_leaf(b.tags[j]), strict=True):
            row[j] = distance
    for i in a.keyroots:
        for j in b.keyroots:
            _fill_leftmost_paths(a, i, b, j, between)
    return between[-1][-1]


class _Postorder:
    """A set of tags as a tree in postorder: node i's subtree is nodes `starts[i]` to i."""

    def __init__(self, tree: Tree, tags: Iterable[int]) -> None:
        self.tags: list[int] = []
        self.starts: list[int] = []
        self._visit(_ROOT, _children(tree, tags))
        self._nodes = {tag: node for node, tag in enumerate(self.tags)}
        self.leaves = [node for node, start in enumerate(self.starts) if node == start]
        # A keyroot is the highest node above its leftmost leaf. Leaves have a closed form.
        highest = {start: node for node, start in enumerate(self.starts) if node != start}
        self.keyroots = sorted(highest.values())

    def distances_to_leaf(self, tag: int) -> list[int]:
        """Each subtree loses all nodes but one, which is renamed unless it is that tag."""
        place = self._nodes.get(tag, -1)
        return [end - start + (not start <= place <= end) for end, start in enumerate(self.starts)]

    def _visit(self, tag: int, children: dict[int, list[int]]) -> None:
        start = len(self.tags)
        for child in children[tag]:
            self._visit(child, children)
        self.tags.append(tag)
        self.starts.append(start)


def _fill_leftmost_paths(
    a: _Postorder, a_root: int, b: _Postorder, b_root: int, between: Sequence[list[int]]
) -> None:
    """Fill `between` for every pair of nodes on the two keyroots' leftmost paths.

    `forests[x][y]` is the distance between the first x nodes of one subtree and the first y of
    the other. Comparisons stand in for `min`, whose call would take most of the time.
    """
    a_start, b_start = a.starts[a_root], b.starts[b_root]
    columns = [(j, b.starts[j] - b_start) for j in range(b_start, b_root + 1)]
    forests = [list(range(len(columns) + 1))]
    for i in range(a_start, a_root + 1):
        above, before, subtrees = forests[-1], forests[a.starts[i] - a_start], between[i]
        on_path = a.starts[i] == a_start
        best = above[0] + 1
        row = [best]
        for (j, skipped), deleted in zip(columns, above[1:], strict=True):
            best = (deleted if deleted < best else best) + 1
            if on_path and not skipped:
                renamed = above[j - b_start] + (a.tags[i] != b.tags[j])
                best = subtrees[j] = renamed if renamed < best else best
            elif (matched := before[skipped] + subtrees[j]) < best:
                best = matched
            row.append(best)
        forests.append(row)


def _children(tree: Tree, tags: Iterable[int]) -> dict[int, list[int]]:
    children: dict[int, list[int]] = {_ROOT: []}
    for tag in sorted(tags):
        children[tag] = []
        children[tree.parents[tag]].append(tag)
    return children
