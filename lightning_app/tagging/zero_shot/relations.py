"""Relates the tags of any tree to each other and to the entry-level words, such as `dog`.

The relations come from the default tree, so a plain list behaves as if it had a hierarchy: `person`
includes `man`, `beagle` and `poodle` exclude each other, and `surfer` and `water` can both be true.
A *node* is an index into `default_tree(sensitive=True)`, and a *tag* is an index into the given
tree.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.words import entry_level
from lightning_app.taxonomy.words.entry_level import entry_words, facet, lineage


class Position(NamedTuple):
    """A tag's place in the default tree: at `node` if `exact`, and otherwise below or near it."""

    node: int
    exact: bool

    @property
    def is_entry_level(self) -> bool:
        """Whether the tag is itself an entry-level word."""
        return self.exact and self.node in entry_words()

    @property
    def family(self) -> int | None:
        """The node that groups this tag with those that it excludes, such as `dog` for a breed.

        It is None for an entry-level word, and for a tag that has no such group.
        """
        if self.is_entry_level:
            return None
        word = entry_level.entry_word(self.node)
        if word is not None and not entry_words()[word].general:
            return word
        # Otherwise use a second-level heading, such as `athlete` or `wind instrument`.
        above = lineage(self.node)[1:] if self.exact else lineage(self.node)
        return above[-2] if len(above) > 1 and above[-2] not in entry_words() else None


def locate(tag: Tag) -> Position | None:
    """Find a tag's position in the default tree by its name or WordNet sense, or return None."""
    known = default_tree(sensitive=True).tags
    node = entry_level.find(tag.name)
    if node is not None and tag.synset in (None, known[node].synset):
        # A user's own definition may change the meaning: `plant` may be a factory.
        is_same = tag.synset is not None or tag.definition in ("", known[node].definition)
        return Position(node, is_same)
    for sense in [wordnet.find_synset(tag.synset)] if tag.synset else wordnet.senses(tag.name):
        if sense and (node := entry_level.find_sense(sense)) is not None:
            return Position(node, known[node].synset == wordnet.synset_id(sense))
    return None


def tags_by_node(positions: Sequence[Position]) -> defaultdict[int | None, list[int]]:
    """Group the tags that have an exact position by their node. Synonyms share a node.

    Any other key, such as the `family` None, gives no tags.
    """
    found: defaultdict[int | None, list[int]] = defaultdict(list)
    for tag, position in enumerate(positions):
        if position.exact:
            found[position.node].append(tag)
    return found


def ancestors(tree: Tree, positions: Sequence[Position]) -> list[set[int]]:
    """Return, for each tag, itself and its ancestors in either `tree` or the default tree."""
    at_node, found = tags_by_node(positions), list[set[int]]()
    for tag, (position, parent) in enumerate(zip(positions, tree.parents, strict=True)):
        # An inexact tag may be only near its node, which then is not its ancestor.
        nodes = lineage(position.node) if position.exact else lineage(position.node)[1:]
        known = (at_node[node] for node in nodes)
        found.append({tag}.union(*known, found[parent] if parent >= 0 else ()))
    return found


def compatible_words(position: Position, name: str) -> frozenset[int]:
    """Return the nodes of the entry-level words that do not contradict a tag.

    They are its ancestors, its descendants, and the words that end in its name, since `mouse` may
    mean `computer mouse`.
    """
    nodes, (below, by_last_word) = lineage(position.node), _word_tables()
    # A role, such as `surfer`, is compatible with `man`, `woman` and `child`.
    is_role = facet(position.node) == "people" and not position.is_entry_level
    descendants = below[nodes[-1] if is_role else position.node]
    above = entry_words().keys() & nodes
    return frozenset(above | descendants | by_last_word[wordnet.normalise(name)])


@cache
def _word_tables() -> tuple[defaultdict[int, set[int]], defaultdict[str, set[int]]]:
    """Index the entry-level words by each of their ancestors, and by their last word."""
    below, by_last_word = defaultdict[int, set[int]](set), defaultdict[str, set[int]](set)
    for node, word in entry_words().items():
        for ancestor in lineage(node):
            below[ancestor].add(node)
        by_last_word[wordnet.normalise(word.tag.name).split()[-1]].add(node)
    return below, by_last_word
