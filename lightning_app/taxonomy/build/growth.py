"""Build a tree from a list of tags, or add the list to a tree, and report what changed."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lightning_app.errors import first_few
from lightning_app.taxonomy.build.candidates import senses_from_names
from lightning_app.taxonomy.build.choices import Choice, choose_senses, own_definition
from lightning_app.taxonomy.build.levels import Node, link
from lightning_app.taxonomy.build.sense_images import Similarity
from lightning_app.taxonomy.senses import Sense
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.wordnet import claim, normalise
from lightning_app.taxonomy.words.spellings import split_name


@dataclass
class Changes:
    """What `grow` did with each listed name."""

    added: dict[str, Choice | None] = field(default_factory=dict)  # None needs no review.
    merged: dict[str, str] = field(default_factory=dict)  # the tag of each new alias
    present: dict[str, str] = field(default_factory=dict)  # the tag of each name that the tree had
    notes: list[tuple[str, str]] = field(default_factory=list)  # names to review, and why


def grow(
    tree: Tree | None,
    tags: Sequence[Tag],
    yago: Sequence[Path] = (),
    similarity: Similarity | None = None,
    revise: Callable[[Sequence[Choice]], list[Choice]] = list,
) -> tuple[Tree, Changes]:
    """Add tags to a tree, choosing a sense and a parent for each.

    Existing tags keep their index and all their fields, but may gain a synonym's texts.

    Args:
        tree: The tree to extend, or None to build a new one.
        tags: The tags to add. A `parent` that is set is a position in `tags`, and is kept.
        yago: YAGO taxonomy files, for names that WordNet lacks.
        similarity: Maps texts to their cosine similarities with the user's images, [images, texts].
        revise: Receives the chosen senses and returns the final ones.
    """
    old = _nodes(tree) if tree else []
    choices = revise(choose_senses(tags, [node.sense for node in old], yago, similarity))
    changes = Changes()
    new = _new_nodes(tags, choices, tree, old, changes)
    grown = link(new, old)  # the new nodes and their headings
    _note_unmoved(new, old, changes)
    taken = {normalise(node.tag.name) for node in (*old, *grown)}
    taken |= {normalise(alias) for node in (*old, *new) for alias in node.tag.aliases}
    listed = set(new)
    for node in grown:
        if node in listed:
            node.tag = _complete_tag(node, taken)
        else:  # A heading loses the aliases that other tags use.
            node.tag = replace(node.tag, aliases=tuple(claim(node.tag.aliases, taken)))
    indices = {None: -1} | {node: index for index, node in enumerate([*old, *grown])}
    return Tree(replace(n.tag, parent=indices[n.parent]) for n in (*old, *grown)), changes


def _nodes(tree: Tree) -> list[Node]:
    """Convert an existing tree to nodes, inferring each tag's sense."""
    nodes: list[Node] = []
    for tag, choice in zip(tree.tags, choose_senses(tree.tags), strict=True):
        nodes.append(Node(tag, choice.sense, nodes[tag.parent] if tag.parent >= 0 else None))
    return nodes


def _new_nodes(
    tags: Sequence[Tag],
    choices: Sequence[Choice],
    tree: Tree | None,
    old: Sequence[Node],
    changes: Changes,
) -> list[Node]:
    """Create a node for each tag that is neither in the tree nor a synonym of an earlier tag.

    Synonyms become aliases. The outcome for each name is recorded in `changes`.
    """
    by_sense = {node.sense.key: node for node in reversed(old)}
    by_name: dict[str, Node] = {}
    nodes: list[Node] = []  # One for each tag, so that parents can be looked up.
    new = []
    for tag, choice in zip(tags, choices, strict=True):
        parent = nodes[tag.parent] if tag.parent >= 0 else None
        same = by_sense.get(choice.sense.key)
        if tree and (index := tree.find(tag.name)) is not None:
            node = old[index]
            changes.present[tag.name] = node.tag.name
            _note_conflicts(tag, choice, parent, node, changes)
        elif normalise(tag.name) in by_name:
            node = by_name[normalise(tag.name)]
        elif same and parent in (None, same.parent) and _may_merge(tag, same.tag, same in new):
            node = same
            aliases = (*node.tag.aliases, tag.name, *tag.aliases)
            descriptions = (*node.tag.descriptions, *tag.descriptions)
            node.tag = replace(node.tag, aliases=aliases, descriptions=descriptions)
            changes.merged[tag.name] = node.tag.name
        else:
            node = Node(tag, choice.sense, parent)
            by_sense.setdefault(choice.sense.key, node)
            # An unknown name needs no review if the user gave its parent.
            changes.added[tag.name] = None if parent and choice.is_guess else choice
            new.append(node)
        by_name[normalise(tag.name)] = node
        nodes.append(node)
    return new


def _may_merge(tag: Tag, other: Tag, other_is_new: bool) -> bool:
    """Return whether `tag` may become an alias of `other`, which has the same sense.

    A definition, a qualifier or a name with several parts suggests that the user means two things.
    An existing tag's definition does not, since it usually came from WordNet.
    """
    names = (split_name(each.name) for each in (tag, other))
    is_plain = all(len(parts) == 1 and not qualifier for parts, qualifier in names)
    is_defined = own_definition(tag) or (other_is_new and own_definition(other))
    return is_plain and not is_defined


def _complete_tag(node: Node, taken: set[str]) -> Tag:
    """Return the user's tag with its definition, aliases and synset filled in from its sense."""
    tag, known = node.tag, node.sense.tag
    parts = [
        part
        for part in split_name(tag.name)[0]
        if known.synset and node.sense in senses_from_names([part])
    ]
    # If the user gave the parent, drop a guessed definition such as "a kind of hour".
    is_overruled = tag.parent >= 0 and Choice(node.sense).is_guess
    return replace(
        tag,
        definition=own_definition(tag) or ("" if is_overruled else known.definition),
        aliases=(*tag.aliases, *claim([*parts, known.name, *known.aliases], taken)),
        synset=known.synset,
        sensitive=tag.sensitive or known.sensitive,
    )


def _note_conflicts(
    tag: Tag, choice: Choice, parent: Node | None, node: Node, changes: Changes
) -> None:
    """Add review notes if the user's sense or parent differs from the existing tag's."""
    is_pinned = tag.synset or tag.definition != own_definition(tag)
    if is_pinned and choice.sense.key != node.sense.key:
        note = f"already in the tree with another sense; rename it to add {choice.sense.key}"
        changes.notes.append((tag.name, note))
    if parent and parent not in node.lineage():
        note = f"already in the tree, so not moved under {parent.tag.name}"
        changes.notes.append((tag.name, note))


def _note_unmoved(new: Sequence[Node], old: Sequence[Node], changes: Changes) -> None:
    """Add a review note for each new tag that would be a better parent for existing tags.

    Existing tags are never moved.
    """
    below: dict[str, list[Node]] = {node.sense.key: [] for node in new}
    for node in old:
        for level in node.sense.ancestors:
            if level.key in below and node.parent not in below[level.key]:
                below[level.key].append(node)
    for node in new:
        if names := [kind.tag.name for kind in below[node.sense.key]]:
            shown = first_few(names)
            changes.notes.append((node.tag.name, f"existing tags not moved under it: {shown}"))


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
