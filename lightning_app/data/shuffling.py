"""Shuffling, in bounded memory, samples that can only be read in their stored order."""

import random
from collections.abc import Iterable, Iterator, Sequence

from lightning_app.data.images import Sample

_WINDOW_BYTES = 32 << 20
_MAX_WINDOW_SAMPLES = 1024  # A column's stored size hides its repeated values.


def shuffle_nearby(count: int, size: int, rng: random.Random) -> list[int]:
    """Return `range(count)` shuffled within windows that fit in memory.

    `size` is the number of bytes in all `count` samples.
    """
    window = max(1, min(_WINDOW_BYTES * count // max(size, 1), _MAX_WINDOW_SAMPLES))
    windows = (range(start, min(start + window, count)) for start in range(0, count, window))
    return [row for rows in windows for row in rng.sample(rows, len(rows))]


def reorder(samples: Iterable[Sample], rows: Sequence[int]) -> Iterator[Sample]:
    """Yield samples in the order of `rows`, given them in the order of `sorted(rows)`."""
    waiting: dict[int, Sample] = {}
    turn = 0
    for row, sample in zip(sorted(rows), samples, strict=True):
        waiting[row] = sample
        while turn < len(rows) and rows[turn] in waiting:
            yield waiting.pop(rows[turn])
            turn += 1
