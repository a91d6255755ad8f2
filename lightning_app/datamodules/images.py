"""The DataModule for one collection of images."""

import logging
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import torch
from lightning import LightningDataModule, Trainer

from lightning_app.data import demo
from lightning_app.data.batches import Share, check_loading, inference_share
from lightning_app.data.sources import Source, open_collection
from lightning_app.embedding.runtime import Runtime

log = logging.getLogger(__name__)


class ImageDataModule(LightningDataModule):
    """Serves a folder of images, or WebDataset shards, for `predict` and `test`.

    Args:
        images: Folders of images or shards, their file names, or a glob or brace pattern.
            Or a public data set's subset, such as `CUB_200_2011:train`. By default, the demo.
        batch_size: Images in a batch. By default, chosen for the device.
        num_workers: Decoding processes for each rank. By default, chosen from the number of cores.
    """

    trainer: Trainer

    def __init__(
        self,
        images: str | list[str] | None = None,
        batch_size: int | None = None,
        num_workers: int | None = None,
    ) -> None:
        super().__init__()
        check_loading(batch_size, num_workers)
        self.images = images
        self._batch_size = batch_size
        self.num_workers = num_workers
        self._load: Callable[[Share], Iterable[Any]] = Share.loader

    def load_with(self, load: Callable[[Share], Iterable[Any]]) -> None:
        """Set the function, such as `embed`, that turns a rank's share of images into batches.

        By default, a batch is a list of samples.
        """
        self._load = load

    @property
    def batch_size(self) -> int:
        return self._batch_size or Runtime.create(self._device).batch_size

    @cached_property
    def source(self) -> Source:
        return open_collection(self.images)

    def setup(self, stage: str) -> None:
        if self.images is None and self.trainer and self.trainer.is_global_zero:
            log.warning(demo.NOTICE)

    def predict_dataloader(self) -> Iterable[Any]:
        return self._inference_loader(self.source)

    test_dataloader = predict_dataloader

    def _inference_loader(self, source: Source) -> Iterable[Any]:
        """Return this rank's loader. Across the ranks, every image is loaded exactly once."""
        ranks = self.trainer.global_rank, self.trainer.world_size, self.trainer.num_devices
        loading = self._device, self.batch_size, self.num_workers
        return self._load(inference_share(source, *loading, *ranks))

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device


def data_of(trainer: Trainer) -> ImageDataModule:
    """Return the trainer's DataModule, which Lightning's type annotations omit."""
    return trainer.datamodule  # type: ignore[attr-defined]
