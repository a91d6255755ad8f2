"""Where a discovered category lies in the default tree, so that it meets the tagger's keywords."""

from functools import cache

from nltk.corpus.reader.wordnet import Synset

from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.wordnet import first_lemma, normalise, senses, synset_id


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
    tree = default_tree()
    sense = next((sense for sense in senses(name) if synset_id(sense) == synset), None)
    namesake = tree.find(name)
    if (
        namesake is not None
        and normalise(tree.names[namesake]) == normalise(name)
        and (sense is None or tree.tags[namesake].synset in (None, synset))
    ):
        return tree.path(namesake)[:-1]
    # Someone's Rex or Max is not the king or the drug that WordNet also calls so.
    if sense is None or not (name.islower() or normalise(first_lemma(sense)) == normalise(name)):
        return []
    if synset in _tags_by_synset():
        return tree.path(_tags_by_synset()[synset])[:-1]
    for above in map(synset_id, sense.closure(_parents)):  # the nearest first
        if above in _tags_by_synset():
            return tree.path(_tags_by_synset()[above])
    return []


def _parents(sense: Synset) -> list[Synset]:
    """Sorted, as nltk's order changes with the hash seed."""
    return sorted(sense.hypernyms() + sense.instance_hypernyms(), key=synset_id)


@cache
def _tags_by_synset() -> dict[str | None, int]:
    return {tag.synset: index for index, tag in reversed(list(enumerate(default_tree().tags)))}
