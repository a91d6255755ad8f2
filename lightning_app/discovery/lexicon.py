"""The vocabulary as discovery sees it: names, their embeddings, and what WordNet knows of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import torch
from nltk.corpus.reader.wordnet import Synset
from torch import Tensor

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.sensitive import is_sensitive
from lightning_app.taxonomy.words.depictable import is_taxon

_PHYSICAL = {
    f"noun.{kind}"
    for kind in ("Tops", "animal", "artifact", "body", "food", "object", "person", "plant")
}
_MOST_SENSES = 4
_MOST_CHOSEN = 2000  # A longer vocabulary is a catalogue, most of whose names are rare.
# In units of the cosine between an image and a text.
_ABSTRACT, _PROPER, _TAXON, _SYNONYMS = -0.01, -0.015, -0.03, 0.003
_FAMILIAR = 0.007  # for a catalogue's name that WordNet has too


@dataclass(frozen=True)
class Lexicon:
    names: Sequence[str]
    vectors: Tensor  # [V, D], of unit length
    encode: Callable[[list[str]], Tensor]  # any texts to unit vectors
    from_wordnet: bool = False  # If not, the user chose the names.
    sensitive: bool = True
    known: int = 0  # The first names are the user's labels.

    def senses(self, name: int) -> list[Synset]:
        """The name's likeliest senses, best first."""
        return _senses(self.names[name], self.from_wordnet, self.sensitive)

    def priors(self, names: Tensor) -> Tensor:
        """How likely a person is to use each of these names for a picture, whatever it shows."""
        if not self.from_wordnet:
            weight = _FAMILIAR * (len(self.names) > _MOST_CHOSEN)
            familiar = [bool(self.senses(name)) for name in names.tolist()]
            return weight * self.vectors.new_tensor(familiar)
        priors = [max(map(_prior, self.senses(name)), default=0) for name in names.tolist()]
        return self.vectors.new_tensor(priors)

    def best_senses(self, names: Sequence[int], means: Tensor) -> list[tuple[Synset, float] | None]:
        """For each name, the sense whose definition best fits its mean image [D], and that fit."""
        senses = [self.senses(name) for name in names]
        texts = [
            f"a photo of a {self.names[name].lower()}, {sense.definition().partition(';')[0]}."
            for name, choices in zip(names, senses, strict=True)
            for sense in choices
        ]
        if not texts:
            return [None] * len(names)
        vectors = self.encode(texts).to(means).split(list(map(len, senses)))
        best: list[tuple[Synset, float] | None] = []
        for choices, definitions, mean in zip(senses, vectors, means, strict=True):
            fits = zip(choices, torch.mv(definitions, mean).tolist(), strict=True)
            best.append(max(fits, key=lambda fit: fit[1] + self._bias(fit[0]), default=None))
        return best

    def _bias(self, sense: Synset) -> float:
        return _kind(sense)


@cache
def _senses(name: str, own_only: bool, sensitive: bool) -> list[Synset]:
    """A name of WordNet's stands for the synsets whose first lemma it is."""
    found = wordnet.named_synsets(name) if own_only else []
    if len(found) != 1:  # WordNet's index knows their order of frequency.
        found = [sense for sense in wordnet.senses(name) if not found or sense in found]
    allowed = [sense for sense in found if sensitive or not is_sensitive(sense)]
    return sorted(allowed, key=_kind, reverse=True)[:_MOST_SENSES]


@cache
def _prior(sense: Synset) -> float:
    """What people talk about most has the most synonyms."""
    return _kind(sense) + _SYNONYMS * math.log(min(len(sense.lemma_names()), 4))


@cache
def _kind(sense: Synset) -> float:
    if sense.instance_hypernyms():
        return _PROPER
    if is_taxon(sense):
        return _TAXON
    return 0 if sense.lexname() in _PHYSICAL else _ABSTRACT
