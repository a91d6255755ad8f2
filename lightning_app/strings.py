"""A compact sequence for millions of keys or labels, without a Python object for each."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np


class Strings(Sequence[str]):
    """An immutable sequence of strings, stored in one NumPy array of bytes.

    NumPy's own string type is not used: it rejects the surrogates in non-UTF-8 file names.
    """

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._bytes = np.array([text.encode(errors="surrogatepass") for text in texts], "S")

    @classmethod
    def concatenate(cls, parts: Iterable["Strings"]) -> Self:
        return cls.from_bytes(np.concatenate([part._bytes for part in parts]))

    def argsort(self) -> np.ndarray:
        """Return the indices that sort the strings, in the same order as `sorted`."""
        return self._bytes.argsort(stable=True)

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        """Return the UTF-8 bytes, which `from_bytes` reads."""
        return self._bytes

    def __getitem__(self, rows: Any) -> Any:
        """Return a string for an integer index, and `Strings` for a slice or an index array."""
        found = self._bytes[rows]
        return self.from_bytes(found) if isinstance(found, np.ndarray) else _decode(found)

    def __iter__(self) -> Iterator[str]:
        return map(_decode, self._bytes)

    def __len__(self) -> int:
        return len(self._bytes)

    @classmethod
    def from_bytes(cls, encoded: np.ndarray) -> Self:
        """Wrap an array of UTF-8 bytes."""
        strings = cls()
        strings._bytes = encoded
        return strings


def _decode(encoded: bytes) -> str:
    return encoded.decode(errors="surrogatepass")


def as_utf8(text: str) -> str:
    """Escape the bytes of a file's or folder's name that are not UTF-8, which libraries reject."""
    return text.encode(errors="backslashreplace").decode()
