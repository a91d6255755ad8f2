"""Grows the default tree from the outline of everyday words and from WordNet.

The outline gives the upper levels and the words. WordNet gives definitions and aliases, and nests
the words of each group. Any sense in between is left out, so no level is called
"placental" or "instrumentality".
"""

from nltk.corpus.reader.wordnet import Synset

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.build.outline import Word, read_outline
from lightning_app.taxonomy.sensitive import is_sensitive
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.wordnet import gloss, hypernyms, normalise

_VISIBLE = {"noun.animal", "noun.artifact", "noun.food", "noun.object", "noun.plant"}
_DEFINITION_LENGTH = 160


def build_default_tree() -> Tree:
    """Every tag, the sensitive ones marked. Parents come first, and siblings by name."""
    words = _merged(read_outline())
    known = {key: word for word in words for key in (word.synset, word.name) if key}
    children: dict[Word | None, list[Word]] = {}
    for word in sorted(words, key=lambda word: normalise(word.name)):
        children.setdefault(_parent(word, known), []).append(word)
    taken = {normalise(name) for word in words for name in (word.name, *word.aliases)}
    tags: list[Tag] = []

    def add(word: Word, parent: int) -> None:
        aliases = (*word.aliases, *_claim_synonyms(word, taken))
        synset = wordnet.synset_id(word.synset) if word.synset else None
        inherited = parent >= 0 and tags[parent].sensitive
        sensitive = word.sensitive or inherited or bool(synset and is_sensitive(synset))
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


def _parent(word: Word, known: dict[Synset | str, Word]) -> Word | None:
    """The nearest tag above it that is within its own heading, or else the heading.

    Above a sense are its hypernyms. Above a phrase of our own are its last words: a plaid shirt
    is a shirt.
    """
    if word.pinned:
        return word.heading
    parts = word.name.split()
    endings = [" ".join(parts[start:]) for start in range(1, len(parts))]
    candidates = map(known.get, hypernyms(word.synset) if word.synset else endings)
    within = (above for above in candidates if above and word.heading in _headings(above))
    return next(within, word.heading)


def _headings(word: Word) -> list[Word]:
    return [word.heading, *_headings(word.heading)] if word.heading else []


def _claim_synonyms(word: Word, taken: set[str]) -> list[str]:
    """Its synset's other names, unless they usually mean something else, as "machine" for a car."""
    synonyms = []
    for lemma in word.synset.lemma_names() if word.synset else []:
        name = lemma.replace("_", " ")
        senses = wordnet.senses(name)
        visible = [sense for sense in senses if sense.lexname() in _VISIBLE]
        is_usual = word.synset in senses[:1] + visible[:1]
        if is_usual and normalise(name) not in taken and not any(map(is_sensitive, senses)):
            taken.add(normalise(name))
            synonyms.append(name)
    return synonyms


def _definition(word: Word) -> str:
    """Its own, or the gloss cut to as many clauses as are quick to read."""
    if word.definition or not word.synset:
        return word.definition
    definition, *clauses = filter(None, (c.strip(" :") for c in gloss(word.synset).split(";")))
    for clause in clauses:
        if len(definition) + len(clause) > _DEFINITION_LENGTH:
            break
        definition += f"; {clause}"
    return definition
