"""Format the report that `taxonomy build` and `taxonomy add` print."""

import textwrap

from lightning_app.taxonomy.build.choices import Choice
from lightning_app.taxonomy.build.growth import Changes
from lightning_app.taxonomy.senses import Sense
from lightning_app.taxonomy.tree import Tree


def summary(tree: Tree, changes: Changes, old_size: int) -> str:
    """Return a line with the tag counts. `old_size` is the number of tags before the change."""
    headings = len(tree) - old_size - len(changes.added)
    return f"{len(tree):,} tags (added {len(changes.added):,} listed and {headings:,} headings)"


def additions(tree: Tree, changes: Changes, old_size: int) -> list[str]:
    """Return a section with the path of each new tag: those from index `old_size` on."""
    return _section(
        "Added",
        [
            " > ".join(tree.path(index)) + ("" if name in changes.added else " (heading)")
            for index, name in enumerate(tree.names[old_size:], old_size)
        ],
    )


def remarks(tree: Tree, changes: Changes) -> list[str]:
    """Return the sections on merged names, names already present and placements to review."""
    merged = [f"{name} = {kept}" for name, kept in changes.merged.items()]
    present = [n if n == kept else f"{n} = {kept}" for n, kept in changes.present.items()]
    to_review = [
        line for name, each in changes.added.items() for line in _review_lines(tree, name, each)
    ]
    to_review += [f"{name}: {note}" for name, note in changes.notes]
    return [
        *_section("Merged as aliases", merged),
        *_section("Already in the tree", present),
        *_section(
            "To review (set a sense with `name: n01234567`, a parent by indenting)", to_review
        ),
    ]


def _review_lines(tree: Tree, name: str, choice: Choice | None) -> list[str]:
    """Return the review lines for a tag whose sense is guessed or uncertain, or else none."""
    if not choice or (index := tree.find(name)) is None:
        return []
    path = " > ".join(tree.path(index))
    lines = [f"    or {_format_sense(alternative)}" for alternative in choice.alternatives]
    if not choice.is_guess:
        return [path, f"    is {_format_sense(choice.sense)}", *lines] if lines else []
    if choice.sense.ancestors:
        return [f"{path}: guessed from {choice.sense.source}", *lines]
    return [f"{path}: unknown, so left at the top level"]


def _format_sense(sense: Sense) -> str:
    """Format a sense as its synset id, its heading and a shortened definition."""
    kind = sense.heading.tag.name if sense.heading else None
    defined = sense if sense.tag.synset or sense.in_default_tree else sense.ancestors[0]
    words = [sense.tag.synset, kind and f"({kind})", textwrap.shorten(defined.tag.definition, 70)]
    return " ".join(filter(None, words))


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"{title}:", *(f"  {line}" for line in lines)] if lines else []
