"""Placing a discovered category in the default tree, so that its keywords match the tagger's."""

from functools import cache

from nltk.corpus.reader.wordnet import Synset

from lightning_app.taxonomy.default_tree import default_tree, nearest_tag
from lightning_app.taxonomy.wordnet import find_synset, first_lemma, normalise, senses, synset_id
from lightning_app.taxonomy.words.depictable import depictable_senses, is_listed, tag_named
from lightning_app.taxonomy.words.spellings import singulars, subject


def category_path(name: str, synset: str) -> tuple[str, ...]:
    """Return a category's ancestors in the default tree, top level first, followed by `name`.

    `synset` is the category's WordNet ID, or "" if it has none.
    """
    return (*_ancestors(name, synset), name)


@cache
def with_capitals(path: tuple[str, ...]) -> tuple[str, ...]:
    """Return `path` with the default tree's capitalisation of its last name, if it is a tag.

    Discovered names are lower case. Without this, a category and its tag would be two keywords.
    """
    same_name_tag = default_tree().find(path[-1])
    tag_path = path if same_name_tag is None else tuple(default_tree().path(same_name_tag))
    return tag_path if (*tag_path[:-1], tag_path[-1].lower()) == path else path


def _ancestors(name: str, synset: str) -> list[str]:
    """Return the names of a category's ancestors in the default tree, or [] if it has none.

    The category is matched by its name, then by its synset, then by its nearest WordNet hypernym.
    """
    tree, sense = default_tree(), find_synset(synset) if synset else None
    same_name_tag = tag_named(name, sensitive=False)
    if same_name_tag:
        tag_has_same_sense = same_name_tag.synset in (None, synset)
        # A WordNet word with no synset had no sense that fits its images, as a cat named Daisy.
        word_not_in_wordnet = sense is None and not senses(name)
        if tag_has_same_sense or word_not_in_wordnet:
            return tree.path(tree.names.index(same_name_tag.name))[:-1]
    if sense is None:  # A phrase such as "dog on a beach" goes under its subject, "dog".
        return [] if subject(name) == name else _path_of_noun(subject(name))
    # A capitalised name such as Rex or Max is a personal name, not WordNet's king or drug.
    if not (name.islower() or normalise(first_lemma(sense)) in {normalise(name), *singulars(name)}):
        return []
    levels = (sense, *sense.closure(_hypernyms))  # the nearest first
    if (tag := nearest_tag(it for it in levels if is_listed(it, sensitive=False))) is None:
        return []
    path = default_tree(sensitive=True).path(tag)
    return path[:-1] if is_listed(sense, sensitive=False) else path


def _path_of_noun(name: str) -> list[str]:
    """Return the default tree's path to a noun's first sense that a photo can show, or []."""
    synsets = map(synset_id, depictable_senses(name, sensitive=False))
    path = with_capitals(category_path(name, next(synsets, "")))
    return list(path) if len(path) > 1 or tag_named(name, sensitive=False) else []


def _hypernyms(sense: Synset) -> list[Synset]:
    """Return a synset's hypernyms, sorted because nltk's order changes with the hash seed."""
    return sorted(sense.hypernyms() + sense.instance_hypernyms(), key=synset_id)
