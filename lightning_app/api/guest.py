"""Running in someone else's process, which is left as it was found."""

import logging
import random
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from transformers.utils import logging as models_log

from lightning_app.commands.engine import ProgressBar
from lightning_app.datamodules.images import ImageDataModule
from lightning_app.datamodules.sources import Source
from lightning_app.errors import InputError


@contextmanager
def one_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise InputError(
            f"{place}{error.strerror or error}: check the path, its rights and the free space."
        ) from error


@contextmanager
def as_guest() -> Iterator[None]:
    """Keeps the caller's random state, and spares them Lightning's tips and warnings."""
    if torch.distributed.is_initialized():  # The modules would wait for the caller's other ranks.
        raise InputError("This runs in one process: call it outside torch.distributed's group.")
    with one_error(), _own_logging(), _own_random_state():
        yield


@contextmanager
def _own_random_state() -> Iterator[None]:
    """Lightning reseeds if the caller ever did, and its `isolate_rng` gives up on an error."""
    python, numpy = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(gpus, device_type="cuda"):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextmanager
def _own_logging() -> Iterator[None]:
    """Lightning is quietened here, and transformers wherever a model loads."""
    tips = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    was_disabled, tips.disabled = tips.disabled, True
    verbosity, had_bars = models_log.get_verbosity(), models_log.is_progress_bar_enabled()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning[.]")
            yield
    finally:
        tips.disabled = was_disabled
        models_log.set_verbosity(verbosity)
        if had_bars:
            models_log.enable_progress_bar()


def predict(module: LightningModule, source: Source) -> None:
    data = ImageDataModule.of(source)
    data.num_workers = 0  # Workers would share open images' files, or run the caller's script.
    trainer = Trainer(
        devices=1,
        logger=False,
        enable_checkpointing=False,
        callbacks=[ProgressBar()],
        plugins=[LightningEnvironment()],  # even inside a cluster's job
    )
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        trainer.predict(module, datamodule=data, return_predictions=False)
    except SystemExit as error:
        # On Ctrl-C, Lightning ignores any further one and exits.
        if isinstance(error.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None
        raise
