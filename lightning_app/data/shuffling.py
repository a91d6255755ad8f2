"""Dividing a source's samples into parts, and shuffling them in bounded memory."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from lightning_app.data.images import Sample

_WINDOW_BYTES = 32 << 20
_MAX_WINDOW_SAMPLES = 1024  # A column's stored size hides its repeated values.

T = TypeVar("T")


def part_of_groups(
    sizes: Mapping[T, int], part: int, parts: int, seed: int | None
) -> Iterator[tuple[T, slice]]:
    """Select the part that `Source.read` yields, if the samples are in groups such as shards.

    Only the groups are shuffled. Each group in the part is yielded with its slice of samples.
    """
    total = sum(sizes.values())
    start, stop = total * part // parts, total * (part + 1) // parts
    for group in sizes if seed is None else random.Random(seed).sample(list(sizes), len(sizes)):
        if start < sizes[group] and stop > 0:
            yield group, slice(max(start, 0), stop)
        start, stop = start - sizes[group], stop - sizes[group]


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
