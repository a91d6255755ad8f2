"""The callback that keeps a fit's last.ckpt up to date."""

from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from lightning_app.errors import InputError
from lightning_app.files import staged


class LastCheckpoint(Checkpoint):
    """Saves last.ckpt regularly. A new fit first renames an existing one to previous.ckpt.

    Args:
        every_n_steps: The steps between saves. It also saves at the end of each epoch and of the
            fit.
    """

    def __init__(self, every_n_steps: int = 500) -> None:
        if every_n_steps < 1:
            raise InputError("every_n_steps must be at least 1.")
        self.every_n_steps = every_n_steps

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step
        self._path = Path(trainer.default_root_dir) / "last.ckpt"
        self._keep_previous = trainer.ckpt_path is None

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # Save only here, right after an optimizer step, so that every checkpoint resumes alike.
        stepped, self._step = trainer.global_step > self._step, trainer.global_step
        ends = trainer.is_last_batch or trainer.should_stop or self._step == trainer.max_steps
        if stepped and (ends or self._step % self.every_n_steps == 0):
            with staged(self._path.parent) as stage:
                trainer.save_checkpoint(stage / self._path.name)
                if self._keep_previous and trainer.is_global_zero and self._path.exists():
                    self._path.replace(self._path.with_name("previous.ckpt"))
            self._keep_previous = False

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        path = Path(trainer.default_root_dir) / "last.ckpt"
        if trainer.is_global_zero and path.exists():
            print(f"Trained to step {trainer.global_step:,}. Tag with it: --checkpoint {path}")
