"""Build the default tree from the outline of everyday words and from WordNet.

The outline gives the upper levels and the words. WordNet gives definitions and aliases, and nests
the words within each group. Hypernyms that the outline does not list are skipped, so no level is
called "placental" or "instrumentality".
"""

from collections.abc import Iterator

from nltk.corpus.reader.wordnet import Synset

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.build.outline import OutlineWord, read_outline
from lightning_app.taxonomy.sensitive import is_sensitive
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.wordnet import gloss, hypernyms, normalise

_MAX_DEFINITION_LENGTH = 160


def build_default_tree() -> Tree:
    """Build the whole tree, with sensitive tags marked, depth first and siblings by name."""
    words = _merge_synonyms(read_outline())
    known = {key: word for word in words for key in (word.synset, word.name) if key}
    children: dict[OutlineWord | None, list[OutlineWord]] = {}
    for word in sorted(words, key=lambda word: normalise(word.name)):
        children.setdefault(_parent(word, known), []).append(word)
    taken = {normalise(name) for word in words for name in (word.name, *word.aliases)}
    tags: list[Tag] = []

    def add(word: OutlineWord, parent: int) -> None:
        aliases = (*word.aliases, *wordnet.claim(_synonyms(word), taken))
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


def _merge_synonyms(words: list[OutlineWord]) -> list[OutlineWord]:
    """Merge words that have the same synset. The later ones become aliases of the first."""
    first: dict[object, OutlineWord] = {}
    for word in words:
        if (known := first.setdefault(word.synset or word, word)) is not word:
            known.aliases += [word.name, *word.aliases]
    return list(first.values())


def _parent(word: OutlineWord, known: dict[Synset | str, OutlineWord]) -> OutlineWord | None:
    """Return the word's nearest more general word under the same heading, or else the heading.

    A word with a synset is matched by its hypernyms. A phrase without one is matched by its last
    words: a plaid shirt is a shirt.
    """
    if word.pinned:
        return word.heading
    parts = word.name.split()
    endings = [" ".join(parts[start:]) for start in range(1, len(parts))]
    candidates = map(known.get, hypernyms(word.synset) if word.synset else endings)
    within = (above for above in candidates if above and word.heading in _headings(above))
    return next(within, word.heading)


def _headings(word: OutlineWord) -> list[OutlineWord]:
    """Return the outline headings above a word, nearest first."""
    return [word.heading, *_headings(word.heading)] if word.heading else []


def _synonyms(word: OutlineWord) -> Iterator[str]:
    """Yield the word's WordNet synonyms that usually mean it, and have no sensitive sense."""
    for lemma in word.synset.lemma_names() if word.synset else []:
        name = lemma.replace("_", " ")
        senses = wordnet.senses(name)
        visible = [sense for sense in senses if sense.lexname() in wordnet.THINGS]
        is_usual = word.synset in senses[:1] + visible[:1]  # not "machine" for a car
        if is_usual and not any(map(is_sensitive, senses)):
            yield name


def _definition(word: OutlineWord) -> str:
    """Return the outline's definition, or else WordNet's, shortened at a clause boundary."""
    if word.definition or not word.synset:
        return word.definition
    definition, *clauses = filter(None, (c.strip(" :") for c in gloss(word.synset).split(";")))
    for clause in clauses:
        if len(definition) + len(clause) > _MAX_DEFINITION_LENGTH:
            break
        definition += f"; {clause}"
    return definition
