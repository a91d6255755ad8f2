"""Find the candidate senses of a name, and give each a prior score that ignores context.

Scores are log-odds: evidence is added to them, and only their differences matter.
"""

import math
from collections.abc import Iterable, Sequence

from nltk.corpus.reader.wordnet import Synset

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.senses import Sense, default_sense, kind_of, wordnet_sense
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.taxonomy.words.spellings import genus, heads, singulars, variants

Scores = dict[Sense, float]

# Values of `Sense.source` for guessed senses.
FROM_LAST_WORD, FROM_DESCRIPTION = "its last word", "its description"
# A bonus for each WordNet category that photos can show.
_VISIBLE_BONUS = dict.fromkeys(["animal", "artifact", "food", "object", "plant"], 1.5)
_VISIBLE_BONUS |= dict.fromkeys(["body", "location", "person", "phenomenon", "substance"], 0.5)
_DEFAULT_TREE_BONUS = 1.0  # The sense is in the default tree.
_NAME_BONUS, _ALIAS_BONUS = 2.0, 1.0  # The name matches that tag's name, or an alias.
_SYNONYM_BONUS = 4.0  # for each of the tag's synonyms that has the sense
_SINGULAR_PENALTY, _SENSITIVE_PENALTY, _PROPER_NAME_PENALTY = 4.0, 2.0, 1.0


def senses_from_names(names: Sequence[str]) -> Scores:
    """Score the senses of a set of synonyms. A sense scores higher the more of them have it."""
    found = [_look_up(name) for name in names]
    return {
        sense: score + _SYNONYM_BONUS * sum(sense in others for others in found)
        for sense, score in _max_scores(pair for scores in found for pair in scores.items()).items()
    }


def senses_from_last_words(name: str, phrase: str) -> Scores:
    """Guess senses for `name` as a kind of the longest known ending of `phrase`.

    For example, a "snowy alpine hut" is a kind of hut.
    """
    endings = heads(phrase)
    for position, ending in enumerate(endings):
        if found := _look_up(ending):
            return {
                chain_of_kinds([name, *endings[:position]], sense, FROM_LAST_WORD): score
                for sense, score in found.items()
            }
    return {}


def senses_from_description(name: str, text: str) -> Scores:
    """Guess senses for `name` as a kind of the category in `text`, a qualifier or definition."""
    phrase = genus(text)
    found = next(filter(None, map(_look_up, [phrase, *heads(phrase)])), {})
    return {kind_of(name, sense, FROM_DESCRIPTION): score for sense, score in found.items()}


def chain_of_kinds(names: Sequence[str], sense: Sense, source: str) -> Sense:
    """Make each name a kind of the next, and the last a kind of `sense`. Return the first."""
    for name in reversed(names):
        sense = kind_of(name, sense, source, is_heading=source != FROM_LAST_WORD)
    return sense


def _max_scores(pairs: Iterable[tuple[Sense, float]]) -> Scores:
    """Collect (sense, score) pairs, keeping the highest score of each sense."""
    scores: Scores = {}
    for sense, score in pairs:
        scores[sense] = max(score, scores.get(sense, score))
    return scores


def _look_up(name: str) -> Scores:
    """Score the senses of the first spelling variant of `name` that has any.

    A plural also gets the senses of its singular. These are penalised if the plural is itself in
    the default tree, as "glasses" is.
    """
    for form in variants(name):
        own = _look_up_exact(form, name)
        is_tag = default_tree(sensitive=True).find(form) is not None
        pairs = [
            (sense, score - _SINGULAR_PENALTY * is_tag)
            for singular in singulars(form)
            for sense, score in _look_up_exact(singular, name).items()
        ]
        if own or pairs:
            return _max_scores([*own.items(), *pairs])
    return {}


def _look_up_exact(form: str, typed: str) -> Scores:
    """Score the senses of exactly this spelling. `typed` is the name as the user wrote it."""
    scores = {
        wordnet_sense(synset): _prior(synset, normalise(form), typed) - 0.5 * math.log(rank)
        for rank, synset in enumerate(wordnet.senses(form), 1)
    }
    if (index := default_tree(sensitive=True).find(form)) is not None:
        sense = default_sense(index)
        bonus = _NAME_BONUS if normalise(sense.tag.name) == normalise(form) else _ALIAS_BONUS
        scores[sense] = scores.get(sense, _VISIBLE_BONUS["object"] + _DEFAULT_TREE_BONUS) + bonus
    return scores


def _prior(synset: Synset, form: str, typed: str) -> float:
    """Score a sense by its frequency in WordNet's corpus and by whether a photo can show it."""
    lemmas = [lemma for lemma in synset.lemmas() if normalise(lemma.name()) == form]
    sense = wordnet_sense(synset)
    is_thing = any(level.in_default_tree for level in (sense, *sense.ancestors))  # not a genus
    has_other_case = typed.islower() and all(lemma.name()[0].isupper() for lemma in lemmas)
    return (
        0.3 * math.log1p(sum(lemma.count() for lemma in lemmas))
        + 0.5 * (normalise(wordnet.first_lemma(synset)) == form)
        + _VISIBLE_BONUS.get(synset.lexname().removeprefix("noun."), 0) * is_thing
        + _DEFAULT_TREE_BONUS * sense.in_default_tree
        - (_SENSITIVE_PENALTY * sense.tag.sensitive + _PROPER_NAME_PENALTY * has_other_case)
        - _PROPER_NAME_PENALTY * bool(synset.instance_hypernyms())
    )
