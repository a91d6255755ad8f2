"""What a tag can mean, and the levels above each meaning.

The default tree gives the levels, as they are the ones people know. A WordNet sense that it lacks
hangs from the nearest of its tags above. WordNet's levels in between are known too, but appear in
a tree only if the user lists them.
"""

import re
from dataclasses import dataclass, replace
from functools import cache, cached_property

from nltk.corpus.reader.wordnet import Synset, WordNetError

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.sensitive import is_sensitive
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.wordnet import gloss, hypernyms, normalise

_LEAST_DEPTH = 4  # Levels nearer to "entity" are as vague as "attribute".


@dataclass(frozen=True, eq=False)
class Sense:
    """A meaning. `tag` is how it would stand in a tree, but for its parent."""

    tag: Tag
    above: tuple["Sense", ...]  # The nearest first.
    is_heading: bool  # It may be added to a tree, to group the tags below it.
    source: str  # "default tree", "WordNet", "YAGO", or what a guess rests on

    @cached_property
    def key(self) -> str:
        return sense_key(self.tag)

    @property
    def heading(self) -> "Sense | None":
        """The nearest level above it that may be shown."""
        return next((level for level in self.above if level.is_heading), None)

    @property
    def top(self) -> "Sense":
        """The highest level above it that may be shown, or else itself."""
        return next((level for level in reversed(self.above) if level.is_heading), self)

    @property
    def is_everyday(self) -> bool:
        return self.source == "default tree"


def sense_key(tag: Tag) -> str:
    """Equal for synonyms, and for a phrase and its plural."""
    name = normalise(tag.name)
    return tag.synset or (name.removesuffix("s") if " " in name else name)


def kind_of(name: str, parent: Sense, source: str, is_heading: bool = False) -> Sense:
    """A meaning that WordNet lacks. Its parent is a word that people use, so it can be shown."""
    tag = Tag(name, definition=f"a kind of {parent.tag.name}", sensitive=parent.tag.sensitive)
    shown = replace(parent, is_heading=parent.is_heading or parent.source == "WordNet")
    return Sense(tag, (shown, *parent.above), is_heading, source)


def find_synset(text: str) -> Synset | None:
    """The sense with an id such as n02084071, or with a name of nltk's such as dog.n.01."""
    if re.fullmatch(r"n\d{8}", text):
        # An id is the place of its line in this file, and nltk would parse whatever is there.
        is_id = _nouns().startswith(f"\n{text[1:]} ".encode(), int(text[1:]) - 1)
        return wordnet.synset_by_id(text) if is_id else None
    try:
        return wordnet.wordnet().synset(text)
    except (WordNetError, ValueError, KeyError):
        return None


@cache
def everyday_sense(index: int) -> Sense:
    """The meaning of a tag of `default_tree(sensitive=True)`."""
    tag = default_tree(sensitive=True).tags[index]
    synset = wordnet.synset_by_id(tag.synset) if tag.synset else None
    return Sense(replace(tag, parent=-1), _above(synset, tag.parent), True, "default tree")


@cache
def wordnet_sense(synset: Synset) -> Sense:
    identifier = wordnet.synset_id(synset)
    if identifier in _everyday_indices():
        return everyday_sense(_everyday_indices()[identifier])
    tag = Tag(
        wordnet.first_lemma(synset),
        definition=gloss(synset),
        synset=identifier,
        sensitive=is_sensitive(identifier),
    )
    anchor = _anchor(synset)
    # The default tree has no levels for feelings or ideas, so there WordNet's have to do.
    is_heading = anchor < 0 and len(_hypernyms(synset)) >= _LEAST_DEPTH and synset not in _vague()
    return Sense(tag, _above(synset, anchor), is_heading, "WordNet")


def _above(synset: Synset | None, parent: int) -> tuple[Sense, ...]:
    """WordNet's levels between a sense and a tag of the default tree, then that tag and its own."""
    between = [
        wordnet_sense(level)
        for level in (_hypernyms(synset) if synset else ())
        if wordnet.synset_id(level) not in _everyday_indices() and _anchor(level) == parent
    ]
    if parent < 0:
        return tuple(between)
    return (*between, everyday_sense(parent), *everyday_sense(parent).above)


@cache
def _anchor(synset: Synset) -> int:
    """The nearest tag of the default tree above a sense, or -1."""
    indices = (_everyday_indices().get(wordnet.synset_id(level)) for level in _hypernyms(synset))
    return next((index for index in indices if index is not None), -1)


def _hypernyms(synset: Synset) -> tuple[Synset, ...]:
    """Paris is an instance of a capital, not a kind of one, but it belongs under it as well."""
    if kinds := sorted(synset.instance_hypernyms()):
        return (kinds[0], *_hypernyms(kinds[0]))
    return hypernyms(synset)


@cache
def _everyday_indices() -> dict[str, int]:
    tags = default_tree(sensitive=True).tags
    return {tag.synset: index for index, tag in enumerate(tags) if tag.synset}


@cache
def _nouns() -> bytes:
    with wordnet.wordnet().open("data.noun") as file:
        return file.stream.read()


@cache
def _vague() -> set[Synset]:
    """The levels above the default tree's top ones, such as "instrumentality"."""
    tops = (tag.synset for tag in default_tree(sensitive=True).tags if tag.parent < 0)
    return {level for top in tops if top for level in hypernyms(wordnet.synset_by_id(top))}
