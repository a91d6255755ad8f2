"""Grouping discovered categories under headings from the default tree."""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

from lightning_app.results.labels import Label
from lightning_app.taxonomy.default_tree import default_tree


class Heading(TypedDict):
    """A group of categories in the report's tree."""

    name: str
    parent: int  # the index of its parent heading, or -1 at the top level


def headings(categories: Sequence[Label]) -> tuple[list[Heading], list[int]]:
    """Return the headings for these categories: the ancestors that have at least two children.

    Returns:
        The headings, parents first, and the index of each category's heading, or -1 for none.
    """
    paths = [category.path for category in categories]
    ancestors = {path[:depth] for path in paths for depth in range(1, len(path))}
    # A category that is also an ancestor goes under its own heading: dog > dog, dog > beagle.
    parent_paths = [path if path in ancestors else path[:-1] for path in paths]
    children = Counter(parent_paths + [path[:-1] for path in ancestors])
    branching = sorted(path for path in ancestors if children[path] > 1)
    kept = {path: index for index, path in enumerate(branching)}

    def nearest_heading(path: tuple[str, ...]) -> int:
        while path and path not in kept:
            path = path[:-1]
        return kept.get(path, -1)

    found = [Heading(name=path[-1], parent=nearest_heading(path[:-1])) for path in kept]
    return found, list(map(nearest_heading, parent_paths))


def names_under(found: Sequence[Heading]) -> list[list[str]]:
    """Return, for each heading, the default tree's names for which it is the nearest one.

    The page places a renamed category by these. Each is listed as spelled and in lower case.
    """
    indices = {heading["name"]: index for index, heading in enumerate(found)}
    names: list[list[str]] = [[] for _ in found]
    nearest: dict[int, int | None] = {-1: None}
    for at, tag in enumerate(default_tree().tags):
        nearest[at] = index = indices.get(tag.name, nearest[tag.parent])
        if index is not None:
            names[index] += sorted({tag.name, tag.name.lower()})
    return names


def search_names(category: Label) -> dict[str, list[str]]:
    """Return the other names by which a search finds a category.

    Returns:
        `broader`, the names of its ancestors in the default tree, and `aliases`, the aliases of
        these and of the category itself.
    """
    tree, path = default_tree(), category.path
    tags = [tree.tags[tag] for tag in map(tree.find, path) if tag is not None]
    # A tag of the category's name may be another sense of the word.
    tags = [tag for tag in tags if tag.name in path[:-1] or tag.synset == category.synset]
    return {"broader": list(path[:-1]), "aliases": [alias for tag in tags for alias in tag.aliases]}
