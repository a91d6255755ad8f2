"""The LightningModule that forwards `predict` to a job."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast

from lightning import LightningModule

from lightning_app.collectives import connect, run_on_every_rank
from lightning_app.data.batches import Share
from lightning_app.datamodules.images import data_of
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch, EmbeddedBatches
from lightning_app.errors import InputError
from lightning_app.jobs.job import Job


class JobModule(LightningModule):
    """Runs a job on each rank. A subclass sets `job_class`, and `settings` in its constructor."""

    job_class: ClassVar[type[Job[Any]]]
    settings: Any

    @cached_property
    def runtime(self) -> Runtime:
        return Runtime.create(self.trainer.strategy.root_device, self.settings.precision)

    @cached_property
    def job(self) -> Any:
        """The started job. It is made on first use, since checkpoints load after `setup`."""
        job = run_on_every_rank(self._create_job)
        job.start(data_of(self.trainer).source, Path(self.trainer.default_root_dir))
        return job

    def setup(self, stage: str) -> None:
        if (precision := self.trainer.precision) in {"16-true", "bf16-true", "64-true"}:
            raise InputError(f"trainer.precision cannot be {precision}: use 32 or bf16-mixed.")
        vars(self).pop("job", None)
        data_of(self.trainer).load_with(self._batches)
        connect()

    def on_predict_start(self) -> None:
        self.job  # noqa: B018 (Starting it reports mistakes before any image is embedded.)

    def predict_step(self, batch: Batch) -> None:
        self.job.step(batch)

    def on_predict_epoch_end(self) -> None:
        self.job.finish(self._read_again)

    def _create_job(self) -> Job[Any]:
        return self.job_class(self.settings, self.runtime)

    def _batches(self, share: Share) -> Iterable[Batch]:
        return self.job.batches(share)

    def _read_again(self) -> Iterator[Batch]:
        """Return this rank's batches a second time, now from the embedding cache."""
        is_quiet = not (self.trainer.is_global_zero and self.trainer.progress_bar_callback)
        batches = cast(EmbeddedBatches, data_of(self.trainer).predict_dataloader())
        total = len(batches.share.source) // self.trainer.world_size
        return batches.with_progress("Assigning", total=total, disable=is_quiet)
