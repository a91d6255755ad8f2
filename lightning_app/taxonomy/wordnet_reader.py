"""An nltk reader for WordNet's nouns alone, which starts quickly and downloads nothing."""

import io
import warnings
from collections import UserDict
from pathlib import Path
from typing import Any

import nltk.data
from nltk.corpus.reader.wordnet import WordNetCorpusReader

from lightning_app.files import read_text


class NounReader(WordNetCorpusReader):
    """Reads the WordNet 3.0 files in `folder`, and indexes only the nouns."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._nouns = folder, (folder / "data.noun").read_bytes()
        nltk.data.path.append(str(folder))  # nltk refuses to read outside its search path.
        with warnings.catch_warnings(action="ignore"):  # nltk warns of missing multilingual data.
            super().__init__(str(folder), None)

    def _load_lemma_pos_offset_map(self) -> None:
        self._lemma_pos_offset_map = _LemmaIndex(read_text(self._folder / "index.noun"))

    def _data_file(self, pos: str) -> io.TextIOWrapper:
        """Return a new view of the nouns. Threads and forks would share an open file's position."""
        return io.TextIOWrapper(io.BytesIO(self._nouns), encoding="utf-8")

    def map_wn(self, version: str = "wordnet") -> None:
        """Do nothing. The base class would download WordNet 3.0 to map this version onto it."""


class _LemmaIndex(UserDict[str, Any]):
    """nltk's table from lemmas to synsets. It parses a line only when its lemma is looked up."""

    def __init__(self, text: str) -> None:
        lines = (line.split(" ", 1) for line in text.splitlines() if not line.startswith(" "))
        self.data = dict(lines)

    def __getitem__(self, lemma: str) -> dict[str, list[int]]:
        if lemma not in self.data:
            return {}
        _, count, *rest = self.data[lemma].split()
        return {"n": list(map(int, rest[-int(count) :]))}
