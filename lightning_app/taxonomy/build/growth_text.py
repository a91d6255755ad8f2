"""Format the report that `taxonomy build` and `taxonomy add` print."""

import textwrap

from lightning_app.taxonomy.build.choices import Choice
from lightning_app.taxonomy.build.growth import Changes
from lightning_app.taxonomy.senses import Sense
from lightning_app.taxonomy.tree import Tree


def report(tree: Tree, changes: Changes, old_size: int) -> list[str]:
    """List what was added, merged or already there, and what to review.

    `old_size` is the number of tags before the change. A new tree's tags are not listed.
    """
    added = [
        " > ".join(tree.path(index)) + ("" if name in changes.added else " (heading)")
        for index, name in enumerate(tree.names[old_size:], old_size)
    ]
    review = [line for item in changes.added.items() for line in _review_lines(tree, *item)]
    review += [f"{name}: {note}" for name, note in changes.notes]
    sections = {
        "Added": added if old_size else [],
        "Merged as aliases": [f"{name} = {kept}" for name, kept in changes.merged.items()],
        "Already in the tree": [n if n == k else f"{n} = {k}" for n, k in changes.present.items()],
        "To review (set a sense with `name: n01234567`, a parent by indenting)": review,
    }
    return ["\n  ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines]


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
