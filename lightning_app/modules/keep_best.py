"""The callback that compares a tagger's candidates on held-out images, and remembers the best.

The candidates are the starting model, class means on top of it, and each epoch. They are scored
before the checkpoint is saved, and not in Lightning's validation loop, which runs after it, skips
the starting model, and does not run when a fit stops within an epoch.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor
from tqdm import tqdm

from lightning_app.collectives import broadcast_from_rank_zero, gather_to_rank_zero, sum_over_ranks
from lightning_app.data.tags import below_most_specific, most_specific
from lightning_app.datamodules.images import data_of
from lightning_app.datamodules.training import TrainingDataModule
from lightning_app.embedding.stage import Batch
from lightning_app.files import fingerprint
from lightning_app.metrics.average_precision import MeanAveragePrecision, average_precision
from lightning_app.tagging.best import CLASS_MEANS, UNTRAINED, Best
from lightning_app.tagging.few_shot import MAX_EXAMPLES, Prototypes
from lightning_app.tagging.pipeline import ImageTagger

_MAX_UNLABELLED = 300
# On a few held-out images an epoch often wins by chance. It must gain this many images' worth.
_MARGIN_IMAGES = 2


class KeepBest(Callback):
    """Finds the best model of a `HyperbolicTaggerModule`'s fit, which saves it as `best`."""

    def __init__(self) -> None:
        self.best: Best | None = None

    def resume(self, checkpoint: dict[str, Any]) -> None:
        """Take the best model out of a checkpoint, and leave the latest one in it."""
        self.best = Best.take_from(checkpoint)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._module, self._step = pl_module, trainer.global_step
        data = data_of(trainer)
        if not isinstance(data, TrainingDataModule) or not (data.val_images or data.held_out):
            self.best = None
            return
        self._data = data
        held_out = fingerprint(data.val_images, data.held_out_keys)
        if self.best is None or self.best.held_out != held_out:
            with self._evaluating():
                best = self._rescored(self.best) if self.best else self._starting_model()
            self.best = replace(best, held_out=held_out) if best else None

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        stepped, self._step = trainer.global_step > self._step, trainer.global_step
        ends = trainer.is_last_batch or trainer.should_stop or self._step == trainer.max_steps
        if self.best and self.best.scores and stepped and ends:
            with self._evaluating():
                score, _images = self._score()
            self._module.log("held_out/mAP", score, prog_bar=True, batch_size=1)
            name = f"epoch {trainer.current_epoch + 1}"
            self.best = self._better(self.best, name if trainer.is_last_batch else None, score)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.best and trainer.is_global_zero:
            print(self.best.summary())

    def _starting_model(self) -> Best | None:
        """Return the model as it is, with class means if they help. None means no comparison."""
        score, images = self._score()
        scores = {} if math.isnan(score) else {UNTRAINED: score}
        best = Best(UNTRAINED, self._step, self._weights(), None, scores, images)
        if self._step == 0 and self._module.class_means and self._module.architecture.in_text_space:
            best = self._with_class_means(best)
        return best if best.scores or best.note or best.prototypes else None

    def _rescored(self, best: Best) -> Best:
        """Make an earlier best model the starting model of a fit with other held-out images."""
        latest = self._weights()
        self._module.load_state_dict(best.weights)
        score, images = self._score(best.prototypes)
        self._module.load_state_dict(latest)
        scores = {} if math.isnan(score) else {UNTRAINED: score}
        return replace(best, name=UNTRAINED, scores=scores, images=images, note="")

    def _with_class_means(self, start: Best) -> Best:
        """Fit class means to all the labelled images, and adopt them unless they do harm."""
        data, survey = self._data, self._data.survey
        if not (survey.is_complete and 0 < len(survey.tags) <= MAX_EXAMPLES):
            return start
        tagger, rows = self._tagger(), list[tuple[str, Tensor, Tensor, Tensor]]()
        keys = [*survey.tags, *survey.unlabelled[:_MAX_UNLABELLED]]
        for batch in self._progress(data.dataloader_of(keys), "Embedding the examples"):
            true, _ = self._module.training_tags.read(tagger.tree, batch, torch.device("cpu"))
            whole = self._module.encoders.views(batch, None)[:, 0].to("cpu", copy=True)
            parts = (it.key for it in batch.samples), whole, true, tagger.score(batch).cpu()
            rows += [(key, *map(torch.clone, row)) for key, *row in zip(*parts, strict=True)]  # type: ignore[misc]
        rows, held_out = sorted(gather_to_rank_zero(rows)), set(data.held_out_keys)
        prototypes, score, gain, note = broadcast_from_rank_zero(
            lambda: self._cross_validate(rows, set(survey.tags), held_out)
        )
        if prototypes is None:
            return start
        if data.val_images is not None:
            score, _ = self._score(prototypes)
            gain, note = score - start.scores.get(UNTRAINED, math.nan), ""
        scores = start.scores | {CLASS_MEANS: score} if start.scores else {}
        start = replace(start, scores=scores, note=note)
        return start if gain < 0 else replace(start, name=CLASS_MEANS, prototypes=prototypes)

    def _cross_validate(
        self, rows: list[tuple[str, Tensor, Tensor, Tensor]], labelled: set[str], held_out: set[str]
    ) -> tuple[Prototypes | None, float, float, str]:
        """Return the classifier, its mAP on the held-out images, its gain on all, and a note.

        Each row is an image's key, embedding, true tags and untrained scores.
        """
        examples, tree = [row for row in rows if row[0] in labelled], self._module.trained.tree
        if not any(true.any() for _, _, true, _ in examples):
            return None, math.nan, math.nan, ""
        keys, *columns = zip(*examples, strict=True)
        embeddings, true, untrained = map(torch.stack, columns)
        others = [embedding for key, embedding, *_ in rows if key not in labelled]
        sample = torch.stack(others) if others else embeddings[:0]
        specific = most_specific(tree, true)
        prototypes, validated = Prototypes.fit(embeddings, specific, untrained, sample)
        is_valid = ~validated.isnan().any(1)
        scores = tree.subtree_max(untrained.index_copy(1, prototypes.tags, validated.nan_to_num()))

        def mean_ap(scores: Tensor, chosen: Tensor) -> float:
            known = self._without_unknown(scores[chosen], true[chosen])
            return average_precision(known, true[chosen]).nanmean().item()

        before, after = mean_ap(untrained, is_valid), mean_ap(scores, is_valid)
        note = (
            f"mAP by cross-validation on {int(is_valid.sum()):,} images: {100 * before:.1f} for "
            f"{UNTRAINED}, {100 * after:.1f} for {CLASS_MEANS}."
        )
        if math.isnan(after) or specific[is_valid].all():
            note = "There are too few examples, or tags, to measure a gain."
        is_held_out = torch.tensor([key in held_out for key in keys])
        return prototypes, mean_ap(scores, is_held_out), after - before, note

    def _better(self, best: Best, epoch: str | None, score: float) -> Best:
        """Return the current weights if their score beats `best`, and otherwise `best`."""
        name = epoch or f"step {self._step:,}"
        scores = {key: it for key, it in best.scores.items() if key in (UNTRAINED, CLASS_MEANS)}
        needed = max(best.scores[best.name], best.scores[UNTRAINED])
        if best.step == 0 and self._module.architecture.in_text_space:
            needed += 0 if self._data.val_images else _MARGIN_IMAGES / best.images
        if score >= needed:
            scores, weights = scores | {name: score}, self._weights()
            return Best(name, self._step, weights, None, scores, best.images, "", best.held_out)
        if all(score >= it for key, it in best.scores.items() if key not in scores):
            return replace(best, scores=scores | {name: score})
        return best

    def _score(self, prototypes: Prototypes | None = None) -> tuple[float, int]:
        """Return the held-out mAP, which is NaN if there is none, and the number of images."""
        if (batches := self._data.held_out_dataloader()) is None:
            return math.nan, 0
        tagger, device = self._tagger(prototypes), self._module.device
        metric, images = MeanAveragePrecision(len(tagger.tree)).to(device), 0
        for batch in self._progress(batches, "Validating"):
            true, tagged = self._module.training_tags.read(tagger.tree, batch, device)
            with self._module.trainer.precision_plugin.forward_context():
                scores = tagger.score(batch)
            metric.update(self._without_unknown(scores, true)[tagged], true[tagged])
            images += int(tagged.sum())
        return metric.compute().item(), int(sum_over_ranks(torch.tensor(images, device=device)))

    def _without_unknown(self, scores: Tensor, true: Tensor) -> Tensor:
        """Rank last, and so ignore, the tags that partial labels say nothing about."""
        if not self._module.partial_labels:
            return scores
        return scores.masked_fill(below_most_specific(self._module.trained.tree, true), -1)

    def _tagger(self, prototypes: Prototypes | None = None) -> ImageTagger:
        trained = copy(self._module.trained)
        trained.prototypes = prototypes
        return ImageTagger(self._module.encoders, trained)

    def _weights(self) -> dict[str, Tensor]:
        return {name: it.to("cpu", copy=True) for name, it in self._module.state_dict().items()}

    def _progress(self, batches: Iterable[Batch], description: str) -> Iterable[Batch]:
        trainer = self._module.trainer
        is_shown = trainer.is_global_zero and trainer.progress_bar_callback is not None
        return tqdm(batches, description, leave=False, delay=2, disable=not is_shown)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        self._module.eval()
        with torch.no_grad():
            yield
        self._module.train()
