"""The sample of a large collection that the categories are found in.

It is chosen by a hash of each key, so it does not depend on the order of the images, on the batches
or on the number of ranks.
"""

import hashlib
import re
import unicodedata
from collections.abc import Container, Iterable, Sequence

import numpy as np

from lightning_app.collectives import broadcast_from_rank_zero, gather_to_rank_zero
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.sheets import trim

DEFAULT_SAMPLE_SIZE = 200_000
_ALWAYS = -1  # the priority of a labelled image; the others' are at least 0
_NO_LIMIT = np.iinfo(np.int64).max
_SLACK = 1.2  # A reservoir drops images when it holds this many times the sample's size.


class Sampler:
    """Chooses every labelled image, and the `size` other images whose keys have the lowest hashes.

    Args:
        size: The number of unlabelled images to choose, or None for all.
        seed: Changes the hashes.
        labelled: The keys in the user's labels, which may be spelled unlike the images' own.
    """

    def __init__(self, size: int | None, seed: int, labelled: Iterable[str] = ()) -> None:
        self.size = size
        self._salt = f"{seed}/".encode()
        self._labelled = set(map(_letters, labelled))

    def priorities(self, keys: Sequence[str]) -> np.ndarray:
        """Return each key's priority [N]. Lower ones are chosen first."""
        encoded = (self._salt + key.encode(errors="surrogatepass") for key in keys)
        digests = b"".join(hashlib.blake2s(key, digest_size=8).digest() for key in encoded)
        priorities = np.frombuffer(digests, "<i8") & _NO_LIMIT
        if self._labelled:
            priorities[np.fromiter((_letters(k) in self._labelled for k in keys), bool)] = _ALWAYS
        return priorities

    def limit(self, priorities: np.ndarray) -> int:
        """Return the highest priority that is chosen among these."""
        unlabelled = priorities[priorities != _ALWAYS]
        if self.size is None or len(unlabelled) <= self.size:
            return _NO_LIMIT
        return int(np.partition(unlabelled, self.size - 1)[self.size - 1])


class Reservoir:
    """Keeps those of one rank's images that may be in the sample, and drops the others.

    Args:
        sampler: Chooses by key.
        labelled: More labelled images, by picture. They are always kept.

    Attributes:
        seen: The number of readable images that were added.
    """

    def __init__(self, sampler: Sampler, labelled: Container[str] = ()) -> None:
        self.seen, self._labelled = 0, labelled
        self._sampler, self._limit = sampler, _NO_LIMIT
        self._parts: list[tuple[EmbeddedImages, np.ndarray]] = []  # with their priorities
        self._unlabelled = 0

    def add(self, images: EmbeddedImages) -> None:
        """Add a batch. Its skipped images are always kept."""
        self.seen += len(images.keys)
        priorities = self._sampler.priorities(images.keys)
        if self._labelled:
            priorities[np.fromiter((it in self._labelled for it in images.pictures), bool)] = (
                _ALWAYS
            )
        self._keep(images, priorities)
        if self._sampler.size and self._unlabelled > _SLACK * self._sampler.size:
            self._lower_limit(self._sampler.limit(self._priorities()))

    def gather(self) -> list[EmbeddedImages]:
        """Move the sample's parts from all ranks to rank 0, and return them. All must call it."""
        priorities = gather_to_rank_zero([self._priorities()])
        limit = broadcast_from_rank_zero(lambda: self._sampler.limit(np.concatenate(priorities)))
        self._lower_limit(min(limit, self._limit))
        parts, self._parts = [images for images, _ in self._parts], []
        return gather_to_rank_zero(parts)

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

    def _priorities(self) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(part[1] for part in self._parts)])


def _letters(key: str) -> str:
    """Return a key's letters and digits, which all its spellings that `match_keys` allows share."""
    return re.sub(r"\W", "", unicodedata.normalize("NFC", trim(key)).casefold())
