"""An nltk reader for WordNet's nouns alone, which starts quickly and downloads nothing."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import nltk.data
from nltk.corpus.reader.wordnet import WordNetCorpusReader

from lightning_app.files import read_text


class NounReader(WordNetCorpusReader):
    """Reads the WordNet 3.0 files in `folder`, and indexes only the nouns."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        nltk.data.path.append(str(folder))  # nltk refuses to read outside its search path.
        with warnings.catch_warnings(action="ignore"):  # nltk warns of missing multilingual data.
            super().__init__(str(folder), None)

    def _load_lemma_pos_offset_map(self) -> None:
        self._lemma_pos_offset_map = _LemmaIndex(read_text(self._folder / "index.noun"))

    def map_wn(self, version: str = "wordnet") -> None:
        """Do nothing. The base class would download WordNet 3.0 to map this version onto it."""


class _LemmaIndex(Mapping[str, dict[str, list[int]]]):
    """A lazy version of nltk's lemma-to-synsets table, since a run looks up few lemmas."""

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
