"""Headings for discovered categories: those of their ancestors that group two things or more."""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

from lightning_app.discovery.describe import Category
from lightning_app.outputs.category_paths import category_path


class Heading(TypedDict):
    name: str
    parent: int  # -1 at the top level


def headings(categories: Sequence[Category]) -> tuple[list[Heading], list[int]]:
    """The headings, parents first, and each category's own, or -1."""
    paths = [category_path(category.name, category.synset) for category in categories]
    above = {path[:depth] for path in paths for depth in range(1, len(path))}
    # The category dog goes beside the beagle, under the heading dog.
    homes = [path if path in above else path[:-1] for path in paths]
    children = Counter(homes + [path[:-1] for path in above])
    kept = {path: place for place, path in enumerate(sorted(p for p in above if children[p] > 1))}

    def nearest(path: tuple[str, ...]) -> int:
        return kept[path] if path in kept else nearest(path[:-1]) if path else -1

    found = [Heading(name=path[-1], parent=nearest(path[:-1])) for path in kept]
    return found, list(map(nearest, homes))
