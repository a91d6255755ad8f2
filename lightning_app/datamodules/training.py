"""The DataModule for `fit` and `validate`."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from lightning import Trainer
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from lightning_app.datamodules.images import ImageDataModule
from lightning_app.datamodules.sources import Source, open_source
from lightning_app.errors import InputError
from lightning_app.images import Sample

_LANES = 8


@dataclass
class EpochShare(IterableDataset):
    """One rank's batches of a shuffled epoch, from step `start` on.

    The epoch is cut into lanes, and each step takes a slice of every lane, so a step mixes shards.
    Every sample comes once and every rank takes the same number of steps, however uneven the
    shards: a batch may be short, or empty. For 1, 2, 4 or 8 ranks, a step's samples over all the
    ranks depend only on the product of `ranks` and `batch_size`.
    """

    source: Source
    batch_size: int
    rank: int
    ranks: int
    workers: int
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
    def _workers(self) -> int:
        return max(self.workers, 1)

    @property
    def _steps(self) -> int:
        """For each worker."""
        return math.ceil(len(self.source) / (self.ranks * self.batch_size * self._workers))


@dataclass
class Epochs:
    """Takes its epoch and step from the trainer's own counters, so resuming needs no state."""

    trainer: Trainer
    share: EpochShare
    load: Callable[[EpochShare], DataLoader]

    def __iter__(self) -> Iterator[Any]:
        # As a generator, this runs at the first batch, when Lightning has restored its counters.
        seed = int(os.environ.get("PL_GLOBAL_SEED", "0"))
        self.share.seed = seed << 32 | self.trainer.current_epoch
        self.share.start = self.trainer.fit_loop.batch_idx + 1
        yield from self.load(self.share)

    def __len__(self) -> int:
        return len(self.share)


class TrainingDataModule(ImageDataModule):
    """Serves a folder of images, or WebDataset shards, for every loop.

    Args:
        images: The training images or shards: their folders, their names, or a glob or brace
            pattern. Without it, the demo.
        val_images: Held-out images, scored after each epoch. `validate` and `test` score these if
            they are given, and otherwise `images`.
        batch_size: Images in a batch, on each rank.
        num_workers: Decoding processes for each rank. Without it, chosen from the cores.
    """

    def __init__(
        self,
        images: str | list[str] | None = None,
        val_images: str | list[str] | None = None,
        batch_size: int = 64,
        num_workers: int | None = None,
    ) -> None:
        super().__init__(images, batch_size, num_workers)
        self.val_images = val_images

    def setup(self, stage: str) -> None:
        if stage in {"fit", "predict"} or self.val_images is None:
            super().setup(stage)

    @cached_property
    def val_source(self) -> Source:
        if self.val_images is None:
            return self.source
        source = open_source(self.val_images)
        if not len(source):
            raise InputError(f"No images in {self.val_images}: name shards that hold some.")
        return source

    def train_dataloader(self) -> Epochs:
        assert self.trainer is not None
        rank, ranks = self.trainer.global_rank, self.trainer.world_size
        # Each worker takes the same number of steps, so too many of them would thin the batches.
        workers = min(self._workers, len(self.source) // (8 * ranks * self.batch_size))
        return Epochs(
            self.trainer,
            EpochShare(self.source, self.batch_size, rank, ranks, workers),
            lambda share: self._loader(share, workers),
        )

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        assert self.trainer is not None
        if self.val_images is None and self.trainer.state.fn == "fit":
            return []
        return self._each_once(self.val_source)

    def test_dataloader(self) -> DataLoader:
        return self._each_once(self.val_source)
