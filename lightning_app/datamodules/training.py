"""The DataModule for `fit` and `validate`."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lightning import Trainer

from lightning_app.data.batches import EpochShare
from lightning_app.data.sources import Source, open_source
from lightning_app.datamodules.images import ImageDataModule
from lightning_app.errors import InputError


@dataclass
class Epochs:
    """The training loader. It shuffles each epoch, and resumes from the trainer's counters.

    It has no state of its own to save in a checkpoint.
    """

    trainer: Trainer
    share: EpochShare
    load: Callable[[EpochShare], Iterable[Any]]

    def __iter__(self) -> Iterator[Any]:
        # A generator starts at the first batch, after Lightning has restored its counters.
        seed = int(os.environ.get("PL_GLOBAL_SEED", "0")) << 32 | self.trainer.current_epoch
        start = self.trainer.fit_loop.batch_idx + 1
        yield from self.load(replace(self.share, seed=seed, start=start))

    def __len__(self) -> int:
        return len(self.share)


class TrainingDataModule(ImageDataModule):
    """Serves a folder of images, or WebDataset shards, for training and evaluation.

    Args:
        images: The training images: folders of images or shards, their file names, or a glob or
            brace pattern. By default, the demo images.
        val_images: Held-out images, scored after each epoch. `validate` and `test` score these if
            they are given, and otherwise `images`.
        batch_size: Images in a batch, on each rank.
        num_workers: Decoding processes for each rank. By default, chosen from the number of cores.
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
            raise InputError(f"No images in {self.val_images}: give shards that contain images.")
        return source

    def train_dataloader(self) -> Epochs:
        assert self.trainer is not None
        rank, ranks = self.trainer.global_rank, self.trainer.world_size
        # All workers take the same number of steps, so too many would make batches small.
        workers = min(self._workers, len(self.source) // (8 * ranks * self.batch_size))
        share = EpochShare(self.source, self.batch_size, rank, ranks, workers)
        return Epochs(self.trainer, share, self._load)

    def val_dataloader(self) -> Iterable[Any]:
        assert self.trainer is not None
        if self.val_images is None and self.trainer.state.fn == "fit":
            return []
        return self._inference_loader(self.val_source)

    def test_dataloader(self) -> Iterable[Any]:
        return self._inference_loader(self.val_source)
