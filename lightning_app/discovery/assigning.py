"""Assigning a stream of images to the categories that were found in a sample of them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lightning_app.discovery.catalogue import Classifier
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.pile import Pile
from lightning_app.results.run import Run, one_hot

_BLOCK_ROWS = 2048


def assign_all(classifier: Classifier, batches: Iterable[EmbeddedImages]) -> list[Run]:
    """Assign images, with only one block of embeddings in memory at a time.

    Returns:
        Their results in a few parts, whose labels are all the classifier's categories.
    """
    pile = Pile(Run.concatenate)
    for block in _blocks(batches):
        # Rounding depends on a matrix's shape, which must not depend on the number of ranks.
        padded = classifier.assign(_padded(block.embeddings), _padded(block.features))
        categories, scores, outliers, cosines = (it[: len(block.keys)].numpy() for it in padded)
        sparse = one_hot(categories, scores, len(classifier.categories))
        columns = classifier.categories, sparse, outliers, cosines
        pile.add(Run("discover", block.keys, block.pictures, *columns))
    return pile.pieces


def with_sample(parts: list[Run], sample: Run) -> Run:
    """Join the results of `assign_all`, and give the images of the sample their own results."""
    whole = Run.concatenate(parts)
    whole = whole.subset(whole.keys.argsort())
    assert whole.outliers is not None and sample.outliers is not None
    rows = np.searchsorted(np.asarray(whole.keys), np.asarray(sample.keys))
    assignments, scores = whole.assignments + len(sample.labels), whole.scores.data
    assignments[rows], scores[rows] = sample.assignments, sample.scores.data
    whole.outliers[rows] = sample.outliers
    whole = whole.with_categories([*sample.labels, *whole.labels], assignments, scores)
    return replace(whole, skipped=sample.skipped)


def _blocks(batches: Iterable[EmbeddedImages]) -> Iterator[EmbeddedImages]:
    """Regroup the images into blocks of `_BLOCK_ROWS`, and a shorter last one."""
    waiting: list[EmbeddedImages] = []
    space = _BLOCK_ROWS
    for batch in batches:
        while batch.keys:
            waiting.append(batch.subset(slice(space)))
            batch, space = batch.subset(slice(space, None)), space - len(waiting[-1].keys)
            if not space:
                yield EmbeddedImages.concatenate(waiting)
                waiting, space = [], _BLOCK_ROWS
    if waiting:
        yield EmbeddedImages.concatenate(waiting)


def _padded(rows: Tensor) -> Tensor:
    missing = _BLOCK_ROWS - len(rows)
    return torch.cat([rows, rows[:1].expand(missing, -1)]) if missing else rows
