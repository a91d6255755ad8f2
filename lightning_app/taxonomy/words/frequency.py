"""How often people use a word, on the Zipf scale: log10 of its uses in a billion words.

"dog" is near 5, "beagle" near 3 and "dowitcher" near 1. The counts of words are wordfreq's (Speer
2022), and the counts of senses are WordNet's.
"""

import math
from functools import cache

from nltk.corpus.reader.wordnet import Synset
from wordfreq import zipf_frequency

from lightning_app.taxonomy.wordnet import normalise

_UNCOUNTED = 3.7  # The most for a sense that WordNet's tagged texts never use.
_PHRASE_DISCOUNT = 1.2  # for each word after the first


@cache
def zipf(name: str, sense: Synset | None = None) -> float:
    """The frequency of `name` in `sense`, so that a tin `can` is not as common as the verb."""
    words = normalise(name).split()
    frequency = zipf_frequency(" ".join(words), "en") - _PHRASE_DISCOUNT * (len(words) - 1)
    lemmas = sense.lemmas() if sense else []
    count = sum(lemma.count() for lemma in lemmas if normalise(lemma.name()).split() == words)
    return max(min(frequency, _UNCOUNTED + math.log10(1 + count)), 0)
