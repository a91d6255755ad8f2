"""The default method's vocabulary: WordNet's nouns that a photo can show, with everyday priors.

An entry-level word is the one that people normally use for a thing, such as `dog`. Priors are in
units of the cosine similarity between an image and a text. Zipf is a log scale of word frequency.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from nltk.corpus.reader.wordnet import Synset
from torch import Tensor

from lightning_app.discovery.lexicon import Lexicon
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.wordnet import hypernyms
from lightning_app.taxonomy.words import entry_level
from lightning_app.taxonomy.words.depictable import depictable_senses, is_listed, tag_named
from lightning_app.taxonomy.words.frequency import zipf

_FREQUENCY_WEIGHT = 0.003  # per Zipf unit
_TYPICAL_ZIPF = 2.5
_MAX_ZIPF = 3.0  # A higher frequency often belongs to a common homonym of a rare name.
_SYNONYM_WEIGHT = 0.002  # times log(number of synonyms), since common things have the most
_UNLISTED_NAME_PRIOR = -0.002  # for a name that is not in the default tree
_UNLISTED_SENSE_PRIOR = -0.015  # for a sense that is not in the default tree
_PROPER_NOUN_PRIOR = -0.01
_COMPOUND_PRIOR = -0.005  # `park bench` and `water boy` match any photo that their parts match.
_INTERPRETIVE_PRIOR = -0.02  # `spectator` and `nightlife` claim more than a photo shows.
_INTERPRETIVE_HEADINGS = {"person", "activity", "event", "place", "gesture", "art", "picture"}
_MAX_SENSES = 4


@dataclass(frozen=True)
class PlainLexicon(Lexicon):
    """A lexicon that prefers everyday words. A name that no photo can show has a prior of -inf."""

    def senses(self, name: int) -> list[Synset]:
        return depictable_senses(self.names[name], self.sensitive)[:_MAX_SENSES]

    def priors(self, names: Tensor) -> Tensor:
        priors = [
            0 if name < self.known else _prior(self.names[name], self.sensitive)
            for name in names.tolist()
        ]
        return self.vectors.new_tensor(priors)

    def is_subject(self, name: int) -> bool:
        """Return whether the name is of a thing or a person, and not a scene or an activity."""
        node = _node(self.names[name], self.sensitive)
        return node is None or entry_level.facet(node) in {"things", "people"}

    def _sense_prior(self, sense: Synset) -> float:
        return _UNLISTED_SENSE_PRIOR * (not is_listed(sense, self.sensitive))

    @cached_property
    def entry_words(self) -> dict[int, entry_level.Word]:
        """The entry-level words, by their index in `names`."""
        return {self._rows[name]: word for name, word in _entry_words().items()}

    def broader(self, names: Tensor) -> Tensor:
        """Replace each name with its entry-level word, or else its hypernym, or else itself."""
        distinct, inverse = names.unique(return_inverse=True)
        rows = [
            self._rows.get(_broader(self.names[name], self.sensitive), name)
            for name in distinct.tolist()
        ]
        return torch.tensor(rows, device=names.device)[inverse]

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {wordnet.normalise(name): row for row, name in enumerate(self.names)}


def plain_names(names: Sequence[str], sensitive: bool) -> list[str]:
    """Return WordNet's `names`, plus default tree tags that WordNet lacks or names unusually.

    For example, WordNet's name for a trash can is `ashcan`, and for a slot machine just `slot`.
    """
    existing = set(map(wordnet.normalise, names))
    added = [
        tag.name.lower()
        for tag in default_tree(sensitive).tags
        if (name := wordnet.normalise(tag.name)) not in existing
        and (name in _entry_words() or not tag.synset or _has_misleading_name(tag.synset))
    ]
    return [*names, *added]


def _has_misleading_name(synset: str) -> bool:
    """Return whether the synset's first lemma usually means something else."""
    sense = wordnet.synset_by_id(synset)
    return wordnet.senses(wordnet.first_lemma(sense))[0] != sense


@cache
def _prior(name: str, sensitive: bool) -> float:
    """Return a name's prior, or -inf if no photo can show it.

    It is 0 for an entry-level word, whose advantage depends on the images and is added in `levels`.
    """
    tag, senses = tag_named(name, sensitive), depictable_senses(name, sensitive)
    words = wordnet.normalise(name).replace("'s", "").split()
    if tag is None and not senses:
        return -math.inf
    if " ".join(words) in _entry_words():
        return 0
    prior = _FREQUENCY_WEIGHT * (min(*map(zipf, words), _MAX_ZIPF) - _TYPICAL_ZIPF)
    prior += _COMPOUND_PRIOR * any(word in _entry_words() for word in words)
    if senses:
        prior += _SYNONYM_WEIGHT * math.log(min(len(senses[0].lemma_names()), 4))
        prior += _PROPER_NOUN_PRIOR * bool(senses[0].instance_hypernyms())
    node = _node(name, sensitive)
    heading = None if node is None else default_tree(sensitive=True).path(node)[0]
    prior += _UNLISTED_NAME_PRIOR * (tag is None)
    return prior + _INTERPRETIVE_PRIOR * (heading in _INTERPRETIVE_HEADINGS)


def _node(name: str, sensitive: bool) -> int | None:
    """Return the index of the name's tag in the default tree, or else of its nearest hypernym's."""
    if tag_named(name, sensitive):
        return entry_level.find(name)
    senses = depictable_senses(name, sensitive)
    return entry_level.find_sense(senses[0]) if senses else None


@cache
def _broader(name: str, sensitive: bool) -> str:
    node, senses = _node(name, sensitive), depictable_senses(name, sensitive)
    if node is not None and (word := entry_level.entry_word(node)) is not None:
        return wordnet.normalise(entry_level.entry_words()[word].tag.name)
    above = hypernyms(senses[0]) if senses and not tag_named(name, sensitive) else ()
    return wordnet.normalise(wordnet.first_lemma(above[0]) if above else name)


@cache
def _entry_words() -> dict[str, entry_level.Word]:
    return {wordnet.normalise(word.tag.name): word for word in entry_level.entry_words().values()}
