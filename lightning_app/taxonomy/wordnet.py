"""WordNet 3.0's nouns, shipped with the package and read through nltk."""

import re
import tarfile
import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import nltk.data
from nltk.corpus.reader.wordnet import Synset, WordNetCorpusReader

from lightning_app.files import cache_folder, read_text, staged

_ARCHIVE = Path(__file__).parent / "data" / "wordnet-3.0-nouns.tar.xz"


class _LemmaIndex(Mapping[str, dict[str, list[int]]]):
    """nltk's table of each lemma's synsets. A run needs few, so a line is parsed when asked for."""

    def __init__(self, text: str) -> None:
        lines = (line.split(" ", 1) for line in text.splitlines() if not line.startswith(" "))
        self._lines = dict(lines)

    def __getitem__(self, lemma: str) -> dict[str, list[int]]:
        if lemma not in self._lines:
            return {}
        _, count, *rest = self._lines[lemma].split()
        return {"n": list(map(int, rest[-int(count) :]))}

    def __contains__(self, lemma: object) -> bool:
        return lemma in self._lines

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)


class _NounReader(WordNetCorpusReader):
    def _load_lemma_pos_offset_map(self) -> None:
        self._lemma_pos_offset_map = _LemmaIndex(read_text(_unpacked() / "index.noun"))

    def map_wn(self, version: str = "wordnet") -> None:
        """nltk would download WordNet 3.0 to map this version onto it."""


@cache
def wordnet() -> WordNetCorpusReader:
    folder = _unpacked()
    nltk.data.path.append(str(folder))  # nltk reads nothing outside its path.
    with warnings.catch_warnings(action="ignore"):  # of the missing multilingual data
        return _NounReader(str(folder), None)


def normalise(name: str) -> str:
    """Names are equal if they differ only in case, `_`, `-` and spacing."""
    return " ".join(name.replace("_", " ").replace("-", " ").casefold().split())


def first_lemma(synset: Synset) -> str:
    return synset.lemma_names()[0].replace("_", " ")


def synset_id(synset: Synset) -> str:
    """The id that ImageNet uses too, such as n02084071 for the dog."""
    return f"n{synset.offset():08d}"


def synset_by_id(identifier: str) -> Synset:
    return wordnet().synset_from_pos_and_offset("n", int(identifier[1:]))


def names() -> list[str]:
    """The first lemma of every synset, in lower case: 67,186 names, sorted."""
    return sorted({lemma.replace("_", " ").lower() for lemma, _ in _first_lemmas()})


def named_synsets(name: str) -> list[Synset]:
    """The synsets whose first lemma is `name`, by offset."""
    return [synset_by_id(identifier) for identifier in _ids_by_name().get(normalise(name), [])]


def senses(name: str) -> list[Synset]:
    """Every synset that has `name` among its lemmas, the most frequent sense first."""
    spellings = (re.sub(r"\s+", "_", name.strip()), *map(normalise(name).replace, "  ", "_-"))
    lemmas = (wordnet().lemmas(spelling, "n") for spelling in dict.fromkeys(spellings))
    found = [lemma.synset() for own in lemmas for lemma in own]
    return list(dict.fromkeys(found + named_synsets(name)))


@cache
def _first_lemmas() -> list[tuple[str, str]]:
    """Each synset's first lemma and id. nltk takes 50 times as long to parse them all in full."""
    with (_unpacked() / "data.noun").open(encoding="utf-8") as lines:
        rows = (line.split(" ", 5) for line in lines if not line.startswith(" "))
        return [(row[4], f"n{row[0]}") for row in rows]


@cache
def _ids_by_name() -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {}
    for lemma, identifier in _first_lemmas():
        ids.setdefault(normalise(lemma), []).append(identifier)
    return ids


def _unpacked() -> Path:
    folder = cache_folder() / "wordnet-3.0"
    if not all((folder / name).exists() for name in _FILES):
        with tarfile.open(_ARCHIVE) as archive, staged(folder) as stage:
            archive.extractall(stage, filter="data")
    return folder


_FILES = ["cntlist.rev", "lexnames"] + [
    name
    for part in ("noun", "verb", "adj", "adv")
    for name in (f"data.{part}", f"index.{part}", f"{part}.exc")
]


@cache
def hypernyms(synset: Synset) -> tuple[Synset, ...]:
    """Every sense above this one, the nearest first, in an order that no hash seed changes."""
    found: list[Synset] = [synset]
    for known in found:
        found += sorted(set(known.hypernyms()).difference(found))
    return tuple(found[1:])


def gloss(synset: Synset) -> str:
    """Its definition, without a leading "(botany)", a source or the remains of an example."""
    return re.sub(r'^\([^)]*\) |; ?-.*|".*', "", synset.definition()).strip(" ;:")
