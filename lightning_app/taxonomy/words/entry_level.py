"""Entry-level words: the names people use first, such as "dog" and not "mammal" or "beagle".

Every index in this module refers to a tag of `default_tree(sensitive=True)`.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_app.files import read_text
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.default_tree import default_tree, nearest_tag
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.wordnet import hypernyms, normalise
from lightning_app.taxonomy.words.spellings import singulars

if TYPE_CHECKING:
    from nltk.corpus.reader.wordnet import Synset

SHIPPED = Path(__file__).parents[1] / "data" / "entry-level.txt"
_MAX_UNSEEN_ZIPF = 3.7  # for a sense that never occurs in WordNet's tagged corpus
_PHRASE_DISCOUNT = 1.2  # for each word after the first

# Facets group the top-level tags. One image region can show a tag from each facet at the same
# time: a man, a shirt, a beach, surfing.
_FACETS = {
    "people": "person",
    "appearance": "accessory, body part, clothing, facial expression",
    "surroundings": "building, building part, landscape, material, phenomenon, sky, structure, "
    "weather",
    "scene": "place, room, season, time of day",
    "activity": "activity, event, gesture",
}
_FACET_OF = {top: facet for facet, tops in _FACETS.items() for top in tops.split(", ")}


@dataclass(frozen=True)
class Word:
    """An entry-level word."""

    tag: Tag
    general: bool  # whether it covers things that look very different, as "food" does
    zipf: float  # its frequency, from `zipf`


@cache
def entry_words() -> dict[int, Word]:
    """Return all entry-level words, keyed by tag index."""
    tree, words = default_tree(sensitive=True), {}
    for entry in re.findall(r"[^,\s][^,\n]*", re.sub(r"(?m)^#.*", "", read_text(SHIPPED))):
        index = tree.names.index(entry.removeprefix("*"))
        tag = tree.tags[index]
        sense = wordnet.synset_by_id(tag.synset) if tag.synset else None
        words[index] = Word(tag, entry.startswith("*"), zipf(tag.name, sense))
    return words


def zipf(name: str, sense: Synset | None = None) -> float:
    """Return the Zipf frequency of `name`, capped by how often it is used in `sense`.

    The scale is log10 of the occurrences per billion words: "dog" is near 5 and "beagle" near 3.
    Word counts come from wordfreq (Speer 2022), and sense counts from WordNet. The cap stops a tin
    "can" from being as frequent as the verb. With no sense, the lowest cap applies.
    """
    from wordfreq import zipf_frequency  # It takes half a second to import.

    words = normalise(name).split()
    frequency = zipf_frequency(" ".join(words), "en") - _PHRASE_DISCOUNT * (len(words) - 1)
    lemmas = sense.lemmas() if sense else []
    count = sum(lemma.count() for lemma in lemmas if normalise(lemma.name()).split() == words)
    return max(min(frequency, _MAX_UNSEEN_ZIPF + math.log10(1 + count)), 0)


def facet(index: int) -> str:
    """Return the tag's facet: a key of `_FACETS`, or "things" for all other tags."""
    return _FACET_OF.get(default_tree(sensitive=True).path(index)[0], "things")


@cache
def lineage(index: int) -> tuple[int, ...]:
    """Return `index` followed by the indices of its ancestors, nearest first."""
    return (index, *lineage(default_tree(sensitive=True).parents[index])) if index >= 0 else ()


def entry_word(index: int) -> int | None:
    """Return the index of the nearest entry-level word at or above the tag, or None."""
    return next((node for node in lineage(index) if node in entry_words()), None)


def find(name: str) -> int | None:
    """Return the index of the tag whose name or alias is `name` or its singular, or None."""
    found = map(default_tree(sensitive=True).find, [name, *singulars(name)])
    return next((index for index in found if index is not None), None)


def find_sense(sense: Synset) -> int | None:
    """Return the index of the tag for this sense or for its nearest hypernym, or None."""
    return nearest_tag((sense, *hypernyms(sense)))
