"""Builds a tree from a list of tags, or adds the list to a tree. Building is adding to nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lightning_app.taxonomy.build.candidates import named
from lightning_app.taxonomy.build.choices import Choice, choose_senses, own_definition
from lightning_app.taxonomy.build.levels import Node, link
from lightning_app.taxonomy.build.sense_images import Similarity
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.taxonomy.words.spellings import split_name


@dataclass
class Changes:
    """What became of each listed name."""

    added: dict[str, Choice | None] = field(default_factory=dict)
    merged: dict[str, str] = field(default_factory=dict)  # → the tag that it is now an alias of
    present: dict[str, str] = field(default_factory=dict)  # → the tag that already had it
    notes: list[tuple[str, str]] = field(default_factory=list)  # a name, and a cause to review it


def grow(
    tree: Tree | None,
    tags: Sequence[Tag],
    yago: Sequence[Path] = (),
    similarity: Similarity | None = None,
    revise: Callable[[Sequence[Choice]], list[Choice]] = list,
) -> tuple[Tree, Changes]:
    """The tree with `tags` in it. Their `parent`s are positions in `tags`, and are kept.

    The tree's own tags keep their index and every field, but may gain aliases. `revise` has the
    last word on the senses.
    """
    old = _nodes(tree) if tree else []
    choices = revise(choose_senses(tags, [node.sense for node in old], yago, similarity))
    changes = Changes()
    new = _listed(tags, choices, tree, old, changes)
    grown = link(new, old)
    _note_stranded(new, old, changes)
    taken = {normalise(node.tag.name) for node in (*old, *grown)}
    taken |= {normalise(alias) for node in (*old, *new) for alias in node.tag.aliases}
    listed = set(new)
    for node in grown:
        node.tag = _completed(node, taken) if node in listed else _heading(node.tag, taken)
    indices = {None: -1} | {node: index for index, node in enumerate([*old, *grown])}
    return Tree(replace(n.tag, parent=indices[n.parent]) for n in (*old, *grown)), changes


def _nodes(tree: Tree) -> list[Node]:
    nodes: list[Node] = []
    for tag, choice in zip(tree.tags, choose_senses(tree.tags), strict=True):
        nodes.append(Node(tag, choice.sense, nodes[tag.parent] if tag.parent >= 0 else None))
    return nodes


def _listed(
    tags: Sequence[Tag],
    choices: Sequence[Choice],
    tree: Tree | None,
    old: Sequence[Node],
    changes: Changes,
) -> list[Node]:
    """A node for each tag that is neither in the tree nor a synonym of an earlier one."""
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
        elif same and parent in (None, same.parent) and _may_merge(tag, same.tag):
            node = same
            node.tag = replace(node.tag, aliases=(*node.tag.aliases, tag.name, *tag.aliases))
            changes.merged[tag.name] = node.tag.name
        else:
            node = Node(tag, choice.sense, parent)
            by_sense.setdefault(choice.sense.key, node)
            # Once the user has placed a tag that no source has, nothing is left to review.
            changes.added[tag.name] = None if parent and choice.is_guess else choice
            new.append(node)
        by_name[normalise(tag.name)] = node
        nodes.append(node)
    return new


def _may_merge(tag: Tag, other: Tag) -> bool:
    """Given one sense for both. A definition or a qualifier shows that they differ."""
    names = (split_name(each.name) for each in (tag, other))
    is_plain = all(len(parts) == 1 and not qualifier for parts, qualifier in names)
    return is_plain and not own_definition(tag)


def _completed(node: Node, taken: set[str]) -> Tag:
    """The user's tag, with what it lacks filled in from its sense."""
    tag, known = node.tag, node.sense.tag
    parts = [
        part for part in split_name(tag.name)[0] if known.synset and node.sense in named([part])
    ]
    # A guess such as "a kind of hour" is no definition for a tag that the user has placed.
    is_overruled = tag.parent >= 0 and Choice(node.sense).is_guess
    return replace(
        tag,
        definition=own_definition(tag) or ("" if is_overruled else known.definition),
        aliases=(*tag.aliases, *_claim([*parts, known.name, *known.aliases], taken)),
        synset=known.synset,
        sensitive=tag.sensitive or known.sensitive,
    )


def _heading(tag: Tag, taken: set[str]) -> Tag:
    return replace(tag, aliases=tuple(_claim(tag.aliases, taken)))


def _claim(names: Sequence[str], taken: set[str]) -> list[str]:
    """Those that no tag has yet."""
    free = []
    for name in names:
        if normalise(name) not in taken:
            taken.add(normalise(name))
            free.append(name)
    return free


def _note_conflicts(
    tag: Tag, choice: Choice, parent: Node | None, node: Node, changes: Changes
) -> None:
    is_pinned = tag.synset or tag.definition != own_definition(tag)
    if is_pinned and choice.sense.key != node.sense.key:
        note = f"the tree has it in another sense than {choice.sense.key}, which needs another name"
        changes.notes.append((tag.name, note))
    if parent and parent not in node.lineage():
        changes.notes.append((tag.name, f"it stays where it is, not under {parent.tag.name}"))


def _note_stranded(new: Sequence[Node], old: Sequence[Node], changes: Changes) -> None:
    """An old tag never moves, even when a better parent arrives."""
    below: dict[str, list[Node]] = {node.sense.key: [] for node in new}
    for node in old:
        for level in node.sense.above:
            if level.key in below and node.parent not in below[level.key]:
                below[level.key].append(node)
    for node in new:
        if names := [kind.tag.name for kind in below[node.sense.key]]:
            shown = ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
            changes.notes.append((node.tag.name, f"kinds of it stay where they are: {shown}"))
