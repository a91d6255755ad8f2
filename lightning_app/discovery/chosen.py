"""Embedding a few of a source's images, chosen by key."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lightning_app.data.folder import ImageFolder
from lightning_app.data.images import Sample
from lightning_app.data.sources import Source
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.stage import embed
from lightning_app.errors import InputError


def embed_chosen(source: Source, keys: list[str], encoder: ImageEncoder) -> Tensor:
    """Return the embeddings [len(keys), D] of images that were readable earlier in the run."""
    # An `ImageFolder` does not read the unchanged files that are in the cache.
    chosen = replace(source, keys=keys) if isinstance(source, ImageFolder) else _Part(source, keys)
    found: dict[str, Tensor] = {}
    for batch in embed(chosen, {"only": encoder}).with_progress("Embedding typical images"):
        found.update(zip((it.key for it in batch.samples), batch.embeddings["only"], strict=True))
    if missing := [key for key in keys if key not in found]:
        raise InputError(f"{missing[0]} changed or disappeared during the run: run it again.")
    return torch.stack([found[key] for key in keys])


@dataclass(frozen=True)
class _Part:
    """A `Source` over some of another's images. It is never shuffled."""

    source: Source
    keys: Sequence[str]
    root = None

    def read(self, part: int = 0, parts: int = 1, seed: int | None = None) -> Iterator[Sample]:
        return self.fetch(self.keys[len(self) * part // parts : len(self) * (part + 1) // parts])

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        return self.source.fetch(keys)

    def __len__(self) -> int:
        return len(self.keys)
