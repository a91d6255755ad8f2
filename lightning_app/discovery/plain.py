"""The default method's vocabulary: WordNet's nouns that a photo can show, plain words first.

Priors are in units of the cosine between an image and a text.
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

_FREQUENCY = 0.003  # for each Zipf unit
_TYPICAL_ZIPF, _MOST_ZIPF = 2.5, 3.0  # Above that, a rare word is often a common word's homonym.
_SYNONYMS = 0.002  # for each e-fold of lemmas: what people talk about most has the most
_UNLISTED = -0.002  # for a name that the default tree lacks
_UNLISTED_SENSE = -0.015
_PROPER = -0.01
_COMPOUND = -0.005  # `park bench` and `water boy` fit whatever their plain words fit.
_INTERPRETIVE = -0.02  # `spectator` and `nightlife` say more than a photo shows.
_INTERPRETIVE_HEADINGS = {"person", "activity", "event", "place", "gesture", "art", "picture"}
_MOST_SENSES = 4


@dataclass(frozen=True)
class PlainLexicon(Lexicon):
    """A lexicon of `plain_names`. A name that no photo can show has a prior of minus infinity."""

    def senses(self, name: int) -> list[Synset]:
        return depictable_senses(self.names[name], self.sensitive)[:_MOST_SENSES]

    def priors(self, names: Tensor) -> Tensor:
        priors = [
            0 if name < self.known else _prior(self.names[name], self.sensitive)
            for name in names.tolist()
        ]
        return self.vectors.new_tensor(priors)

    def is_subject(self, name: int) -> bool:
        """Whether it names a thing or a person, and not a scene or an activity."""
        node = _node(self.names[name], self.sensitive)
        return node is None or entry_level.facet(node) in {"things", "people"}

    def _bias(self, sense: Synset) -> float:
        return _UNLISTED_SENSE * (not is_listed(sense, self.sensitive))

    @cached_property
    def entry_words(self) -> dict[int, entry_level.Word]:
        """The entry-level words, by their index in `names`."""
        return {self._rows[name]: word for name, word in _entry_words().items()}

    def broader(self, names: Tensor) -> Tensor:
        """What each name is a kind of: its entry-level word, else its hypernym, else itself."""
        distinct, places = names.unique(return_inverse=True)
        rows = [
            self._rows.get(_broader(self.names[name], self.sensitive), name)
            for name in distinct.tolist()
        ]
        return torch.tensor(rows, device=names.device)[places]

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {wordnet.normalise(name): row for row, name in enumerate(self.names)}


def plain_names(names: Sequence[str], sensitive: bool) -> list[str]:
    """WordNet's `names`, and the default tree's words for what WordNet lacks or words oddly.

    It says `ashcan` for a trash can, and just `slot` for a slot machine.
    """
    have = set(map(wordnet.normalise, names))
    added = [
        tag.name.lower()
        for tag in default_tree(sensitive).tags
        if (name := wordnet.normalise(tag.name)) not in have
        and (name in _entry_words() or not tag.synset or _has_misleading_name(tag.synset))
    ]
    return [*names, *added]


def _has_misleading_name(synset: str) -> bool:
    """Whether the sense's first lemma usually means something else."""
    sense = wordnet.synset_by_id(synset)
    return wordnet.senses(wordnet.first_lemma(sense))[0] != sense


@cache
def _prior(name: str, sensitive: bool) -> float:
    """0 for an entry-level word, whose advantage depends on the images: see `levels`."""
    tag, senses = tag_named(name, sensitive), depictable_senses(name, sensitive)
    words = wordnet.normalise(name).replace("'s", "").split()
    if tag is None and not senses:
        return -math.inf
    if " ".join(words) in _entry_words():
        return 0
    prior = _FREQUENCY * (min(*map(zipf, words), _MOST_ZIPF) - _TYPICAL_ZIPF)
    prior += _COMPOUND * any(word in _entry_words() for word in words)
    if senses:
        prior += _SYNONYMS * math.log(min(len(senses[0].lemma_names()), 4))
        prior += _PROPER * bool(senses[0].instance_hypernyms())
    node = _node(name, sensitive)
    heading = None if node is None else default_tree(sensitive=True).path(node)[0]
    return prior + _UNLISTED * (tag is None) + _INTERPRETIVE * (heading in _INTERPRETIVE_HEADINGS)


def _node(name: str, sensitive: bool) -> int | None:
    """The name's tag in the default tree, or else its nearest hypernym's."""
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
