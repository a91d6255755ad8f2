"""The `Source` class, which every collection of images extends, and selections from a source."""

import random
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from lightning_app.data.images import Sample

_KEYS_AT_A_TIME = 256  # A source may fetch in its stored order, which would undo a shuffle.


class Source(ABC):
    """A collection of images that can be read in parts or by key."""

    root: Path | None  # the folder that keys are relative to, or None if keys are not file paths
    keys: Sequence[str]  # A source that does not list them overrides `read` and `__len__`.

    @abstractmethod
    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        """Yield the samples that have these keys, not necessarily in the same order."""

    def read(self, part: int = 0, parts: int = 1, seed: int | None = None) -> Iterator[Sample]:
        """Yield one of `parts` contiguous parts of the samples, shuffled if `seed` is given.

        Of n samples, it yields those from `n * part // parts` up to `n * (part + 1) // parts`.
        """
        keys = self.keys if seed is None else random.Random(seed).sample(self.keys, len(self))
        keys = keys[len(self) * part // parts : len(self) * (part + 1) // parts]
        chunk_size = max(len(keys), 1) if seed is None else _KEYS_AT_A_TIME
        for start in range(0, len(keys), chunk_size):
            yield from self.fetch(keys[start : start + chunk_size])

    def __len__(self) -> int:
        """Return the number of samples, including unreadable ones."""
        return len(self.keys)

    def deferred(self) -> Self:
        """Return the same source, with a `stamp` in place of `data` in each sample that allows it.

        Pass such a sample to `read_deferred` if its bytes turn out to be needed.
        """
        return self


@dataclass
class SelectedImages(Source):
    """The images of `source` at `keys`. Given `labels`, they replace the images' own."""

    source: Source
    keys: Sequence[str]
    labels: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        self.root = self.source.root

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        for sample in self.source.fetch(keys):
            if self.labels is None:
                yield sample
            else:
                label = self.labels.get(sample.key)
                yield replace(sample, label=label, tags=None, label_is_index=False)

    def deferred(self) -> Self:
        return replace(self, source=self.source.deferred())
