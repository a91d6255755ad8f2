"""The plain names of classes that data sets spell with an id or with synonyms.

`n01440764`, `n01440764-tench`, `tench, Tinca tinca` and `001.tench` are all `tench`.
"""

import re
from collections.abc import Collection
from functools import lru_cache

from lightning_app.taxonomy import wordnet

SYNSET_NAME = re.compile(r"(n[0-9]{8})(?:[- ](.*\w.*))?")
_NUMBERED_NAME = re.compile(r"([0-9]{3})\.([^\W\d_].*)")


def plain_class_names(classes: Collection[str]) -> dict[str, str]:
    """Return the plain name of each of a data set's distinct classes.

    A number counts as an id only if all the classes have one, and no number or name repeats.
    """
    numbered = [match for name in classes if (match := _NUMBERED_NAME.fullmatch(name))]
    if len({it[1] for it in numbered}) == len({it[2] for it in numbered}) == len(classes):
        return {match[0]: match[2].replace("_", " ") for match in numbered}
    return {name: plain_class_name(name) for name in classes}


def plain_class_list(classes: list[str]) -> list[str]:
    """Return the plain names of a list of classes, which may have repeats and blanks."""
    names = plain_class_names(set(classes) - {""})
    return [names.get(name, "") for name in classes]


@lru_cache(maxsize=1 << 16)
def plain_class_name(name: str) -> str:
    """Return a class's name without a WordNet 3.0 id or synonyms. An id alone gives its lemma."""
    if (match := SYNSET_NAME.fullmatch(name)) and (synset := wordnet.find_synset(match[1])):
        name = match[2].replace("_", " ") if match[2] else wordnet.first_lemma(synset)
    first, *others = name.split(",")
    if others:  # `Paris, Texas` is no list of synonyms.
        for sense in wordnet.senses(first):
            synonyms = set(map(wordnet.normalise, sense.lemma_names()))
            if synonyms.issuperset(map(wordnet.normalise, others)):
                return first.strip()
    return name
