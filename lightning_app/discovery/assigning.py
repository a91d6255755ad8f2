"""Assigning a stream of images to the categories that were found in a sample of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from lightning_app.discovery.catalogue import Assigned, Catalogue
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.describe import Findings
from lightning_app.discovery.pile import Pile
from lightning_app.strings import Strings
from lightning_app.vectors.rows import UnitRows

_BLOCK_ROWS = 2048


@dataclass(frozen=True)
class Assigner:
    """Gives the sample's images their own results, and the others their nearest categories.

    Attributes:
        catalogue: The categories.
        sample: The findings that `catalogue` was made from, if it was made in this run. The
            catalogue alone cannot tell identical images with different labels apart.
    """

    catalogue: Catalogue
    sample: Findings | None = None

    @classmethod
    def of(cls, catalogue: Catalogue, sample: Findings) -> Self:
        """Build an assigner that is small enough to send to other ranks."""
        no_embeddings = UnitRows(torch.empty(len(sample.keys), 0))
        return cls(catalogue, replace(sample, embeddings=no_embeddings))

    def __call__(self, batches: Iterable[EmbeddedImages]) -> tuple[Strings, Assigned]:
        """Assign the images, and return their keys and results in the order given.

        Only one block of embeddings is in memory at a time.
        """
        keys, parts = Pile(Strings.concatenate, Strings()), Pile(_cat, Assigned.empty())
        sample_rows = {key: row for row, key in enumerate(self.sample.keys if self.sample else ())}
        for block in _blocks(batches):
            # Rounding depends on a matrix's shape, which must not depend on the number of ranks.
            padded = self.catalogue.assign(_padded(block.embeddings), _padded(block.features))
            part = Assigned(*(column[: len(block.keys)] for column in padded))
            if self.sample:
                _restore(part, [sample_rows.get(key, -1) for key in block.keys], self.sample)
            keys.add(block.keys)
            parts.add(part)
        return keys.joined(), parts.joined()


def _cat(parts: list[Assigned]) -> Assigned:
    return Assigned(*map(torch.cat, zip(*parts, strict=True)))


def _restore(part: Assigned, sample_rows: list[int], sample: Findings) -> None:
    """Give the images their results in `sample`, in place. A row of -1 is outside the sample."""
    rows = torch.tensor(sample_rows)
    known = rows >= 0
    for column in ("assignments", "scores", "outliers"):
        own = getattr(part, column)
        own[known] = torch.from_numpy(getattr(sample, column))[rows[known]].to(own)


def _blocks(batches: Iterable[EmbeddedImages]) -> Iterator[EmbeddedImages]:
    """Regroup the images into blocks of `_BLOCK_ROWS`, and a shorter last one."""
    waiting: list[EmbeddedImages] = []
    space = _BLOCK_ROWS
    for batch in batches:
        while batch.keys:
            waiting.append(batch.subset(slice(space)))
            batch, space = batch.subset(slice(space, None)), space - len(waiting[-1].keys)
            if not space:
                yield _joined(waiting)
                waiting, space = [], _BLOCK_ROWS
    if waiting:
        yield _joined(waiting)


def _joined(parts: list[EmbeddedImages]) -> EmbeddedImages:
    keys, truth, embeddings, features, *_ = zip(*parts, strict=True)
    texts = Strings.concatenate(keys), Strings.concatenate(truth)
    return EmbeddedImages(*texts, torch.cat(embeddings), torch.cat(features))


def _padded(rows: Tensor) -> Tensor:
    missing = _BLOCK_ROWS - len(rows)
    return torch.cat([rows, rows[:1].expand(missing, -1)]) if missing else rows
