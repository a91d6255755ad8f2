"""The DataModule for one collection of images."""

import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from lightning_app.datamodules import demo
from lightning_app.datamodules.sources import Source, open_source
from lightning_app.encoders.running import chunk_size
from lightning_app.errors import InputError
from lightning_app.images import Sample


@dataclass
class RankShare(IterableDataset):
    """One rank's share of a source, in batches. Every sample comes once: nothing is padded."""

    source: Source
    batch_size: int
    rank: int
    ranks: int
    workers: int

    def __iter__(self) -> Iterator[list[Sample]]:
        worker = info.id if (info := get_worker_info()) else 0
        batch: list[Sample] = []
        if worker == 0 and not any(self._sizes):
            yield batch  # Lightning refuses a rank that has no batch.
        for sample in self.source.read(self.rank * self._workers + worker, self._parts):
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

    @property
    def _workers(self) -> int:
        return max(self.workers, 1)


class ImageDataModule(LightningDataModule):
    """Serves a folder of images, or WebDataset shards, for `predict` and `test`.

    The LightningModule's `get_collate()` turns each list of samples into a batch, in the workers.

    Args:
        images: Images or shards: their folders, their names, or a glob or brace pattern.
            Without it, the demo.
        batch_size: Images in a batch. Without it, chosen for the device.
        num_workers: Decoding processes for each rank. Without it, chosen from the cores.
    """

    def __init__(
        self,
        images: str | list[str] | None = None,
        batch_size: int | None = None,
        num_workers: int | None = None,
    ) -> None:
        super().__init__()
        if (batch_size is not None and batch_size < 1) or (num_workers or 0) < 0:
            raise InputError("batch_size must be at least 1, and num_workers at least 0.")
        self.images = images
        self._batch_size = batch_size
        self.num_workers = num_workers

    @classmethod
    def of(cls, source: Source) -> Self:
        data = cls("the given images")
        data.source = source
        return data

    @property
    def is_demo(self) -> bool:
        return self.images is None

    @property
    def batch_size(self) -> int:
        return self._batch_size or max(chunk_size(self._device), 64)

    @cached_property
    def source(self) -> Source:
        source = open_source(self.images)
        if not len(source):
            raise InputError(f"No images in {self.images}: name shards that hold some.")
        return source

    def setup(self, stage: str) -> None:
        if self.is_demo and self.trainer and self.trainer.is_global_zero:
            print(demo.NOTICE, file=sys.stderr)

    def predict_dataloader(self) -> DataLoader:
        return self._each_once(self.source)

    def test_dataloader(self) -> DataLoader:
        return self._each_once(self.source)

    def _each_once(self, source: Source) -> DataLoader:
        assert self.trainer is not None
        rank, ranks = self.trainer.global_rank, self.trainer.world_size
        # Each worker ends on a short batch, so a small collection gets few of them.
        workers = self._workers
        if self.num_workers is None:
            workers = min(workers, math.ceil(len(source) / (ranks * self.batch_size)))
        return self._loader(RankShare(source, self.batch_size, rank, ranks, workers), workers)

    def _loader(self, batches: IterableDataset, workers: int) -> DataLoader:
        assert self.trainer is not None
        collate = self.trainer.lightning_module.get_collate()  # type: ignore[operator]
        pin = self._device.type == "cuda"
        return DataLoader(batches, None, num_workers=workers, collate_fn=collate, pin_memory=pin)

    @property
    def _device(self) -> torch.device:
        assert self.trainer is not None
        return self.trainer.strategy.root_device

    @property
    def _workers(self) -> int:
        """A CPU decodes in threads, in turn with the model. An accelerator needs processes."""
        assert self.trainer is not None
        if self.num_workers is not None:
            return self.num_workers
        cores = (os.cpu_count() or 1) // self.trainer.num_devices
        return 0 if self._device.type == "cpu" else min(max(cores - 2, 1), 16)
