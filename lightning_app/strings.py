"""Millions of keys or labels in one array, with no Python object for each."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np


class Strings(Sequence[str]):
    """NumPy's own string type refuses the surrogates of a file name that is not UTF-8."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._bytes = np.array([text.encode(errors="surrogatepass") for text in texts], "S")

    @classmethod
    def joined(cls, parts: Iterable["Strings"]) -> Self:
        return cls._of(np.concatenate([part._bytes for part in parts]))

    def order(self) -> np.ndarray:
        """The rows in the order that `sorted` would give."""
        return self._bytes.argsort(stable=True)

    def __getitem__(self, rows: Any) -> Any:
        """A string for a number, and `Strings` for a slice or an array of rows."""
        found = self._bytes[rows]
        return self._of(found) if isinstance(found, np.ndarray) else _text(found)

    def __iter__(self) -> Iterator[str]:
        return map(_text, self._bytes)

    def __len__(self) -> int:
        return len(self._bytes)

    @classmethod
    def _of(cls, encoded: np.ndarray) -> Self:
        strings = cls()
        strings._bytes = encoded
        return strings


def _text(encoded: bytes) -> str:
    return encoded.decode(errors="surrogatepass")
