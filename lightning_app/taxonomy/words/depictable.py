"""Decide which WordNet senses are depictable, that is, can be seen in a photo.

Physical things are depictable, and so is everything in the default tree. For people, only the
senses in that tree count (such as an age group, a sport or a uniform), and never kinship, status,
politics or character. In every function, `sensitive` says whether sensitive senses are allowed.
"""

from functools import cache

from nltk.corpus.reader.wordnet import Synset

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.default_tree import default_tree, nearest_tag
from lightning_app.taxonomy.sensitive import is_sensitive
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.taxonomy.words import entry_level

_THINGS = {*wordnet.THINGS, "noun.substance"}
_PEOPLE = {"noun.person", "noun.group"}
_TAXONOMIC_GROUP = "n07992450"  # Its hyponyms are genera, families and the like.


def tag_named(name: str, sensitive: bool) -> Tag | None:
    """Return the default tree's tag with this name, or None. Aliases do not match."""
    tree = default_tree(sensitive)
    if (index := tree.find(name)) is None or normalise(tree.names[index]) != normalise(name):
        return None
    return tree.tags[index]


@cache
def depictable_senses(name: str, sensitive: bool) -> list[Synset]:
    """Return the senses that a category with this name may have, the default tree's first.

    With `sensitive`, all senses for people are allowed too.
    """
    tag, senses = tag_named(name, sensitive), wordnet.senses(name)
    usual = next((sense for sense in senses if not sense.instance_hypernyms()), None)
    # If a name usually means a person, ignore its rare senses: "mother" is also a film on vinegar.
    means_people = usual is not None and usual.lexname() in _PEOPLE
    is_unlisted = tag is None and not sensitive
    if is_unlisted and (means_people or _is_sensitive_tag(entry_level.find(name))):
        return []
    listed = [wordnet.synset_by_id(tag.synset)] if tag and tag.synset else []
    own = wordnet.named_synsets(name)
    others = [sense for sense in senses if sense in own and is_depictable(sense, sensitive)]
    return list(dict.fromkeys(listed + others))


def is_depictable(sense: Synset, sensitive: bool) -> bool:
    """Return whether a photo can show this sense."""
    if is_listed(sense, sensitive):
        return True
    if _TAXONOMIC_GROUP in map(wordnet.synset_id, wordnet.hypernyms(sense)):
        return False
    if sensitive:
        return sense.lexname() in {*_THINGS, *_PEOPLE, "noun.body"} or is_sensitive(sense)
    is_excluded = is_sensitive(sense) or _is_sensitive_tag(entry_level.find_sense(sense))
    return sense.lexname() in _THINGS and not is_excluded


def is_listed(sense: Synset, sensitive: bool) -> bool:
    """Return whether the default tree has a tag with this sense."""
    index = nearest_tag([sense])
    return index is not None and (sensitive or not _is_sensitive_tag(index))


def _is_sensitive_tag(index: int | None) -> bool:
    """Return whether the default tree marks the tag at `index` as sensitive."""
    return index is not None and default_tree(sensitive=True).tags[index].sensitive
