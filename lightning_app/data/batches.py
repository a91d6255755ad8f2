"""Batches of samples, divided between distributed ranks and their data-loading workers."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from lightning_app.data.images import Sample
from lightning_app.data.sources import Source
from lightning_app.errors import InputError
from lightning_app.hardware import loading_workers

_MAX_LANES = 8

Collate = Callable[[Iterator[Sample]], Any]


@dataclass
class Share(IterableDataset):
    """An iterable dataset of one rank's part of a source.

    Each item is a batch, as an iterator of samples that must be exhausted before the next item.
    Files are read only as it advances, so they need not all be in memory.
    """

    source: Source
    batch_size: int
    rank: int = 0
    ranks: int = 1  # the world size
    workers: int = 0  # data-loading processes of this rank; with 0, it loads its own batches
    seed: int | None = None  # None keeps the source's order.

    def loader(self, collate: Collate = list, pin_memory: bool = False) -> DataLoader:
        """Return a data loader whose workers apply `collate` to each batch's samples."""
        return DataLoader(
            self,
            batch_size=None,
            num_workers=self.workers,
            collate_fn=collate,  # type: ignore[arg-type]  # It gets one item, not a list.
            pin_memory=pin_memory,
        )

    @property
    def _num_readers(self) -> int:
        return max(self.workers, 1)


def _part_size(count: int, part: int, parts: int) -> int:
    """Return the size of one part of `count` samples, divided as `Source.read` divides them."""
    return count * (part + 1) // parts - count * part // parts


class RankShare(Share):
    """One rank's batches for inference.

    Every sample is read once, without padding, so ranks may have different numbers of batches.
    """

    def __iter__(self) -> Iterator[Iterator[Sample]]:
        worker = info.id if (info := get_worker_info()) else 0
        if worker == 0 and not self._num_batches:
            yield iter([])  # Lightning raises an error if a rank has no batch.
        samples = iter(self.source.read(*self._part_of(worker), self.seed))
        for first in samples:
            yield chain([first], islice(samples, self.batch_size - 1))

    def __len__(self) -> int:
        return max(self._num_batches, 1)

    @property
    def _num_batches(self) -> int:
        sizes = (_part_size(len(self.source), *self._part_of(w)) for w in range(self._num_readers))
        return sum(math.ceil(size / self.batch_size) for size in sizes)

    def _part_of(self, worker: int) -> tuple[int, int]:
        """Return which part of the source a worker of this rank reads, and of how many."""
        return self.rank * self._num_readers + worker, self.ranks * self._num_readers


def inference_share(
    source: Source,
    device: torch.device,
    batch_size: int,
    workers: int | None = None,
    rank: int = 0,
    ranks: int = 1,
    ranks_per_node: int = 1,
) -> RankShare:
    """Return one rank's share. By default, it has a worker for each free core and each batch."""
    check_loading(batch_size, workers)
    if workers is None:
        batches = math.ceil(len(source) / (ranks * batch_size))
        workers = min(loading_workers(device, ranks_per_node), batches)
    return RankShare(source, batch_size, rank, ranks, workers)


def check_loading(batch_size: int | None, workers: int | None) -> None:
    """Raise `InputError` if no loader can have these settings. None stands for the default."""
    if (batch_size is not None and batch_size < 1) or (workers or 0) < 0:
        raise InputError("batch_size must be at least 1, and num_workers at least 0.")


@dataclass
class EpochShare(Share):
    """One rank's batches for a training epoch, starting at step `start`.

    The shuffled epoch is split into contiguous ranges, called lanes. Each step takes a slice of
    every lane, so it mixes samples from several shards. Every sample is read once, and all ranks
    take the same number of steps even if the shards differ in size: a batch may be short or empty.
    With 1, 2, 4 or 8 ranks, the global batch of a step depends only on `ranks * batch_size`.
    """

    seed: int = 0
    start: int = 0
    held_out: frozenset[str] = frozenset()  # These keys are left out, which shortens their batches.

    def __iter__(self) -> Iterator[Iterator[Sample]]:
        # A DataLoader always takes its first batch from worker 0, so resuming rotates the workers.
        worker_id = info.id if (info := get_worker_info()) else 0
        worker = (self.start + worker_id) % self._num_readers
        lanes = range(self.rank, self._num_lanes, self.ranks)
        parts = [lane * self._num_readers + worker for lane in lanes]
        batches = (chain(*slices) for slices in zip(*map(self._slices, parts), strict=True))
        steps_done = len(range(worker, self.start, self._num_readers))  # by this worker
        for batch in islice(batches, steps_done):
            deque(batch, maxlen=0)  # Read past its samples.
        for batch in batches:
            yield (sample for sample in batch if sample.key not in self.held_out)

    def __len__(self) -> int:
        """Return the number of steps in the whole epoch, including those before `start`."""
        return self._num_readers * self._steps_per_worker

    def _slices(self, part: int) -> Iterator[Iterator[Sample]]:
        """Read one part of the source, and return it as one slice for each step."""
        parts, steps = self._num_lanes * self._num_readers, self._steps_per_worker
        size = _part_size(len(self.source), part, parts)
        samples = self.source.read(part, parts, self.seed)
        return (islice(samples, _part_size(size, step, steps)) for step in range(steps))

    @property
    def _num_lanes(self) -> int:
        """Up to 8 lanes that divide the global batch, raised to a multiple of `ranks`."""
        return math.lcm(self.ranks, math.gcd(_MAX_LANES, self.ranks * self.batch_size))

    @property
    def _steps_per_worker(self) -> int:
        return math.ceil(len(self.source) / (self.ranks * self.batch_size * self._num_readers))
