"""The senses that a name may have, scored by how likely each is with nothing else known.

Scores are log-odds, so they add, and only their differences matter.
"""

import math
from collections.abc import Iterable, Sequence

from nltk.corpus.reader.wordnet import Synset

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.senses import Sense, everyday_sense, kind_of, wordnet_sense
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.taxonomy.words.spellings import genus, heads, singulars, variants

Scores = dict[Sense, float]

LAST_WORD, OWN_WORDS = "its last word", "its description"
_VISIBLE = dict.fromkeys(["animal", "artifact", "food", "object", "plant"], 1.5)
_VISIBLE |= dict.fromkeys(["body", "location", "person", "phenomenon", "substance"], 0.5)
_EVERYDAY = 1.0  # The default tree has the sense,
_NAMED, _ALIASED = 2.0, 1.0  # and by this very name, or with it as an alias.
_UNLIKELY = -2.0


def named(names: Sequence[str]) -> Scores:
    """The senses of one thing's names. A sense gains with each of them that it has."""
    found = [_spelled(name) for name in names]
    return {
        sense: score - 2 * _UNLIKELY * sum(sense in others for others in found)
        for sense, score in best_of(pair for scores in found for pair in scores.items()).items()
    }


def by_last_word(name: str, phrase: str) -> Scores:
    """`name` as a kind of the phrase's longest known ending: a snowy alpine hut is a hut."""
    endings = heads(phrase)
    for position, ending in enumerate(endings):
        if found := _spelled(ending):
            return {
                kind_through([name, *endings[:position]], sense, LAST_WORD): score
                for sense, score in found.items()
            }
    return {}


def described(name: str, text: str) -> Scores:
    """`name` as a kind of what its qualifier or its definition says."""
    phrase = genus(text)
    found = next(filter(None, map(_spelled, [phrase, *heads(phrase)])), {})
    return {kind_of(name, sense, OWN_WORDS): score for sense, score in found.items()}


def kind_through(names: Sequence[str], sense: Sense, source: str) -> Sense:
    """Each name as a kind of the next, and the last as a kind of `sense`."""
    for name in reversed(names):
        sense = kind_of(name, sense, source, is_heading=source != LAST_WORD)
    return sense


def best_of(pairs: Iterable[tuple[Sense, float]]) -> Scores:
    scores: Scores = {}
    for sense, score in pairs:
        scores[sense] = max(score, scores.get(sense, score))
    return scores


def _spelled(name: str) -> Scores:
    """A plural has its singular's senses too. They come second if it is a word, like glasses."""
    for form in variants(name):
        own = _exact(form, name)
        is_word = default_tree(sensitive=True).find(form) is not None
        pairs = [
            (sense, score + 2 * _UNLIKELY * is_word)
            for singular in singulars(form)
            for sense, score in _exact(singular, name).items()
        ]
        if own or pairs:
            return best_of([*own.items(), *pairs])
    return {}


def _exact(form: str, typed: str) -> Scores:
    scores = {
        wordnet_sense(synset): _prior(synset, normalise(form), typed) - 0.5 * math.log(rank)
        for rank, synset in enumerate(wordnet.senses(form), 1)
    }
    if (index := default_tree(sensitive=True).find(form)) is not None:
        sense = everyday_sense(index)
        bonus = _NAMED if normalise(sense.tag.name) == normalise(form) else _ALIASED
        scores[sense] = scores.get(sense, _VISIBLE["object"] + _EVERYDAY) + bonus
    return scores


def _prior(synset: Synset, form: str, typed: str) -> float:
    """How common the sense is, by WordNet's counts in text, and whether a photo can show it."""
    lemmas = [lemma for lemma in synset.lemmas() if normalise(lemma.name()) == form]
    sense = wordnet_sense(synset)
    is_thing = any(level.is_everyday for level in (sense, *sense.above))  # A genus is not.
    is_proper = all(lemma.name()[0].isupper() for lemma in lemmas)
    return (
        0.3 * math.log1p(sum(lemma.count() for lemma in lemmas))
        + 0.5 * (normalise(wordnet.first_lemma(synset)) == form)
        + _VISIBLE.get(synset.lexname().removeprefix("noun."), 0) * is_thing
        + _EVERYDAY * sense.is_everyday
        + _UNLIKELY * (sense.tag.sensitive + (is_proper and typed.islower()) / 2)
        + _UNLIKELY * bool(synset.instance_hypernyms()) / 2
    )
