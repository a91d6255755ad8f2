"""What the rest of a list, and the user's own words, say about each sense of a tag.

A sense has features: the levels above it, and the words of its definition. A feature counts by
its lift: how many times commoner it is among the other tags than in the default tree. So thirty
birds make a crane a bird, while three animals among thirty other things say little.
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

Mass = dict[str, float]  # For each feature, how many tags have it.

_ROUNDS = 3
_NEIGHBOURS = 3  # on each side
_RARE = 15  # Added to a feature's count in the default tree, so that no coincidence decides.
_COMMON = 0.04  # A word in more of the definitions than this, like "used", says nothing.
_PRIOR_TAGS = 3  # A level needs about this many tags before their spread says much.
_STRAYS = 0.05  # Even a long list of birds may hold a fox.
_COINCIDENCE = 0.5  # Taken off the count of tags that share a word.
_SHORT = 20  # A shorter list counts as this long, or one shared word would decide.
_WORDS = 3.0  # The weight of words, beside levels.


def in_context(priors: Sequence[Scores], settled: Sequence[Sense] = ()) -> list[Scores]:
    """Each tag's scores, given the other tags and the senses of a tree that they will join."""
    scores = list(priors)
    if all(len(each) < 2 for each in priors):
        return scores
    tree = _total(_mass({sense: 0.0}) for sense in settled)
    for _ in range(_ROUNDS):
        masses = [_mass(each) for each in scores]
        total, grouped = _total(masses), _is_grouped(scores)
        for index, own in enumerate(masses):
            if len(priors[index]) < 2:
                continue
            views = [(total, own, len(masses) - 1)]
            if grouped:
                near = masses[max(index - _NEIGHBOURS, 0) : index + _NEIGHBOURS + 1]
                views.append((_total(near), own, len(near) - 1))
            if settled:
                views.append((tree, {}, len(settled)))
            shared = set.intersection(*map(_all_words, priors[index]))  # Such as the name itself.
            scores[index] = {
                sense: prior + math.log(sum(_lift(sense, shared, *view) for view in views))
                for sense, prior in priors[index].items()
            }
    return scores


def agreement(text: str, senses: Iterable[Sense]) -> Scores:
    """From 0 to 1, how well each sense fits words such as "wading bird", beside the best one."""
    wanted = {word for word in stems(text) if _share(word) < 3 * _COMMON}
    fits = {}
    for sense in senses:
        levels = stems(" ".join(level.tag.name for level in sense.above))
        shared = wanted & (_all_words(sense) | levels)
        fits[sense] = sum(-math.log(_share(word)) for word in sorted(shared))
    best = max(fits.values(), default=0.0)
    return {sense: fit / best if best else 0.0 for sense, fit in fits.items()}


def chances(scores: Scores) -> Scores:
    """Scores as probabilities, the likeliest sense first."""
    best = max(scores.values(), default=0.0)
    total = sum(math.exp(score - best) for score in scores.values())
    ranked = sorted(scores, key=lambda sense: -scores[sense])
    return {sense: math.exp(scores[sense] - best) / total for sense in ranked}


def _lift(sense: Sense, ignored: set[str], mass: Mass, own: Mass, others: int) -> float:
    """How much likelier the sense is among some tags. `own` is its own tag's part of their mass."""

    def count(feature: str) -> float:
        return max(mass.get(feature, 0) - own.get(feature, 0), 0)

    # A synonym counts only as a sibling would: two listed words seldom mean one thing.
    same = count(f"={sense.key}")
    levels, words = _features(sense)
    lift, above, share_above = 1.0, float(others), 1.0
    for level in levels:  # From the top down, so among birds a hound gains nothing as an animal.
        below = count(level)
        if level == levels[-1]:
            above, below = max(above - same, 0), max(below - same, 0)
        share = min(_share(level), share_above)
        unexplained = _PRIOR_TAGS + _STRAYS * above
        lift *= (below * share_above / share + unexplained) / (above + unexplained)
        above, share_above = below, share
    lifts = [
        max(count(word) - same - _COINCIDENCE, 0) / _share(word)
        for word in words
        if word not in ignored
    ]
    by_words = sum(lifts) / (len(lifts) + _PRIOR_TAGS) / max(others, _SHORT)
    return lift * (1 + by_words) ** _WORDS


def _is_grouped(scores: Sequence[Scores]) -> bool:
    """Whether like tags stand together. In an alphabetical list, neighbours are only noise."""
    tops = [max(each, key=each.__getitem__).top for each in scores if each]
    if len(tops) <= 2 * _NEIGHBOURS:
        return False
    alike = sum(a.key == b.key for a, b in pairwise(tops))
    by_chance = sum(n * (n - 1) for n in Counter(top.key for top in tops).values()) / len(tops)
    return alike > by_chance + 2 * math.sqrt(by_chance)


def _mass(scores: Scores) -> Mass:
    mass: Mass = defaultdict(float)
    for sense, chance in chances(scores).items():
        levels, words = _features(sense)
        for feature in (f"={sense.key}", *levels, *words):
            mass[feature] += chance
    return mass


def _total(masses: Iterable[Mass]) -> Mass:
    total: Mass = defaultdict(float)
    for mass in masses:
        for feature, amount in mass.items():
            total[feature] += amount
    return total


@cache
def _features(sense: Sense) -> tuple[list[str], list[str]]:
    """Its levels from the top down, and its words. WordNet's levels in between count as words."""
    levels = [f">{level.key}" for level in reversed(sense.above) if level.is_heading]
    lowest = takewhile(lambda level: not level.is_heading, sense.above if levels else ())
    words = sorted(word for word in _all_words(sense) if _share(word) < _COMMON)
    return [*levels, f">{sense.key}"], [*words, *(f">{level.key}" for level in lowest)]


@cache
def _all_words(sense: Sense) -> set[str]:
    tag = sense.tag
    lemmas = wordnet.synset_by_id(tag.synset).lemma_names() if tag.synset else []
    return stems(" ".join([tag.name, tag.definition, *lemmas]))


def _share(feature: str) -> float:
    return (_everyday_counts()[feature] + _RARE) / len(default_tree(sensitive=True))


@cache
def _everyday_counts() -> Counter[str]:
    """How many of the default tree's tags have each feature."""
    tree = default_tree(sensitive=True)
    counts = Counter(word for tag in tree.tags for word in stems(f"{tag.name} {tag.definition}"))
    sizes = [1] * len(tree)
    for index, tag in reversed(list(enumerate(tree.tags))):
        counts[f">{sense_key(tag)}"] = sizes[index]
        if tag.parent >= 0:
            sizes[tag.parent] += sizes[index]
    return counts
