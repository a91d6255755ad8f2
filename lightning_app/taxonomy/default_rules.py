"""Grows the default tree from the outline of everyday words and from WordNet.

The outline gives the upper levels and the words. WordNet gives definitions and aliases, and nests
the words of each group. Any sense in between is left out, so no level is called
"placental" or "instrumentality".
"""

import re
from collections.abc import Iterator

from nltk.corpus.reader.wordnet import Synset

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.outline import Word, hypernyms, read_outline
from lightning_app.taxonomy.sensitive import is_sensitive, sensitive_names
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.wordnet import normalise

_VISIBLE = {"noun.animal", "noun.artifact", "noun.food", "noun.object", "noun.plant"}
_DEFINITION_LENGTH = 160


def build_default_tree() -> Tree:
    """Every tag, the sensitive ones marked. Parents come first, and siblings by name."""
    words = _merged(read_outline())
    words += _all_kinds(words)
    by_synset = {word.synset: word for word in words if word.synset}
    children: dict[Word | None, list[Word]] = {}
    for word in sorted(words, key=lambda word: normalise(word.name)):
        children.setdefault(_parent(word, by_synset), []).append(word)
    taken = {normalise(name) for word in words for name in (word.name, *word.aliases)}
    tags: list[Tag] = []

    def add(word: Word, parent: int) -> None:
        aliases = (*word.aliases, *_claim_synonyms(word, taken))
        synset = wordnet.synset_id(word.synset) if word.synset else None
        sensitive = bool(synset and is_sensitive(synset)) or (
            parent >= 0 and tags[parent].sensitive
        )
        tags.append(Tag(word.name, parent, _definition(word), aliases, synset, (), sensitive))
        index = len(tags) - 1
        for child in children.get(word, []):
            add(child, index)

    for word in children[None]:
        add(word, -1)
    return Tree(tags)


def _merged(words: list[Word]) -> list[Word]:
    """A later word for the same sense becomes an alias."""
    first: dict[object, Word] = {}
    for word in words:
        if (known := first.setdefault(word.synset or word, word)) is not word:
            known.aliases += [word.name, *word.aliases]
    return list(first.values())


def _parent(word: Word, by_synset: dict[Synset, Word]) -> Word | None:
    """The nearest tag above it in WordNet that is within its own heading, or else the heading."""
    if word.synset and not word.is_heading:
        for above in filter(None, map(by_synset.get, hypernyms(word.synset))):
            if word.heading in _headings(above):
                return above
    return word.heading


def _headings(word: Word) -> Iterator[Word]:
    while word.heading:
        yield (word := word.heading)


def _all_kinds(words: list[Word]) -> list[Word]:
    """The unlisted kinds of the words that ask for all of theirs, such as the breeds of dog."""
    listed = {word.synset for word in words}
    taken = {normalise(name) for word in words for name in (word.name, *word.aliases)}
    kinds = []
    for word in words:
        if not (word.takes_all_kinds and word.synset):
            continue
        for synset in sorted(word.synset.closure(Synset.hyponyms)):
            name = wordnet.first_lemma(synset)
            # "Pointer" and "griffon" would be found in photos with no dog.
            is_plain = wordnet.senses(name)[0] == synset and name.lower() not in sensitive_names()
            if is_plain and synset not in listed and normalise(name) not in taken:
                taken.add(normalise(name))
                kinds.append(Word(name, word, synset))
    return kinds


def _claim_synonyms(word: Word, taken: set[str]) -> list[str]:
    """Its synset's other names, unless they usually mean something else, as "machine" for a car."""
    synonyms = []
    for lemma in word.synset.lemma_names() if word.synset else []:
        name = lemma.replace("_", " ")
        senses = wordnet.senses(name)
        visible = (s for s in senses if s == word.synset or s.lexname() in _VISIBLE)
        is_clean = name.lower() not in sensitive_names() and not is_sensitive(senses[0])
        if normalise(name) not in taken and next(visible, None) == word.synset and is_clean:
            taken.add(normalise(name))
            synonyms.append(name)
    return synonyms


def _definition(word: Word) -> str:
    """A gloss without a leading "(botany)", cut to as many clauses as are quick to read."""
    if word.definition or not word.synset:
        return word.definition
    gloss = re.sub(r"^\([^)]*\) ", "", word.synset.definition())
    definition, *clauses = filter(None, (clause.strip(" :") for clause in gloss.split(";")))
    for clause in clauses:
        if len(definition) + len(clause) > _DEFINITION_LENGTH:
            break
        definition += f"; {clause}"
    return definition
