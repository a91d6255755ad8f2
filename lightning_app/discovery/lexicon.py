"""The vocabulary for discovery: names, their text embeddings, WordNet senses and priors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import torch
from nltk.corpus.reader.wordnet import Synset
from torch import Tensor

from lightning_app.embedding.drafts import DraftedTexts
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.sensitive import is_sensitive
from lightning_app.taxonomy.words.depictable import is_taxon

_PHYSICAL_LEXNAMES = {
    f"noun.{kind}"
    for kind in ("Tops", "animal", "artifact", "body", "food", "object", "person", "plant")
}
_MAX_SENSES = 4
_MAX_CURATED_NAMES = 2000  # A user's vocabulary that is longer than this has mostly rare names.
# Priors, in units of the cosine similarity between an image and a text.
_ABSTRACT_PRIOR = -0.01
_PROPER_NOUN_PRIOR = -0.015
_TAXON_PRIOR = -0.03
_SYNONYM_WEIGHT = 0.003  # times the logarithm of the number of synonyms
_FAMILIAR_PRIOR = 0.007  # for a name in a long user's vocabulary that is also in WordNet


@dataclass(frozen=True)
class Lexicon:
    """The V names that a category can take. Methods refer to a name by its index.

    Attributes:
        names: The names.
        vectors: [V, D], their text embeddings, of unit length.
        encode: Embeds any other texts as unit vectors.
        from_wordnet: Whether the names are WordNet's. If not, the user chose them.
        sensitive: Whether sensitive senses, such as slurs, are allowed.
        known: The number of the user's labels. They are the first names.
        drafts: If some of `vectors` may be approximate, what makes them exact, in place.
    """

    names: Sequence[str]
    vectors: Tensor
    encode: Callable[[list[str]], Tensor]
    from_wordnet: bool = False
    sensitive: bool = True
    known: int = 0
    drafts: DraftedTexts | None = None

    @cached_property
    def last_search(self) -> dict[str, Any]:
        """A cache of one entry, for `Namer.shortlist`."""
        return {}

    def senses(self, name: int) -> list[Synset]:
        """Return the likeliest WordNet senses of the name at this index, best first."""
        return _senses(self.names[name], self.from_wordnet, self.sensitive)

    def priors(self, names: Tensor) -> Tensor:
        """Return a score offset [C] for each of `names` [C]: higher if people often use it."""
        if not self.from_wordnet:
            weight = _FAMILIAR_PRIOR * (len(self.names) > _MAX_CURATED_NAMES)
            familiar = [bool(self.senses(name)) for name in names.tolist()]
            return weight * self.vectors.new_tensor(familiar)
        priors = [max(map(_prior, self.senses(name)), default=0) for name in names.tolist()]
        return self.vectors.new_tensor(priors)

    def best_senses(self, names: Sequence[int], means: Tensor) -> list[tuple[Synset, float] | None]:
        """Find, for each name, the sense whose definition best matches its images.

        Args:
            names: C indices into the vocabulary.
            means: [C, D], the mean image embedding for each name.

        Returns:
            Each name's best sense and its similarity, or None if the name has no sense.
        """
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
            scored = zip(choices, torch.mv(definitions, mean).tolist(), strict=True)
            best.append(max(scored, key=lambda it: it[1] + self._sense_prior(it[0]), default=None))
        return best

    def _sense_prior(self, sense: Synset) -> float:
        return _type_prior(sense)


@cache
def _senses(name: str, first_lemma_only: bool, sensitive: bool) -> list[Synset]:
    """Return a name's likeliest senses, optionally only the synsets whose first lemma it is."""
    found = wordnet.named_synsets(name) if first_lemma_only else []
    if len(found) != 1:  # WordNet's index lists them by frequency.
        found = [sense for sense in wordnet.senses(name) if not found or sense in found]
    allowed = [sense for sense in found if sensitive or not is_sensitive(sense)]
    return sorted(allowed, key=_type_prior, reverse=True)[:_MAX_SENSES]


@cache
def _prior(sense: Synset) -> float:
    """Return a sense's prior. It rises with its synonyms, since common things have the most."""
    return _type_prior(sense) + _SYNONYM_WEIGHT * math.log(min(len(sense.lemma_names()), 4))


@cache
def _type_prior(sense: Synset) -> float:
    """Return the penalty for a proper noun, a taxon or an abstract noun, and otherwise 0."""
    if sense.instance_hypernyms():
        return _PROPER_NOUN_PRIOR
    if is_taxon(sense):
        return _TAXON_PRIOR
    return 0 if sense.lexname() in _PHYSICAL_LEXNAMES else _ABSTRACT_PRIOR
