"""The progress bars of Lightning's loops."""

import sys
from contextlib import suppress
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm

from lightning_app.embedding.stage import Batch, EmbeddedBatches


class ProgressBar(TQDMProgressBar):
    """Shows progress on standard error, so that standard output has only the results.

    `predict` and `test` count images, and `fit` counts steps.
    """

    def init_train_tqdm(self) -> Tqdm:
        return self._bar(self.train_description, bar_format=self.BAR_FORMAT)

    def init_validation_tqdm(self) -> Tqdm:
        return self._bar(self.validation_description, leave=False)

    init_sanity_tqdm = init_validation_tqdm

    def init_test_tqdm(self) -> Tqdm:
        return self._bar_for(self.test_description, self.trainer.test_dataloaders)

    def init_predict_tqdm(self) -> Tqdm:
        return self._bar_for(self.predict_description, self.trainer.predict_dataloaders)

    def on_predict_batch_start(self, *_: Any, **__: Any) -> None:
        """Do nothing. The parent class would reset the bar to count batches."""

    on_test_batch_start = on_predict_batch_start

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        bar = self.test_progress_bar if trainer.testing else self.predict_progress_bar
        # Only rank 0 shows a bar, and the other ranks advance at about its rate.
        step = batch.size * trainer.world_size if isinstance(batch, Batch) else 1
        bar.update(min(step, bar.total - bar.n) if bar.total else step)

    on_test_batch_end = on_predict_batch_end  # type: ignore[assignment]

    # Close the bars early: the modules' hooks of the same name run next, with their own bars.
    def on_test_epoch_end(self, *_: object) -> None:
        self.test_progress_bar.close()

    def on_predict_epoch_end(self, *_: object) -> None:
        self.predict_progress_bar.close()

    def on_exception(self, trainer: Trainer, *_: object) -> None:
        """Close the bars, so that the error message starts on a line of its own."""
        for name in ("val", "train", "test", "predict"):
            with suppress(TypeError):  # Lightning raises it for a bar that was never made.
                getattr(self, f"{name}_progress_bar").close()

    def _bar_for(self, description: str, loader: object) -> Tqdm:
        if isinstance(loader, EmbeddedBatches):
            return self._bar(description, total=len(loader.share.source), unit=" images")
        return self._bar(description, unit=" batches")

    def _bar(self, description: str, **options: Any) -> Tqdm:
        return _Bar(desc=description, disable=self.is_disabled, file=sys.stderr, **options)


class _Bar(Tqdm):
    """A progress bar without Lightning's "DataLoader 0" suffix."""

    def set_description(self, desc: str | None = None, refresh: bool | None = True) -> None:
        super().set_description(desc and desc.removesuffix(" DataLoader 0"), refresh)
