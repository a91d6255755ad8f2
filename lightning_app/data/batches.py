"""Batches of samples, divided between distributed ranks and their data-loading workers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from lightning_app.data.images import Sample
from lightning_app.data.sources import Source

_LANES = 8


@dataclass
class Share(IterableDataset):
    """One rank's share of a source, as lists of samples.

    Args:
        source: The whole collection.
        batch_size: Samples in a batch.
        rank: This process's rank.
        ranks: The world size.
        workers: This rank's data-loading processes. With 0, it loads its own batches.
        seed: Shuffles the source, unless it is None.
    """

    source: Source
    batch_size: int
    rank: int = 0
    ranks: int = 1
    workers: int = 0
    seed: int | None = None

    def loader(self, collate: Callable[[Any], Any] = list, pin_memory: bool = False) -> DataLoader:
        """A data loader whose workers apply `collate` to each list of samples."""
        return DataLoader(
            self, None, num_workers=self.workers, collate_fn=collate, pin_memory=pin_memory
        )

    @property
    def _workers(self) -> int:
        return max(self.workers, 1)


class RankShare(Share):
    """A share for inference. Every sample comes once, so ranks may differ in their batch counts."""

    def __iter__(self) -> Iterator[list[Sample]]:
        worker = info.id if (info := get_worker_info()) else 0
        batch: list[Sample] = []
        if worker == 0 and not any(self._sizes):
            yield batch  # Lightning refuses a rank that has no batch.
        for sample in self.source.read(self.rank * self._workers + worker, self._parts, self.seed):
            batch.append(sample)
            if len(batch) == self.batch_size:
                yield batch
                batch = []
        if batch:
            yield batch

    def __len__(self) -> int:
        return max(sum(math.ceil(size / self.batch_size) for size in self._sizes), 1)

    @property
    def _sizes(self) -> list[int]:
        """Of each worker's part."""
        total, parts = len(self.source), self._parts
        own = range(self.rank * self._workers, (self.rank + 1) * self._workers)
        return [total * (part + 1) // parts - total * part // parts for part in own]

    @property
    def _parts(self) -> int:
        return self.ranks * self._workers


@dataclass
class EpochShare(Share):
    """A share for one training epoch, from step `start` on.

    The epoch is cut into lanes, and each step takes a slice of every lane, so a step mixes shards.
    Every sample comes once and every rank takes the same number of steps, however uneven the
    shards: a batch may be short, or empty. For 1, 2, 4 or 8 ranks, a step's samples over all the
    ranks depend only on the product of `ranks` and `batch_size`.
    """

    seed: int = 0
    start: int = 0

    def __iter__(self) -> Iterator[list[Sample]]:
        # A loader asks its workers in turn, from the first, whichever step it starts at.
        turn = info.id if (info := get_worker_info()) else 0
        worker = (self.start + turn) % self._workers
        lanes = range(self.rank, self._lanes, self.ranks)
        slices = zip(*(self._slices(lane * self._workers + worker) for lane in lanes), strict=True)
        done = len(range(worker, self.start, self._workers))
        for step in islice(slices, done, None):
            yield [sample for samples in step for sample in samples]

    def __len__(self) -> int:
        """The steps of the whole epoch."""
        return self._workers * self._steps

    def _slices(self, part: int) -> Iterator[list[Sample]]:
        total, parts, steps = len(self.source), self._lanes * self._workers, self._steps
        size = total * (part + 1) // parts - total * part // parts
        samples = self.source.read(part, parts, self.seed)
        for step in range(steps):
            yield list(islice(samples, size * (step + 1) // steps - size * step // steps))

    @property
    def _lanes(self) -> int:
        return math.lcm(self.ranks, math.gcd(_LANES, self.ranks * self.batch_size))

    @property
    def _steps(self) -> int:
        """For each worker."""
        return math.ceil(len(self.source) / (self.ranks * self.batch_size * self._workers))
