"""Streams YAGO's taxonomy for the classes above names that WordNet lacks.

Its files have a triple on each line: Turtle in YAGO 4.5, N-Triples in YAGO 4, and tab-separated
values or Turtle in YAGO 3. They are read once for each level, and only the classes that lead up
from the names are kept, so their size costs time and no memory.
"""

import gzip
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from lightning_app.errors import InputError
from lightning_app.taxonomy.build.candidates import Scores, kind_through, named
from lightning_app.taxonomy.senses import find_synset, wordnet_sense
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.taxonomy.words.spellings import singulars, split_name

_EDGE = re.compile(
    r"\s*(?:<id_\S+\s+)?(?P<child>[^\s#]\S*)\s+"
    r"(?:rdfs:subClassOf|<http://www\.w3\.org/2000/01/rdf-schema#subClassOf>)\s+"
    r"(?P<parent><[^>]+>|\S*[^\s.;])"
)
_WORDNET = re.compile(r"<wordnet_.+_1(\d{8})>")
_LEVELS = 6
# YAGO's top classes. WordNet has these words, but they would place nothing.
_VAGUE = {"thing", "product", "intangible", "taxon", "creative work", "entity", "object"}


def yago_senses(files: Sequence[Path], names: Collection[str]) -> dict[str, Scores]:
    """For each name that is a class, its senses as a kind of the nearest known classes above."""
    wanted: dict[str, list[str]] = {}
    for name in names:
        for form in (name, *singulars(name)):
            wanted.setdefault(normalise(form), []).append(name)
    parents = _parents(files, lambda term: not wanted.keys().isdisjoint(_forms(term)))
    # A trail is a name and the classes from its own upwards.
    trails = [(n, [c]) for c in parents for form in _forms(c) for n in wanted.get(form, [])]
    listed = {trail[0]: name for name, trail in trails}
    found: dict[str, Scores] = {}
    for _ in range(_LEVELS):
        if unread := {trail[-1] for _, trail in trails} - parents.keys():
            parents |= dict.fromkeys(unread, ()) | _parents(files, unread.__contains__)
        trails = [(n, [*t, p]) for n, t in trails for p in parents[t[-1]] if p not in t]
        for name, trail in trails:
            steps = [name, *(listed.get(term) or label(term) for term in trail[1:-1])]
            for sense, score in _known(trail[-1]).items():
                found.setdefault(name, {})[kind_through(steps, sense, "YAGO")] = score
        trails = [(name, trail) for name, trail in trails if name not in found]
    return found


def label(term: str) -> str:
    """A class's name, from yago:Dutch_oven_Q123, schema:BodyOfWater or a whole address."""
    name = re.sub(r"^<https?://.*?/(resource/)?|^<(wikicat(egory)?_)?|^\w*:|>$", "", term)
    name = re.sub(r"_[uU]([0-9A-Fa-f]{4})_", lambda code: chr(int(code[1], 16)), unquote(name))
    name = re.sub(r"_Q\d+$|\\", "", name)
    if "_" not in name:
        name = re.sub(r"(?<=[a-z])[A-Z]", lambda letter: f" {letter[0].lower()}", name)
    return name.replace("_", " ").strip()


def _forms(term: str) -> list[str]:
    """YAGO 3's classes are Wikipedia's categories, which are plurals."""
    name = re.sub(r" \([^()]*\)$", "", label(term))
    return [normalise(form) for form in (name, *(singulars(name) if "wikicat" in term else ()))]


def _known(term: str) -> Scores:
    if offset := _WORDNET.fullmatch(term):
        synset = find_synset(f"n{offset[1]}")
        return {wordnet_sense(synset): 0.0} if synset else {}
    if normalise(label(term)) in _VAGUE:
        return {}
    return named(split_name(label(term).lower())[0][:1])


def _parents(files: Sequence[Path], is_wanted: Callable[[str], bool]) -> dict[str, tuple[str, ...]]:
    parents: dict[str, tuple[str, ...]] = {}
    for path in files:
        for child, parent in _edges(path):
            if is_wanted(child):
                parents[child] = (*parents.get(child, ()), parent)
    return parents


def _edges(path: Path) -> Iterator[tuple[str, str]]:
    # Not `read_text`, which would hold the whole file.
    opener = gzip.open if path.suffix == ".gz" else open
    edge = None
    try:
        with opener(path, "rt", encoding="utf-8-sig") as lines:
            for edge in filter(None, map(_EDGE.match, lines)):
                yield edge["child"], edge["parent"]
    except (UnicodeDecodeError, EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(
            f"{path} is damaged or is not UTF-8 text: name yago-taxonomy.ttl, unpacked or as .gz."
        ) from None
    if edge is None:
        raise InputError(f"{path} has no rdfs:subClassOf lines: name YAGO's yago-taxonomy.ttl.")
