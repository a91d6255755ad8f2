"""What building or growing a tree did, as lines for a person to read."""

import textwrap

from lightning_app.taxonomy.build.choices import Choice
from lightning_app.taxonomy.build.growth import Changes
from lightning_app.taxonomy.senses import Sense
from lightning_app.taxonomy.tree import Tree


def summary(tree: Tree, changes: Changes, before: int) -> str:
    """`before` is the number of tags that the tree had."""
    headings = len(tree) - before - len(changes.added)
    return f"{len(tree):,} tags (added {len(changes.added):,} listed and {headings:,} headings)"


def additions(tree: Tree, changes: Changes, before: int) -> list[str]:
    return _section(
        "Added",
        [
            " > ".join(tree.path(index)) + ("" if name in changes.added else " (heading)")
            for index, name in enumerate(tree.names[before:], before)
        ],
    )


def remarks(tree: Tree, changes: Changes) -> list[str]:
    """The names that did not become tags, and the placements to review."""
    merged = [f"{name} = {kept}" for name, kept in changes.merged.items()]
    present = [n if n == kept else f"{n} = {kept}" for n, kept in changes.present.items()]
    doubts = [line for name, each in changes.added.items() for line in _doubt(tree, name, each)]
    doubts += [f"{name}: {note}" for name, note in changes.notes]
    return [
        *_section("Merged as aliases", merged),
        *_section("Already in the tree", present),
        *_section("To review (a line `name: n01234567` pins a sense, indenting a parent)", doubts),
    ]


def _doubt(tree: Tree, name: str, choice: Choice | None) -> list[str]:
    if not choice or (index := tree.find(name)) is None:
        return []
    path = " > ".join(tree.path(index))
    lines = [f"    or {_described(rival)}" for rival in choice.rivals]
    if not choice.is_guess:
        return [path, f"    is {_described(choice.sense)}", *lines] if lines else []
    if choice.sense.above:
        return [f"{path}: guessed from {choice.sense.source}", *lines]
    return [f"{path}: unknown, so left at the top level"]


def _described(sense: Sense) -> str:
    kind = sense.heading.tag.name if sense.heading else None
    defined = sense if sense.tag.synset or sense.is_everyday else sense.above[0]
    words = [sense.tag.synset, kind and f"({kind})", textwrap.shorten(defined.tag.definition, 70)]
    return " ".join(filter(None, words))


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"{title}:", *(f"  {line}" for line in lines)] if lines else []
