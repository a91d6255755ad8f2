"""Reads a list of tags in another language as the English words of the default tree.

The text encoder knows many languages, but priors, competitors and ancestors are known only for
English names. So a common foreign word is replaced by the name whose embedding is nearest.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median_low

import torch.nn.functional as F
from torch import Tensor

from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.wordnet import claim, normalise
from lightning_app.taxonomy.words.descriptions import describe
from lightning_app.taxonomy.words.entry_level import entry_words

_MIN_UNKNOWN_SHARE = 1 / 3  # A list with fewer names outside the default tree is English.
# A list's *lead* is how much commoner its median word is in another language, in Zipf units.
_MIN_LEAD, _CLEAR_LEAD = 0.9, 1.7  # First names and cities often lie between the two.
# The cosine that a common word needs, in a list with a clear lead and in any other.
_MIN_COSINE, _MIN_UNCLEAR_COSINE = 0.42, 0.68
_MIN_RARE_COSINE = 0.78  # for a rare word or a phrase: `roter Ball` must not become `ball`
_ENTRY_LEVEL_BONUS = 0.06  # `Frau` is as near to `lady` as to `woman`.


def translate(tags: Sequence[Tag], encode: Callable[[list[str]], Tensor]) -> list[Tag]:
    """Return the tags, with English names where the list as a whole is in another language."""
    known, translated = default_tree(sensitive=True), list(tags)
    english_names = set(map(normalise, known.names))
    unknown = {
        index: tag.name.casefold()
        for index, tag in enumerate(tags)
        if not (tag.synset or tag.definition or normalise(tag.name) in english_names)
    }
    if len(unknown) < _MIN_UNKNOWN_SHARE * len(tags):
        return translated
    zipfs = _zipf_by_language(set(unknown.values()))
    lead = median_low([max(own.values()) - own.get("en", 2) for own in zipfs.values()] or [0])
    if lead < _MIN_LEAD:
        return translated

    english = encode([describe(tag)[0] for tag in known.tags])
    own = encode([text for index in unknown for text in describe(Tag(tags[index].name))])
    own, mean = F.normalize(own.view(len(unknown), 2, -1).sum(1)), english.mean(0)
    similarities = F.normalize(own - mean) @ F.normalize(english - mean).T
    similarities[:, list(entry_words())] += _ENTRY_LEVEL_BONUS
    taken = {normalise(tag.name) for index, tag in enumerate(tags) if index not in unknown}
    min_cosine = _MIN_COSINE if lead >= _CLEAR_LEAD else _MIN_UNCLEAR_COSINE
    matches = zip(*(it.tolist() for it in similarities.max(1)), unknown, strict=True)
    for similarity, node, index in sorted(matches, reverse=True):
        is_near = similarity >= (min_cosine if unknown[index] in zipfs else _MIN_RARE_COSINE)
        # Two tags never become one, and no guess makes a tag sensitive.
        name = known.names[node]
        if is_near and not known.tags[node].sensitive and claim([name], taken):
            translated[index] = replace(tags[index], name=name)
    return translated


def _zipf_by_language(words: set[str]) -> dict[str, dict[str, float]]:
    """Return each case-folded word's Zipf frequency in the languages in which it is above 3."""
    from wordfreq import available_languages, cB_to_zipf, read_cBpack

    found: dict[str, dict[str, float]] = {}
    for language, path in available_languages("small").items():
        for centibels, bucket in enumerate(read_cBpack(path)):  # It keeps no list in memory.
            for word in words.intersection(bucket):
                found.setdefault(word, {})[language] = cB_to_zipf(-centibels)
    return found
