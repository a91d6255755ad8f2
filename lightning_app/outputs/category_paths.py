"""Where a discovered category lies in the default tree, so that it meets the tagger's keywords."""

from functools import cache

from nltk.corpus.reader.wordnet import Synset

from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.senses import find_synset
from lightning_app.taxonomy.wordnet import first_lemma, normalise, senses, synset_id
from lightning_app.taxonomy.words.depictable import depictable_senses, tag_named
from lightning_app.taxonomy.words.spellings import singulars, subject


def category_path(name: str, synset: str) -> tuple[str, ...]:
    """The tags above the category, then its own name as it is spelled."""
    return (*_headings(name, synset), name)


@cache
def with_capitals(path: tuple[str, ...]) -> tuple[str, ...]:
    """A discovered name is in lower case, and its tag may not be: that would be two keywords."""
    namesake = default_tree().find(path[-1])
    own = path if namesake is None else tuple(default_tree().path(namesake))
    return own if (*own[:-1], own[-1].lower()) == path else path


def _headings(name: str, synset: str) -> list[str]:
    tree, sense = default_tree(), find_synset(synset) if synset else None
    namesake = tag_named(name, sensitive=False)
    # WordNet's word with no sense is a label, such as a cat's name, that no sense fits.
    if namesake and (namesake.synset in (None, synset) or not (sense or senses(name))):
        return tree.path(tree.names.index(namesake.name))[:-1]
    if sense is None:
        return [] if subject(name) == name else _subject_path(subject(name))
    # Someone's Rex or Max is not the king or the drug that WordNet also calls so.
    if not (name.islower() or normalise(first_lemma(sense)) in {normalise(name), *singulars(name)}):
        return []
    if synset in _tags_by_synset():
        return tree.path(_tags_by_synset()[synset])[:-1]
    for above in map(synset_id, sense.closure(_parents)):  # the nearest first
        if above in _tags_by_synset():
            return tree.path(_tags_by_synset()[above])
    return []


def _subject_path(name: str) -> list[str]:
    """The path of a phrase's subject, if the tree has a place for it."""
    likeliest = map(synset_id, depictable_senses(name, sensitive=False))
    path = with_capitals(category_path(name, next(likeliest, "")))
    return list(path) if len(path) > 1 or tag_named(name, sensitive=False) else []


def _parents(sense: Synset) -> list[Synset]:
    """Sorted, as nltk's order changes with the hash seed."""
    return sorted(sense.hypernyms() + sense.instance_hypernyms(), key=synset_id)


@cache
def _tags_by_synset() -> dict[str | None, int]:
    return {tag.synset: index for index, tag in reversed(list(enumerate(default_tree().tags)))}
