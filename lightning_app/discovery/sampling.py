"""The sample of a large collection that the categories are found in.

It is chosen by a hash of each key, so it does not depend on the order of the images, on the batches
or on the number of ranks.
"""

import hashlib
import re
import unicodedata
from collections.abc import Container, Iterable

import numpy as np

from lightning_app.collectives import broadcast_from_rank_zero, gather_to_rank_zero
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.sheets import trim

DEFAULT_SAMPLE_SIZE = 200_000
_ALWAYS = -1  # the priority of a labelled image; the others' are at least 0
_NO_LIMIT = np.iinfo(np.int64).max
_SLACK = 1.2  # A reservoir drops images when it holds this many times the sample's size.


class Reservoir:
    """Keeps those of one rank's images that may be in the sample, and drops the others.

    The sample is every labelled image, and the `size` others whose keys have the lowest hashes, or
    all if `size` is None. The labelled images are those of `keys`, which may be spelled unlike the
    images' own, and of `pictures`. `seen` is the number of readable images that were added.
    """

    def __init__(
        self, size: int | None, seed: int, keys: Iterable[str] = (), pictures: Container[str] = ()
    ) -> None:
        self._size, self._salt = size, f"{seed}/".encode()
        self._labelled_keys, self._labelled_pictures = set(map(_letters, keys)), pictures
        self._parts: list[tuple[EmbeddedImages, np.ndarray]] = []  # with their priorities
        self.seen, self._unlabelled, self._limit = 0, 0, _NO_LIMIT

    def add(self, images: EmbeddedImages) -> None:
        """Add a batch. Its skipped images are always kept."""
        self.seen += len(images.keys)
        self._keep(images, self.priorities(images))
        if self._size and self._unlabelled > _SLACK * self._size:
            self._lower_limit(self._highest_chosen([own for _, own in self._parts]))

    def gather(self) -> list[EmbeddedImages]:
        """Move the sample's parts from all ranks to rank 0, and return them. All must call it."""
        priorities = gather_to_rank_zero([own for _, own in self._parts])
        limit = broadcast_from_rank_zero(lambda: self._highest_chosen(priorities))
        self._lower_limit(min(limit, self._limit))
        parts, self._parts = self.parts(), []
        return gather_to_rank_zero(parts)

    def parts(self) -> list[EmbeddedImages]:
        """Return the images that this rank holds."""
        return [images for images, _ in self._parts]

    def priorities(self, images: EmbeddedImages) -> np.ndarray:
        """Return each image's priority [N]. Lower ones are chosen first."""
        encoded = (self._salt + key.encode(errors="surrogatepass") for key in images.keys)
        digests = b"".join(hashlib.blake2s(key, digest_size=8).digest() for key in encoded)
        priorities = np.frombuffer(digests, "<i8") & _NO_LIMIT
        if self._labelled_keys:
            priorities[[_letters(key) in self._labelled_keys for key in images.keys]] = _ALWAYS
        if self._labelled_pictures:
            priorities[[it in self._labelled_pictures for it in images.pictures]] = _ALWAYS
        return priorities

    def _highest_chosen(self, parts: list[np.ndarray]) -> int:
        """Return the highest priority that is chosen among those in `parts`."""
        priorities = np.concatenate([np.empty(0, np.int64), *parts])
        unlabelled = priorities[priorities != _ALWAYS]
        if self._size is None or len(unlabelled) <= self._size:
            return _NO_LIMIT
        return int(np.partition(unlabelled, self._size - 1)[self._size - 1])

    def _keep(self, images: EmbeddedImages, priorities: np.ndarray) -> None:
        if len(rows := np.flatnonzero(priorities <= self._limit)) < len(priorities):
            images, priorities = images.subset(rows), priorities[rows]
        if len(rows) or images.skipped:
            self._parts.append((images, priorities))
            self._unlabelled += int((priorities != _ALWAYS).sum())

    def _lower_limit(self, limit: int) -> None:
        parts, self._parts, self._unlabelled, self._limit = self._parts, [], 0, limit
        while parts:  # Frees each part before the next one is copied.
            self._keep(*parts.pop())


def _letters(key: str) -> str:
    """Return a key's letters and digits, which all its spellings that `match_keys` allows share."""
    return re.sub(r"\W", "", unicodedata.normalize("NFC", trim(key)).casefold())
