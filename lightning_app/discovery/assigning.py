"""Assigning a stream of images to the categories that were found in a sample of them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.sparse import csr_array

from lightning_app.discovery.catalogue import Classifier
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.embedding.stage import Batch
from lightning_app.results.run import Run, Skipped, one_hot
from lightning_app.strings import Strings

_BLOCK_ROWS = 2048


def assign_all(classifier: Classifier, batches: Iterable[Batch]) -> list[Run]:
    """Assign images, with only one block of embeddings in memory at a time.

    Returns their results in a few parts, whose labels are all the classifier's categories.
    """
    parts: list[Run] = []
    skipped: Skipped = []
    for block in _blocks(batches, skipped):
        # Rounding depends on a matrix's shape, which must not depend on the number of ranks.
        rows = np.arange(len(block.keys))
        padded = block.subset(np.resize(rows, _BLOCK_ROWS))
        parts.append(classifier.assign(padded).subset(rows))
        # Join parts of equal size. Thousands of small arrays would each stop the allocator from
        # reusing the large temporary one that it was placed in, which wastes gigabytes.
        while len(parts) > 1 and len(parts[-2].keys) == len(parts[-1].keys):
            parts[-2:] = [Run.concatenate(parts[-2:])]
    if skipped:
        labels, no_scores = classifier.categories, csr_array((0, len(classifier.categories)))
        parts.append(Run("discover", Strings(), Strings(), labels, no_scores, skipped=skipped))
    return parts


def with_sample(parts: list[Run], sample: Run) -> Run:
    """Join the results of `assign_all`, and give the images of the sample their own results.

    Files may change between the two passes. An image that was read in the sample keeps its result,
    and any other that can no longer be read is listed as skipped.
    """
    whole = Run.concatenate(parts)
    lost = sample.subset(np.flatnonzero(~np.isin(sample.keys, whole.keys)))
    placeholders = one_hot(0 * lost.assignments, lost.scores.data, len(whole.labels))
    whole = Run.concatenate([whole, replace(lost, scores=placeholders, embeddings=None)])
    whole = whole.subset(whole.keys.argsort())
    assert whole.outliers is not None and sample.outliers is not None
    rows = np.searchsorted(np.asarray(whole.keys), np.asarray(sample.keys))
    assignments, scores = whole.assignments + len(sample.labels), whole.scores.data
    assignments[rows], scores[rows] = sample.assignments, sample.scores.data
    whole.outliers[rows] = sample.outliers
    whole = whole.with_categories([*sample.labels, *whole.labels], assignments, scores)
    reasons = dict(whole.skipped)
    unread = compress(reasons.items(), ~np.isin(Strings(reasons), whole.keys))
    return replace(whole, skipped=list(unread))


def _blocks(batches: Iterable[Batch], skipped: Skipped) -> Iterator[EmbeddedImages]:
    """Regroup the images into blocks of `_BLOCK_ROWS`, and add unreadable ones to `skipped`."""
    waiting: list[EmbeddedImages] = []
    space = _BLOCK_ROWS
    for batch in map(EmbeddedImages.from_batch, batches):
        skipped.extend(batch.skipped)
        while batch.keys:
            waiting.append(batch.subset(slice(space)))
            batch, space = batch.subset(slice(space, None)), space - len(waiting[-1].keys)
            if not space:
                yield EmbeddedImages.concatenate(waiting)
                waiting, space = [], _BLOCK_ROWS
    if waiting:
        yield EmbeddedImages.concatenate(waiting)
