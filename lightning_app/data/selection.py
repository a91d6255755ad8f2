"""Some of a source's images, as a source of their own."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from lightning_app.data.images import Sample
from lightning_app.data.shuffling import part_of
from lightning_app.data.sources import Source, deferred

_KEYS_AT_A_TIME = 256  # A source may fetch in its stored order, which would undo a shuffle.


@dataclass(frozen=True)
class SelectedImages:
    """A `Source` of the images at `keys`. Given `labels`, they replace the images' own."""

    source: Source
    keys: Sequence[str]
    labels: Mapping[str, str] | None = None

    @property
    def root(self) -> Path | None:
        return self.source.root

    def read(self, part: int = 0, parts: int = 1, seed: int | None = None) -> Iterator[Sample]:
        keys = part_of(self.keys, part, parts, seed)
        step = max(len(keys), 1) if seed is None else _KEYS_AT_A_TIME
        for start in range(0, len(keys), step):
            yield from self.fetch(keys[start : start + step])

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        for sample in self.source.fetch(keys):
            if self.labels is None:
                yield sample
            else:
                label = self.labels.get(sample.key)
                yield replace(sample, label=label, tags=None, label_is_index=False)

    def __len__(self) -> int:
        return len(self.keys)

    def deferred(self) -> Self:
        """Return the same selection of a source that reads a file only when it is needed."""
        return replace(self, source=deferred(self.source))
