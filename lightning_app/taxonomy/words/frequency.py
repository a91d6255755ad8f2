"""Word frequencies on the Zipf scale: log10 of the occurrences per billion words.

"dog" is near 5, "beagle" near 3 and "dowitcher" near 1. Word counts come from wordfreq (Speer
2022), and sense counts from WordNet.
"""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING

from lightning_app.taxonomy.wordnet import normalise

if TYPE_CHECKING:
    from nltk.corpus.reader.wordnet import Synset

_MAX_UNSEEN_ZIPF = 3.7  # for a sense that never occurs in WordNet's tagged corpus
_PHRASE_DISCOUNT = 1.2  # for each word after the first


@cache
def zipf(name: str, sense: Synset | None = None) -> float:
    """Return the Zipf frequency of `name`, capped by how often it is used in `sense`.

    The cap stops a tin "can" from being as frequent as the verb. With no sense, the lowest cap
    applies.
    """
    from wordfreq import zipf_frequency  # It takes half a second to import.

    words = normalise(name).split()
    frequency = zipf_frequency(" ".join(words), "en") - _PHRASE_DISCOUNT * (len(words) - 1)
    lemmas = sense.lemmas() if sense else []
    count = sum(lemma.count() for lemma in lemmas if normalise(lemma.name()).split() == words)
    return max(min(frequency, _MAX_UNSEEN_ZIPF + math.log10(1 + count)), 0)


def zipf_by_language(words: set[str]) -> dict[str, dict[str, float]]:
    """Return each case-folded word's Zipf frequency in the languages in which it is above 3."""
    from wordfreq import available_languages, cB_to_zipf, read_cBpack

    found: dict[str, dict[str, float]] = {}
    for language, path in available_languages("small").items():
        for centibels, bucket in enumerate(read_cBpack(path)):  # It keeps no list in memory.
            for word in words.intersection(bucket):
                found.setdefault(word, {})[language] = cB_to_zipf(-centibels)
    return found
