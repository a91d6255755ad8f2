"""Word-sense disambiguation from context: the other tags in a list, and the user's own text.

The features of a sense are its ancestors and the words of its definition. Each feature is weighted
by its lift: how many times more frequent it is among the other tags than in the default tree. So
thirty birds make "crane" a bird, while three animals among thirty other things have little effect.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise, takewhile

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.build.candidates import Scores
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.senses import Sense, sense_key
from lightning_app.taxonomy.words.spellings import stems

FeatureCounts = dict[str, float]  # The expected number of tags with each feature.

_ROUNDS = 3
_NEIGHBOURS = 3  # on each side
_PSEUDOCOUNT = 15  # Added to counts in the default tree, so that one rare feature cannot decide.
_MAX_WORD_RATE = 0.04  # Words in a larger fraction of definitions, like "used", are ignored.
_PRIOR_TAGS = 3  # Smoothing: an ancestor needs about this many tags to have an effect.
_OUTLIER_RATE = 0.05  # Even a long list of birds may contain a fox.
_WORD_DISCOUNT = 0.5  # Subtracted from the number of tags that share a word.
_MIN_LIST_LENGTH = 20  # Shorter lists count as this long, so one shared word cannot decide.
_WORD_WEIGHT = 3.0  # The weight of definition words, relative to ancestors.


def rescore_with_context(priors: Sequence[Scores], existing: Sequence[Sense] = ()) -> list[Scores]:
    """Update each tag's sense scores, using the likely senses of the other and `existing` tags."""
    scores = list(priors)
    if all(len(each) < 2 for each in priors):
        return scores
    tree = _sum_counts(_feature_counts({sense: 0.0}) for sense in existing)
    for _ in range(_ROUNDS):
        counts = [_feature_counts(each) for each in scores]
        total, grouped = _sum_counts(counts), _is_grouped(scores)
        for index, own in enumerate(counts):
            if len(priors[index]) < 2:
                continue
            groups = [(total, own, len(counts) - 1)]
            if grouped:
                near = counts[max(index - _NEIGHBOURS, 0) : index + _NEIGHBOURS + 1]
                groups.append((_sum_counts(near), own, len(near) - 1))
            if existing:
                groups.append((tree, {}, len(existing)))
            # Words that all candidates share, such as the name itself, cannot tell them apart.
            shared = set.intersection(*map(_all_words, priors[index]))
            scores[index] = {
                sense: prior + math.log(sum(_lift(sense, shared, *group) for group in groups))
                for sense, prior in priors[index].items()
            }
    return scores


def agreement(text: str, senses: Iterable[Sense]) -> Scores:
    """Score how well each sense matches a text such as "wading bird", by shared rare words.

    Scores are between 0 and 1, relative to the best match. All are 0 if nothing matches.
    """
    wanted = {word for word in stems(text) if _base_rate(word) < 3 * _MAX_WORD_RATE}
    fits = {}
    for sense in senses:
        levels = stems(" ".join(level.tag.name for level in sense.ancestors))
        shared = wanted & (_all_words(sense) | levels)
        fits[sense] = sum(-math.log(_base_rate(word)) for word in sorted(shared))
    best = max(fits.values(), default=0.0)
    return {sense: fit / best if best else 0.0 for sense, fit in fits.items()}


def probabilities(scores: Scores) -> Scores:
    """Convert scores to probabilities (a softmax), ordered from most to least likely."""
    best = max(scores.values(), default=0.0)
    total = sum(math.exp(score - best) for score in scores.values())
    ranked = sorted(scores, key=lambda sense: -scores[sense])
    return {sense: math.exp(scores[sense] - best) / total for sense in ranked}


def _lift(
    sense: Sense, ignored: set[str], counts: FeatureCounts, own: FeatureCounts, others: int
) -> float:
    """Return how much more likely a sense is among a group of tags than in the default tree.

    `counts` are the group's features, and `own` is the part of them from the tag being scored. The
    group has `others` tags beside it. The `ignored` words are not used as features.
    """

    def count(feature: str) -> float:
        return max(counts.get(feature, 0) - own.get(feature, 0), 0)

    # A synonym counts only as much as a sibling, since two listed words rarely mean the same.
    synonyms = count(f"={sense.key}")
    levels, words = _features(sense)
    lift, parent_count, parent_rate = 1.0, float(others), 1.0
    # Each level is conditioned on its parent, so a list of birds does not favour "hound".
    for level in levels:
        level_count = count(level)
        if level == levels[-1]:
            parent_count = max(parent_count - synonyms, 0)
            level_count = max(level_count - synonyms, 0)
        rate = min(_base_rate(level), parent_rate)
        smoothing = _PRIOR_TAGS + _OUTLIER_RATE * parent_count
        lift *= (level_count * parent_rate / rate + smoothing) / (parent_count + smoothing)
        parent_count, parent_rate = level_count, rate
    lifts = [
        max(count(word) - synonyms - _WORD_DISCOUNT, 0) / _base_rate(word)
        for word in words
        if word not in ignored
    ]
    by_words = sum(lifts) / (len(lifts) + _PRIOR_TAGS) / max(others, _MIN_LIST_LENGTH)
    return lift * (1 + by_words) ** _WORD_WEIGHT


def _is_grouped(scores: Sequence[Scores]) -> bool:
    """Return whether neighbouring tags share a top-level category more often than by chance.

    If they do not, as in an alphabetical list, a tag's neighbours are only noise.
    """
    tops = [max(each, key=each.__getitem__).top for each in scores if each]
    if len(tops) <= 2 * _NEIGHBOURS:
        return False
    alike = sum(a.key == b.key for a, b in pairwise(tops))
    by_chance = sum(n * (n - 1) for n in Counter(top.key for top in tops).values()) / len(tops)
    return alike > by_chance + 2 * math.sqrt(by_chance)


def _feature_counts(scores: Scores) -> FeatureCounts:
    """Return one tag's feature counts, with each candidate sense weighted by its probability."""
    counts: FeatureCounts = defaultdict(float)
    for sense, probability in probabilities(scores).items():
        levels, words = _features(sense)
        for feature in (f"={sense.key}", *levels, *words):
            counts[feature] += probability
    return counts


def _sum_counts(all_counts: Iterable[FeatureCounts]) -> FeatureCounts:
    total: FeatureCounts = defaultdict(float)
    for counts in all_counts:
        for feature, amount in counts.items():
            total[feature] += amount
    return total


@cache
def _features(sense: Sense) -> tuple[list[str], list[str]]:
    """Return a sense's hierarchy features (top level first) and its word features.

    A hierarchy feature is ">" plus the key of a heading or of the sense itself. WordNet hypernyms
    below the nearest heading are treated as word features.
    """
    levels = [f">{level.key}" for level in reversed(sense.ancestors) if level.is_heading]
    lowest = takewhile(lambda level: not level.is_heading, sense.ancestors if levels else ())
    words = sorted(word for word in _all_words(sense) if _base_rate(word) < _MAX_WORD_RATE)
    return [*levels, f">{sense.key}"], [*words, *(f">{level.key}" for level in lowest)]


@cache
def _all_words(sense: Sense) -> set[str]:
    """Return the stems of the sense's name, definition and synonyms."""
    tag = sense.tag
    lemmas = wordnet.synset_by_id(tag.synset).lemma_names() if tag.synset else []
    return stems(" ".join([tag.name, tag.definition, *lemmas]))


def _base_rate(feature: str) -> float:
    """Return the smoothed fraction of the default tree's tags that have this feature."""
    return (_default_tree_counts()[feature] + _PSEUDOCOUNT) / len(default_tree(sensitive=True))


@cache
def _default_tree_counts() -> Counter[str]:
    """Count how many of the default tree's tags have each feature."""
    tree = default_tree(sensitive=True)
    counts = Counter(word for tag in tree.tags for word in stems(f"{tag.name} {tag.definition}"))
    sizes = [1] * len(tree)
    for index, tag in reversed(list(enumerate(tree.tags))):
        counts[f">{sense_key(tag)}"] = sizes[index]
        if tag.parent >= 0:
            sizes[tag.parent] += sizes[index]
    return counts
