"""WordNet 3.0's nouns, shipped with the package and read through nltk.

nltk takes a second to import, so the modules that `tag` needs import it only on first use.
"""

from __future__ import annotations

import re
import tarfile
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_app.files import cache_folder, staged

if TYPE_CHECKING:
    from nltk.corpus.reader.wordnet import Synset, WordNetCorpusReader

_ARCHIVE = Path(__file__).parent / "data" / "wordnet-3.0-nouns.tar.xz"
_FILES = ["cntlist.rev", "lexnames"] + [
    name
    for part in ("noun", "verb", "adj", "adv")
    for name in (f"data.{part}", f"index.{part}", f"{part}.exc")
]
# The lexicographer files of physical things
THINGS = {"noun.animal", "noun.artifact", "noun.food", "noun.object", "noun.plant"}


@cache
def wordnet() -> WordNetCorpusReader:
    """Return the shared nltk reader for the shipped WordNet."""
    from lightning_app.taxonomy.wordnet_reader import NounReader

    return NounReader(_unpacked())


def normalise(name: str) -> str:
    """Return the form in which names are compared: it ignores case, `_`, `-` and spacing."""
    composed = unicodedata.normalize("NFC", name)  # macOS may store a folder's `é` as `e` and `´`.
    return " ".join(composed.replace("_", " ").replace("-", " ").casefold().split())


def claim(names: Iterable[str], taken: set[str]) -> list[str]:
    """Return the names whose normalised forms are not yet in `taken`, and add these to it."""
    claimed = []
    for name in names:
        if (key := normalise(name)) not in taken:
            taken.add(key)
            claimed.append(name)
    return claimed


def first_lemma(synset: Synset) -> str:
    """Return the synset's main name, with spaces instead of underscores."""
    return synset.lemma_names()[0].replace("_", " ")


def synset_id(synset: Synset) -> str:
    """Return the synset's ImageNet-style id, such as n02084071 for "dog"."""
    return f"n{synset.offset():08d}"


def synset_by_id(identifier: str) -> Synset:
    """Return the synset with an id such as n02084071. The id is not validated."""
    return wordnet().synset_from_pos_and_offset("n", int(identifier[1:]))


def find_synset(text: str) -> Synset | None:
    """Look up a synset by id (n02084071) or by nltk name (dog.n.01). Return None if not found."""
    from nltk.corpus.reader.wordnet import WordNetError

    if re.fullmatch(r"n\d{8}", text):  # nltk would read whatever is at that offset.
        return synset_by_id(text) if text in _first_lemmas() else None
    try:  # nltk would read dog.n.00 as the last sense.
        return None if re.search(r"\.0+$", text) else wordnet().synset(text)
    except (WordNetError, ValueError, KeyError):
        return None


def names() -> list[str]:
    """Return the distinct first lemmas of all synsets, lower-cased and sorted (67,186 names)."""
    return sorted({lemma.replace("_", " ").lower() for lemma in _first_lemmas().values()})


def named_synsets(name: str) -> list[Synset]:
    """Return the synsets whose first lemma is `name`, in order of id."""
    return [synset_by_id(identifier) for identifier in _ids_by_name().get(normalise(name), [])]


def senses(name: str) -> list[Synset]:
    """Return every synset that has `name` among its lemmas, most frequent sense first."""
    words = normalise(name).split()
    spellings = ("_".join(name.split()), "_".join(words), "-".join(words))
    lemmas = (wordnet().lemmas(spelling, "n") for spelling in dict.fromkeys(spellings))
    found = [lemma.synset() for own in lemmas for lemma in own]
    return list(dict.fromkeys(found + named_synsets(name)))


@cache
def _first_lemmas() -> dict[str, str]:
    """Return every synset's first lemma, by id. A full parse by nltk is 50 times slower."""
    with (_unpacked() / "data.noun").open(encoding="utf-8") as lines:
        rows = (line.split(" ", 5) for line in lines if not line.startswith(" "))
        return {f"n{row[0]}": row[4] for row in rows}


@cache
def _ids_by_name() -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {}
    for identifier, lemma in _first_lemmas().items():
        ids.setdefault(normalise(lemma), []).append(identifier)
    return ids


def _unpacked() -> Path:
    """Return WordNet's folder in the cache, extracting the shipped archive on first use."""
    folder = cache_folder() / "wordnet-3.0"
    if not all((folder / name).exists() for name in _FILES):
        with tarfile.open(_ARCHIVE) as archive, staged(folder) as stage:
            archive.extractall(stage, filter="data")
    return folder


@cache
def hypernyms(synset: Synset) -> tuple[Synset, ...]:
    """Return all direct and indirect hypernyms, nearest first, in a deterministic order."""
    found: list[Synset] = [synset]
    for known in found:  # a breadth-first search: the list grows during the loop
        found += sorted(set(known.hypernyms()).difference(found))
    return tuple(found[1:])


def gloss(synset: Synset) -> str:
    """Return the definition, without a prefix like "(botany)", attribution or example text."""
    return re.sub(r'^\([^)]*\) |; ?-.*|".*', "", synset.definition()).strip(" ;:")
