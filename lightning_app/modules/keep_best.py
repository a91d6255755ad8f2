"""The callback that keeps the best model of a fit, for the tagger and for GCD.

A checkpoint's `state_dict` is the best model, so whatever reads it gets that one. Only a resumed
fit goes back to `latest_state_dict`, which belongs with the optimizer's state.

Lightning's validation loop is not used. It runs after the checkpoint is saved, skips the starting
model, and does not run when a fit stops within an epoch.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

logger = logging.getLogger(__name__)

START = "the starting model"


class Score(Protocol):
    """A model's score on held-out images. Its `str` is shown to the user."""

    @property
    def mean(self) -> float:
        """The figure that models are ranked by. Higher is better."""

    def _asdict(self) -> dict[str, Any]:
        """Return its parts by name, as a `NamedTuple` does. The floats are logged."""


class Snapshot(NamedTuple):
    """A copy of the trained weights, on the CPU."""

    name: str
    step: int
    weights: dict[str, Tensor]


def kept_model(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the `name` and the `step` of the model in a checkpoint's `state_dict`."""
    step = checkpoint.get("global_step", 0)
    return checkpoint.get("best", {"name": f"step {step:,}", "step": step})


class KeepBest(Callback):
    """Keeps the best epoch that beats the baselines on held-out images, or else a baseline.

    A subclass scores the models. Its module calls `watch` in `setup`, `save` in
    `on_save_checkpoint`, and `resume` in `on_load_checkpoint`. Without `watch`, it does nothing.
    """

    def __init__(self, module: Any) -> None:
        self.module, self.image_count = module, 0  # of the held-out images
        self.best: Snapshot | None = None
        self._start: Snapshot | None = None
        self._baselines: dict[str, Score] = {}
        self._epochs: dict[str, Score] = {}

    def baselines(self) -> tuple[dict[str, Score], str | None]:
        """Score the models that need no training, on every rank, with the starting weights.

        Returns:
            Their scores by name, which are empty if there are no held-out images, and the name of
            the one to keep if no epoch is better. With None, the latest weights are kept.
        """
        return {START: self.score()} if self.image_count else {}, START

    def score(self) -> Score:
        """Score the current weights on the held-out images. Every rank calls it."""
        raise NotImplementedError

    def watch(self, model: nn.Module) -> None:
        """Validate `model`, the part of the module that is trained. It has its starting weights."""
        self._model = model
        self._start = self._snapshot(START, 0)

    def is_gain(self, score: Any, baseline: Any) -> bool:
        """Return whether trained weights beat a baseline by more than chance."""
        raise NotImplementedError

    def save(self, checkpoint: dict[str, Any]) -> None:
        """Put the best model in a checkpoint that holds the latest one."""
        if self.best is None:
            return
        checkpoint["best"] = {"name": self.best.name, "step": self.best.step}
        if self.best.step != checkpoint["global_step"]:
            checkpoint["latest_state_dict"] = checkpoint["state_dict"]
            checkpoint["state_dict"] = checkpoint["state_dict"] | self.best.weights

    def resume(self, checkpoint: dict[str, Any]) -> None:
        """Take the best model out of a checkpoint, and leave the latest one in it."""
        weights, best = checkpoint["state_dict"], kept_model(checkpoint)
        checkpoint["state_dict"] = checkpoint.pop("latest_state_dict", weights)
        if self._start and best["step"]:
            trained = {name: weights[name].cpu() for name in self._start.weights}
            self.best = Snapshot(best["name"], best["step"], trained)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step
        if self._start is None:
            return
        with self._evaluating(self._start):
            self._baselines, name = self.baselines()
        resumed, self.best = self.best, self._start._replace(name=name) if name else None
        if resumed and self._baselines:  # Score it again, since the images may have changed.
            self._compare(resumed)
        elif resumed and name:
            self.best = resumed

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        has_stepped, self._step = trainer.global_step > self._step, trainer.global_step
        ends = trainer.is_last_batch or trainer.should_stop or self._step == trainer.max_steps
        if self._baselines and has_stepped and ends:
            epoch = trainer.current_epoch + 1
            name = f"epoch {epoch}" if trainer.is_last_batch else f"step {self._step:,}"
            score = self._compare(self._snapshot(name, self._step))
            log = partial(pl_module.log_dict, on_step=False, on_epoch=True, batch_size=1)
            parts = score._asdict().items()
            log({f"held_out/{name}": it for name, it in parts if isinstance(it, float)})
            log({"held_out/score": score.mean}, prog_bar=True)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not (self.best and trainer.is_global_zero):
            return
        if self._epochs:
            best_epoch = max(self._epochs, key=lambda name: self._epochs[name].mean)
            shown = self.best.name if self.best.step else best_epoch
            scores = self._baselines | {shown: self._epochs[shown]}
            lines = "".join(f"\n  {name}: {score}" for name, score in scores.items())
            logger.info("On %s held-out images:%s", f"{self.image_count:,}", lines)
        reason = "" if self.best.step else " No epoch was shown to be clearly better."
        logger.info("Keeping %s.%s", self.best.name, reason)

    def _compare(self, candidate: Snapshot) -> Score:
        """Score trained weights, and keep them if they are the best so far."""
        assert self.best
        with self._evaluating(candidate):
            score = self.score()
        best_epoch = self._epochs.get(self.best.name)
        is_gain = all(self.is_gain(score, it) for it in self._baselines.values())
        if is_gain and (best_epoch is None or score.mean >= best_epoch.mean):
            self.best = candidate
        self._epochs[candidate.name] = score
        return score

    def _snapshot(self, name: str, step: int) -> Snapshot:
        weights = self._model.state_dict()
        return Snapshot(name, step, {key: it.to("cpu", copy=True) for key, it in weights.items()})

    @contextmanager
    def _evaluating(self, snapshot: Snapshot) -> Iterator[None]:
        """Give the model a snapshot's weights, in evaluation mode."""
        latest = self._snapshot("", self._step)
        modes = {part: part.training for part in self._model.modules()}
        self._model.eval().load_state_dict(snapshot.weights)
        with torch.no_grad():
            yield
        self._model.load_state_dict(latest.weights)
        for part, was_training in modes.items():
            part.training = was_training
