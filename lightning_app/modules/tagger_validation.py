"""Scores a tagger on held-out images, and tries class means as a baseline for its epochs."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from tqdm import tqdm

from lightning_app.collectives import broadcast_from_rank_zero, gather_to_rank_zero
from lightning_app.data.tags import below_most_specific, most_specific
from lightning_app.embedding.stage import Batch
from lightning_app.metrics.average_precision import average_precision
from lightning_app.modules.keep_best import START, KeepBest, Score
from lightning_app.tagging.few_shot import MAX_EXAMPLES, Prototypes
from lightning_app.tagging.pipeline import ImageTagger

logger = logging.getLogger(__name__)

CLASS_MEANS = "the class means"
_MAX_UNLABELLED = 300
_F1_WEIGHT = 0.8  # The user gets the tags that reach the threshold, so F1 counts more than mAP.
_MARGIN_IMAGES = 2  # On N images, an epoch must gain this many in N, or it may win by chance.


class TaggingScore(NamedTuple):
    """The micro-averaged F1 at the threshold, and the mAP."""

    f1: float
    mean_ap: float

    @classmethod
    def of(cls, scores: Tensor, true: Tensor, threshold: float) -> Self:
        """Compare probabilities [N, T] with the true tags, bool [N, T]."""
        predicted = scores >= threshold
        f1 = 2 * (predicted & true).sum() / (predicted.sum() + true.sum())
        return cls(f1.item(), average_precision(scores, true).nanmean().item())

    @property
    def mean(self) -> float:
        return _F1_WEIGHT * self.f1 + (1 - _F1_WEIGHT) * self.mean_ap

    def __str__(self) -> str:
        return f"F1 {100 * self.f1:.1f}, mAP {100 * self.mean_ap:.1f}"


class _Predictions(NamedTuple):
    """The tagger's scores for N images, with their true tags."""

    embeddings: Tensor  # [N, C], of the whole images
    scores: Tensor  # [N, T]
    true: Tensor  # bool [N, T]
    is_labelled: Tensor  # bool [N]
    is_held_out: Tensor  # bool [N]

    def select(self, rows: Tensor) -> "_Predictions":
        return _Predictions(*(column[rows] for column in self))


class KeepBestTagger(KeepBest):
    """Keeps the best model of a `HyperbolicTaggerModule`."""

    prototypes: Any = None  # the class means, if they could be fitted

    def save(self, checkpoint: dict[str, Any]) -> None:
        super().save(checkpoint)
        if self.best and self.best.name == CLASS_MEANS:
            checkpoint["prototypes"] = vars(self.prototypes)

    def baselines(self) -> tuple[dict[str, Score], str | None]:
        module, self._data = self.module, self.module.trainer.datamodule
        self._tries_class_means = module.settings.class_means and module.architecture.in_text_space
        held_out = self._predict(self._data.held_out_dataloader())
        survey = self._data.survey if self._tries_class_means else None
        keys = []
        if survey and survey.is_complete and 0 < len(survey.tags) <= MAX_EXAMPLES:
            keys = [*survey.tags, *survey.unlabelled[:_MAX_UNLABELLED]]
        examples = self._predict(self._data.dataloader_of(keys))
        chosen = broadcast_from_rank_zero(lambda: self._choose_baseline(held_out, examples))
        on_rank_zero = self.image_count, self.prototypes  # `_choose_baseline` set them.
        self.image_count, self.prototypes = broadcast_from_rank_zero(lambda: on_rank_zero)
        return chosen

    def score(self) -> Score:
        held_out = self._predict(self._data.held_out_dataloader())
        return broadcast_from_rank_zero(lambda: self._score(held_out))

    def is_gain(self, score: TaggingScore, baseline: TaggingScore) -> bool:
        # The margin is for the few images that are held out by default, and for a baseline that is
        # not random. A tie keeps the baseline.
        needs_margin = self._data.val_images is None and self.module.architecture.in_text_space
        margin = _MARGIN_IMAGES / self.image_count if needs_margin else 0
        return score.mean > baseline.mean + margin

    def _choose_baseline(
        self, held_out: _Predictions | None, examples: _Predictions | None
    ) -> tuple[dict[str, Score], str | None]:
        """Compute `baselines` on rank 0. Class means are chosen unless they do harm."""
        scores: dict[str, Score] = {}
        if held_out:
            scores[START], self.image_count = self._score(held_out), int(held_out.is_labelled.sum())
        if examples is None:
            return scores, START if scores else None

        sample = examples.embeddings[~examples.is_labelled]
        examples = examples.select(examples.is_labelled)
        specific = most_specific(self.module.trained.tree, examples.true)
        self.prototypes, out_of_fold = Prototypes.fit(
            examples.embeddings, specific, examples.scores, sample
        )
        if held_out and self._data.val_images is not None:
            learned = self.prototypes(held_out.embeddings, held_out.scores)
            scores[CLASS_MEANS] = self._score(held_out, learned)
            return scores, START if scores[CLASS_MEANS].mean < scores[START].mean else CLASS_MEANS

        # The class means were fitted to the held-out images too, so cross-validation scores them.
        if held_out:
            rows = examples.is_held_out
            scores[CLASS_MEANS] = self._score(examples.select(rows), out_of_fold[rows].nan_to_num())
        rows = ~out_of_fold.isnan().any(1)
        if specific[rows][:, self.prototypes.tags].all():
            logger.info("There are too few examples, or tags, to measure a gain.")
            return scores, CLASS_MEANS
        before = self._score(examples.select(rows))
        after = self._score(examples.select(rows), out_of_fold[rows])
        message = "By cross-validation on %s images:\n  %s: %s\n  %s: %s"
        logger.info(message, f"{int(rows.sum()):,}", START, before, CLASS_MEANS, after)
        return scores, START if after.mean < before.mean else CLASS_MEANS

    def _score(self, images: _Predictions | None, learned: Tensor | None = None) -> TaggingScore:
        """Score the labelled images, with the class means' probabilities [N, K] if given."""
        assert images is not None
        tree, scores = self.module.trained.tree, images.scores
        if self.prototypes and learned is not None:
            scores = tree.subtree_max(scores.index_copy(1, self.prototypes.tags, learned))
        if self.module.settings.partial_labels:  # Unknown tags rank last, and so are ignored.
            scores = scores.masked_fill(below_most_specific(tree, images.true), -1)
        rows = images.is_labelled
        return TaggingScore.of(scores[rows], images.true[rows], self.module.settings.threshold)

    def _predict(self, batches: Iterable[Batch]) -> _Predictions | None:
        """Tag every rank's images. Return them on rank 0, sorted by key, if any has a true tag."""
        module, held_out_keys = self.module, set(self._data.held_out_keys)
        tagger = ImageTagger(module.encoders, module.trained)
        shows_progress = module.trainer.is_global_zero and module.trainer.progress_bar_callback
        keys, parts = [], []
        for batch in tqdm(batches, "Validating", leave=False, delay=2, disable=not shows_progress):
            true, is_labelled = module.true_tags.read(tagger.tree, batch, torch.device("cpu"))
            with module.trainer.precision_plugin.forward_context():
                scores = tagger.score(batch).cpu()
            embeddings = torch.empty(len(scores), 0)
            if self._tries_class_means:
                embeddings = tagger.views(batch)[:, 0].to("cpu", copy=True)
            keys += [sample.key for sample in batch.samples]
            is_held_out = torch.tensor([it.key in held_out_keys for it in batch.samples]).bool()
            parts.append(_Predictions(embeddings, scores, true, is_labelled, is_held_out))
        keys, parts = gather_to_rank_zero(keys), gather_to_rank_zero(parts)
        if not any(part.true.any() for part in parts):
            return None
        order = sorted(range(len(keys)), key=keys.__getitem__)
        return _Predictions(*map(torch.cat, zip(*parts, strict=True))).select(torch.tensor(order))
