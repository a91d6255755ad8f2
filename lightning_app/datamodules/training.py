"""The DataModule for `fit` and `validate`."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lightning import Trainer

from lightning_app.collectives import broadcast_from_rank_zero
from lightning_app.data.base import SelectedImages
from lightning_app.data.batches import EpochShare
from lightning_app.data.held_out import Survey, choose_held_out, survey
from lightning_app.data.labels import keep_matching, read_labels
from lightning_app.data.sources import Source, open_collection
from lightning_app.datamodules.images import ImageDataModule
from lightning_app.errors import InputError
from lightning_app.files import user_path
from lightning_app.hardware import loading_workers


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
        labels: A CSV of key,name for some of `images`. It replaces their own labels and tags.
        held_out: Without `val_images`, the share of the labelled images, up to 1,000, that `fit`
            validates on instead of training on them.
    """

    def __init__(
        self,
        images: str | list[str] | None = None,
        val_images: str | list[str] | None = None,
        batch_size: int = 64,
        num_workers: int | None = None,
        labels: str | None = None,
        held_out: float = 0.0,
    ) -> None:
        super().__init__(images, batch_size, num_workers)
        if not 0 <= held_out < 1:
            raise InputError(f"held_out must be at least 0 and below 1, got {held_out}.")
        self.val_images, self.labels, self.held_out = val_images, labels, held_out

    def setup(self, stage: str) -> None:
        if stage in {"fit", "predict"} or self.val_images is None:
            super().setup(stage)

    @cached_property
    def train_source(self) -> Source:
        """The images to train on, held-out ones included. With `labels`, only those it names."""
        if self.labels is None:
            return self.source
        labels = broadcast_from_rank_zero(self._read_labels)
        return SelectedImages(self.source, sorted(labels), labels)

    @cached_property
    def survey(self) -> Survey:
        """The training images' tags, and the keys of unlabelled images. Every rank must ask."""
        source = self.train_source  # Every rank takes part in reading its labels.
        found = broadcast_from_rank_zero(lambda: survey(source))
        if self.labels is None:
            return found
        others = broadcast_from_rank_zero(lambda: survey(self.source))
        keys = (key for key in [*others.tags, *others.unlabelled] if key not in found.tags)
        return found._replace(unlabelled=list(keys))

    @cached_property
    def held_out_keys(self) -> list[str]:
        """The keys of the training images that are held out."""
        if self.val_images is not None or not self.held_out:
            return []
        return choose_held_out(self.survey.tags, self.held_out)

    @cached_property
    def val_source(self) -> Source:
        if self.val_images is None:
            return self.train_source
        return open_collection(self.val_images)

    def train_dataloader(self) -> Epochs:
        rank, ranks = self.trainer.global_rank, self.trainer.world_size
        source, held_out = self.train_source, frozenset(self.held_out_keys)
        workers = self.num_workers
        if workers is None:
            workers = loading_workers(self._device, self.trainer.num_devices)
        # All workers take the same number of steps, so too many would make batches small.
        workers = min(workers, len(source) // (8 * ranks * self.batch_size))
        share = EpochShare(source, self.batch_size, rank, ranks, workers, held_out=held_out)
        return Epochs(self.trainer, share, self._load)

    def val_dataloader(self) -> Iterable[Any]:
        if self.val_images is None and self.trainer.state.fn == "fit":
            return []
        return self._inference_loader(self.val_source)

    def test_dataloader(self) -> Iterable[Any]:
        return self._inference_loader(self.val_source)

    def held_out_dataloader(self) -> Iterable[Any]:
        """Return this rank's batches of `val_images` or of the held-out images."""
        if self.val_images is not None:
            return self._inference_loader(self.val_source)
        return self.dataloader_of(self.held_out_keys)

    def dataloader_of(self, keys: Sequence[str]) -> Iterable[Any]:
        """Return this rank's batches of some of `images`."""
        return self._inference_loader(SelectedImages(self.train_source, keys)) if keys else []

    def _read_labels(self) -> dict[str, str]:
        assert self.labels is not None
        labels, samples = read_labels(user_path(self.labels)), self.source.deferred().read()
        return keep_matching(labels, {sample.key for sample in samples if sample.error is None})
