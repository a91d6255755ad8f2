"""The callback that keeps a fit's checkpoint up to date, and paired with its config."""

import logging
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from lightning_app.errors import InputError
from lightning_app.outputs.fit_folder import replace_earlier_fit
from lightning_app.outputs.results_folder import staged_results

logger = logging.getLogger(__name__)


class LastCheckpoint(Checkpoint):
    """Saves last.ckpt regularly. A new fit first renames an existing one to previous.ckpt.

    Args:
        every_n_steps: The steps between saves. It also saves at the end of each epoch and of the
            fit.
    """

    file_name = "last.ckpt"
    how_to_use = "Tag with it"

    def __init__(self, every_n_steps: int = 500) -> None:
        if every_n_steps < 1:
            raise InputError("every_n_steps must be at least 1.")
        self.every_n_steps = every_n_steps

    def holds_earlier_fit(self, trainer: Trainer) -> bool:
        """Return whether the output folder has a checkpoint that this fit does not resume."""
        path = self._path(trainer)
        return path.exists() and not (trainer.ckpt_path and path.samefile(trainer.ckpt_path))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._has_saved = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # Save only here, right after an optimizer step, so that every checkpoint resumes alike.
        stepped, self._step = trainer.global_step > self._step, trainer.global_step
        ends = trainer.is_last_batch or trainer.should_stop or self._step == trainer.max_steps
        if stepped and (ends or self._step % self.every_n_steps == 0):
            self._save(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            usage = f"{self.how_to_use}: --checkpoint {self._path(trainer)}"
            logger.info("%s %s", self._outcome(trainer.global_step), usage)

    def _outcome(self, step: int) -> str:
        if self._has_saved:
            return f"Trained to step {step:,}."
        return f"Nothing was trained, as the fit ends at step {step:,}: raise --trainer.max_epochs."

    def _save(self, trainer: Trainer) -> None:
        path = self._path(trainer)
        with staged_results(path.parent) as stage:
            trainer.save_checkpoint(stage / path.name)  # Only rank 0 writes.
            is_first = trainer.is_global_zero and not self._has_saved
            if is_first and self.holds_earlier_fit(trainer):
                replace_earlier_fit(path)
        self._has_saved = True

    def _path(self, trainer: Trainer) -> Path:
        return Path(trainer.default_root_dir) / self.file_name


class EpochCheckpoint(LastCheckpoint):
    """Saves last.ckpt after each epoch, for a module that has no optimizer and so takes no step."""

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)

    def _outcome(self, step: int) -> str:
        return "Learned the corrections." if self._has_saved else "This fit is complete."
