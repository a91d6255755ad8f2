"""Find ancestors in YAGO's taxonomy for names that WordNet lacks.

YAGO's files have one triple per line: Turtle in YAGO 4.5, N-Triples in YAGO 4, and tab-separated
values or Turtle in YAGO 3. They are streamed once per level, and only the ancestors of the
requested names are kept, so large files take time but little memory.
"""

import gzip
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from lightning_app.errors import InputError
from lightning_app.taxonomy.build.candidates import Scores, chain_of_kinds, senses_from_names
from lightning_app.taxonomy.senses import wordnet_sense
from lightning_app.taxonomy.wordnet import find_synset, normalise
from lightning_app.taxonomy.words.spellings import singulars, split_name

_EDGE = re.compile(
    r"\s*(?:<id_\S+\s+)?(?P<child>[^\s#]\S*)\s+"
    r"(?:rdfs:subClassOf|<http://www\.w3\.org/2000/01/rdf-schema#subClassOf>)\s+"
    r"(?P<parent><[^>]+>|\S*[^\s.;])"
)
_WORDNET = re.compile(r"<wordnet_.+_1(\d{8})>")
_MAX_LEVELS = 6
# YAGO's top classes. WordNet has these words, but they are too vague to be parents.
_VAGUE = {"thing", "product", "intangible", "taxon", "creative work", "entity", "object"}


def yago_senses(files: Sequence[Path], names: Collection[str]) -> dict[str, Scores]:
    """Return scored senses for each name that is a YAGO class.

    Each sense makes the name a kind of its nearest superclass in WordNet or the default tree. Names
    with no such superclass are omitted.
    """
    wanted: dict[str, list[str]] = {}
    for name in names:
        for form in (name, *singulars(name)):
            wanted.setdefault(normalise(form), []).append(name)
    parents = _parents(files, lambda term: not wanted.keys().isdisjoint(_forms(term)))
    # Breadth-first search. Each item is a name and a chain of classes, from its own class upwards.
    chains = [(n, [c]) for c in parents for form in _forms(c) for n in wanted.get(form, [])]
    listed = {chain[0]: name for name, chain in chains}
    found: dict[str, Scores] = {}
    for _ in range(_MAX_LEVELS):
        if unread := {chain[-1] for _, chain in chains} - parents.keys():
            parents |= dict.fromkeys(unread, ()) | _parents(files, unread.__contains__)
        chains = [(name, [*c, up]) for name, c in chains for up in parents[c[-1]] if up not in c]
        for name, chain in chains:
            steps = [name, *(listed.get(term) or label(term) for term in chain[1:-1])]
            for sense, score in _known_senses(chain[-1]).items():
                found.setdefault(name, {})[chain_of_kinds(steps, sense, "YAGO")] = score
        chains = [(name, chain) for name, chain in chains if name not in found]
    return found


def label(term: str) -> str:
    """Return the readable name of a term: yago:Dutch_oven_Q123, schema:BodyOfWater or an IRI."""
    name = re.sub(r"^<https?://.*?/(resource/)?|^<(wikicat(egory)?_)?|^\w*:|>$", "", term)
    name = re.sub(r"_[uU]([0-9A-Fa-f]{4})_", lambda code: chr(int(code[1], 16)), unquote(name))
    name = re.sub(r"_Q\d+$|\\", "", name)
    if "_" not in name:
        name = re.sub(r"(?<=[a-z])[A-Z]", lambda letter: f" {letter[0].lower()}", name)
    return name.replace("_", " ").strip()


def _forms(term: str) -> list[str]:
    """Return the normalised names of a class, with singulars for YAGO 3's plural categories."""
    name = re.sub(r" \([^()]*\)$", "", label(term))
    return [normalise(form) for form in (name, *(singulars(name) if "wikicat" in term else ()))]


def _known_senses(term: str) -> Scores:
    """Return the class's senses in WordNet or the default tree, unless it is too vague."""
    if offset := _WORDNET.fullmatch(term):
        synset = find_synset(f"n{offset[1]}")
        return {wordnet_sense(synset): 0.0} if synset else {}
    if normalise(label(term)) in _VAGUE:
        return {}
    return senses_from_names(split_name(label(term).lower())[0][:1])


def _parents(files: Sequence[Path], is_wanted: Callable[[str], bool]) -> dict[str, tuple[str, ...]]:
    """Scan the files once, and map each class that `is_wanted` accepts to its superclasses."""
    parents: dict[str, tuple[str, ...]] = {}
    for path in files:
        for child, parent in _edges(path):
            if is_wanted(child):
                parents[child] = (*parents.get(child, ()), parent)
    return parents


def _edges(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the (subclass, superclass) pairs of a file, which may be gzipped."""
    # `read_text` would load the whole file into memory.
    opener = gzip.open if path.suffix == ".gz" else open
    edge = None
    try:
        with opener(path, "rt", encoding="utf-8-sig") as lines:
            for edge in filter(None, map(_EDGE.match, lines)):
                yield edge["child"], edge["parent"]
    except (UnicodeDecodeError, EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(
            f"{path} is damaged or is not UTF-8 text: pass yago-taxonomy.ttl, unpacked or as .gz."
        ) from None
    if edge is None:
        raise InputError(f"{path} has no rdfs:subClassOf lines: pass YAGO's yago-taxonomy.ttl.")
