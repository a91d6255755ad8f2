"""The possible meanings (senses) of a tag, and the ancestors of each.

Ancestors come from the default tree, because its categories are familiar words. A WordNet sense
that is not in the default tree is attached to its nearest hypernym that is. The WordNet hypernyms
in between are also recorded, but appear in a built tree only if the user lists them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, cached_property

from nltk.corpus.reader.wordnet import Synset

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.default_tree import default_tree, nearest_tag
from lightning_app.taxonomy.sensitive import is_sensitive
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.wordnet import find_synset, gloss, hypernyms, normalise

_MIN_HEADING_DEPTH = 4  # Synsets closer to WordNet's root are too vague, such as "attribute".


@dataclass(frozen=True, eq=False)
class Sense:
    """One meaning of a name."""

    tag: Tag  # represents this meaning in a tree, and has no parent set
    ancestors: tuple[Sense, ...]  # nearest first
    is_heading: bool  # whether it may be added to a tree, unlisted, to group the tags below it
    source: str  # "default tree", "WordNet", "YAGO", or the basis of a guess, as the user sees it

    @cached_property
    def key(self) -> str:
        """An identifier that synonyms share: the synset id, or else the normalised name."""
        return sense_key(self.tag)

    @property
    def heading(self) -> Sense | None:
        """The nearest ancestor that can be a heading, if there is one."""
        return next((level for level in self.ancestors if level.is_heading), None)

    @property
    def top(self) -> Sense:
        """The highest ancestor that can be a heading, or this sense if there is none."""
        return next((level for level in reversed(self.ancestors) if level.is_heading), self)

    @property
    def in_default_tree(self) -> bool:
        return self.source == "default tree"


def sense_key(tag: Tag) -> str:
    """Return a key that is equal for synonyms, and for a phrase and its plural."""
    name = normalise(tag.name)
    return tag.synset or (name.removesuffix("s") if " " in name else name)


def kind_of(name: str, parent: Sense, source: str, is_heading: bool = False) -> Sense:
    """Create a sense for a name that WordNet lacks, as a child of `parent`.

    A WordNet parent is allowed as a heading here, because it is a word that people use.
    """
    tag = Tag(name, definition=f"a kind of {parent.tag.name}", sensitive=parent.tag.sensitive)
    heading = replace(parent, is_heading=parent.is_heading or parent.source == "WordNet")
    return Sense(tag, (heading, *parent.ancestors), is_heading, source)


@cache
def default_sense(index: int) -> Sense:
    """Return the sense of the tag at `index` in `default_tree(sensitive=True)`."""
    tag = default_tree(sensitive=True).tags[index]
    synset = find_synset(tag.synset) if tag.synset else None
    ancestors = _ancestors(synset, tag.parent if tag.parent >= 0 else None)
    return Sense(replace(tag, parent=-1), ancestors, True, "default tree")


@cache
def wordnet_sense(synset: Synset) -> Sense:
    """Return the sense of a synset, taken from the default tree if it is there."""
    if (index := nearest_tag([synset])) is not None:
        return default_sense(index)
    identifier = wordnet.synset_id(synset)
    tag = Tag(
        wordnet.first_lemma(synset),
        definition=gloss(synset),
        synset=identifier,
        sensitive=is_sensitive(identifier),
    )
    above = _hypernyms(synset)
    parent = nearest_tag(above)
    # The default tree does not cover feelings or ideas, so these use WordNet's own headings.
    is_heading = (
        parent is None and len(above) >= _MIN_HEADING_DEPTH and synset not in _vague_synsets()
    )
    return Sense(tag, _ancestors(synset, parent), is_heading, "WordNet")


def _ancestors(synset: Synset | None, parent: int | None) -> tuple[Sense, ...]:
    """Return a sense's ancestors, nearest first.

    These are its WordNet hypernyms below the default-tree tag `parent`, then that tag and its
    ancestors. `parent` is None if no tag of the default tree is above the sense.
    """
    between = [
        wordnet_sense(level)
        for level in (_hypernyms(synset) if synset else ())
        if nearest_tag([level]) is None and nearest_tag(_hypernyms(level)) == parent
    ]
    if parent is None:
        return tuple(between)
    return (*between, default_sense(parent), *default_sense(parent).ancestors)


@cache
def _hypernyms(synset: Synset) -> tuple[Synset, ...]:
    """Return all hypernyms, following instance links too (Paris is an instance of a capital)."""
    if kinds := sorted(synset.instance_hypernyms()):
        return (kinds[0], *_hypernyms(kinds[0]))
    return hypernyms(synset)


@cache
def _vague_synsets() -> set[Synset]:
    """Return the hypernyms of the default tree's top-level tags, such as "instrumentality"."""
    tops = (tag.synset for tag in default_tree(sensitive=True).tags if tag.parent < 0)
    return {level for top in tops if top for level in hypernyms(wordnet.synset_by_id(top))}
