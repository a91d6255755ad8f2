"""HiTag as a LightningModule: trained by `fit`, scored by `test`, and run by `predict`."""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import torch
from lightning import Callback
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from lightning_app.collectives import broadcast_from_rank_zero, sum_over_ranks
from lightning_app.data.batches import Share
from lightning_app.data.tags import HOW_TO_TAG, tree_from_tags
from lightning_app.datamodules.images import data_of
from lightning_app.datamodules.training import TrainingDataModule
from lightning_app.embedding.stage import Batch, embed
from lightning_app.errors import InputError
from lightning_app.jobs.checkpoints import find_checkpoint
from lightning_app.jobs.tag import TagJob
from lightning_app.metrics.tagging import TaggingMetrics
from lightning_app.modules.job import JobModule
from lightning_app.modules.keep_best import kept_model
from lightning_app.modules.tagger_settings import TaggerSettings
from lightning_app.modules.tagger_validation import KeepBestTagger
from lightning_app.modules.true_tags import TrueTags
from lightning_app.tagging.checkpoint import TrainedTagger, read_header
from lightning_app.tagging.checkpoint_file import read_checkpoint
from lightning_app.tagging.encoders import TaggerEncoders
from lightning_app.tagging.hitag.model import Targets
from lightning_app.tagging.hitag.training import freeze_before, reduce_losses, unknown_tags
from lightning_app.tagging.pipeline import ImageTagger
from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.tree_files import read_tree
from lightning_app.taxonomy.words.descriptions import background_names

log = logging.getLogger(__name__)


class HyperbolicTaggerModule(JobModule):
    """Tags images with the names in a tree, either zero-shot or with a trained checkpoint."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = TaggerSettings(**settings)
        self.architecture, self.background = self.settings.architecture(), background_names()
        self.trained: TrainedTagger | None = None  # from `fit`, or from a checkpoint
        self._keeper, self._is_fitting = KeepBestTagger(self), False
        self._checkpoint: dict[str, Any] = {}  # the one that is being scored
        self._step_metrics: dict[str, Tensor] = {}

    @cached_property
    def encoders(self) -> TaggerEncoders:
        """The frozen encoders. They are made lazily, since checkpoints load after `setup`."""
        cache_regions = self.settings.cache_regions is not False
        return TaggerEncoders(self.architecture, self.background, self.runtime, cache_regions)

    def configure_callbacks(self) -> list[Callback]:
        return [self._keeper]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        settings, data = self.settings, data_of(self.trainer)
        self.tree = read_tree(settings.tree) if settings.tree else None
        self._is_fitting, self.true_tags = stage == "fit", TrueTags()
        if self._is_fitting and self.trained is None:
            self._use(self._initial_tagger())
        elif settings.checkpoint:
            self._load(self._named_checkpoint())
        can_validate = isinstance(data, TrainingDataModule) and (data.val_images or data.held_out)
        if self._is_fitting and settings.keep_best and can_validate:
            self._keeper.watch(self)

    def _create_job(self) -> TagJob:
        return TagJob(self.settings, self.runtime, self._image_tagger())

    def _batches(self, share: Share) -> Iterable[Batch]:
        if self.trainer.predicting:
            return super()._batches(share)
        return embed(share, {"views": self.encoders.image})

    def _image_tagger(self) -> ImageTagger:
        """Build an `ImageTagger` from the current weights."""
        return ImageTagger(self.encoders, self.trained, self.tree, self.settings.sensitive)

    def _use(self, trained: TrainedTagger) -> None:
        """Register a tagger's weights in this module, and adopt its models and background names."""
        self.trained = trained
        self.tagger, self.backbone = trained.tagger, trained.backbone
        if self._is_fitting and trained.backbone and self.settings.train_from:
            freeze_before(trained.backbone, self.settings.train_from)
        if (trained.architecture, trained.background) != (self.architecture, self.background):
            self.architecture, self.background = trained.architecture, trained.background
            vars(self).pop("encoders", None)

    def _named_checkpoint(self) -> dict[str, Any]:
        return read_checkpoint(find_checkpoint(self.settings.checkpoint))

    def _initial_tagger(self) -> TrainedTagger:
        """Return the tagger that `fit` starts from."""
        if self.settings.checkpoint:
            raise InputError("`fit` resumes a checkpoint with --ckpt_path: leave out `checkpoint`.")
        data = data_of(self.trainer)
        source = data.train_source if isinstance(data, TrainingDataModule) else data.source
        is_demo = data.images is None and source is data.source
        return self._untrained_tagger(
            self.tree or broadcast_from_rank_zero(lambda: tree_from_tags(source, is_demo))
        )

    def _untrained_tagger(self, tree: Tree) -> TrainedTagger:
        texts = self.encoders.embed_tree(tree)
        image_width = None if self.architecture.shares_space else self.encoders.image_width()
        trained = TrainedTagger(self.architecture, tree, self.background, texts.width, image_width)
        trained.tagger.initialise_projections(texts)
        return trained

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        assert self.trained is not None
        self.trained.write_into(checkpoint)
        self._keeper.save(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._is_fitting and self.trained:
            self._prepare_resume(checkpoint, configured=self.trained)
        self._load(checkpoint)

    def _prepare_resume(self, checkpoint: dict[str, Any], configured: TrainedTagger) -> None:
        """Check that a checkpoint matches the settings, and leave its latest model in it."""
        stored, tree, _ = read_header(checkpoint)
        # Only `whole_image` may differ: the checkpoint's value is used.
        wanted = replace(configured.architecture, whole_image=stored.whole_image)
        if (stored, tree) != (wanted, configured.tree):
            raise InputError(
                "The checkpoint was trained on another tree or model: resume it with its "
                "original settings, or start a new fit."
            )
        self._keeper.resume(checkpoint)
        if "best" in checkpoint:  # Drop the class means, which `KeepBestTagger` fits again.
            checkpoint.pop("prototypes", None)

    def _load(self, checkpoint: dict[str, Any]) -> None:
        if not self._is_fitting:
            self._checkpoint = {k: it for k, it in checkpoint.items() if k != "optimizer_states"}
        self._use(TrainedTagger.from_checkpoint(checkpoint))

    # Training

    def configure_optimizers(self) -> OptimizerLRScheduler:
        assert self.trained is not None
        # Lightning cannot clip gradients with the fused optimizer.
        fused = self.device.type in {"cpu", "cuda"} and not self.trainer.gradient_clip_val
        optimizer = self.settings.optimizer(self.trained, fused)
        batches = len(data_of(self.trainer).train_dataloader())
        steps = math.ceil(batches / self.trainer.accumulate_grad_batches)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: self.settings.rate_factor(step, steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def training_step(self, batch: Batch) -> Tensor:
        assert self.trained is not None
        tags, has_known_tags = self.true_tags.read(self.trained.tree, batch, self.device)
        with torch.autocast(self.device.type, enabled=False):  # Autocast is for the backbone only.
            texts = self.encoders.embed_tree(self.trained.tree)
            captions = self.encoders.captions([sample.caption for sample in batch.samples])
        self.tagger.trained |= sum_over_ranks(tags.sum(0)) > 0  # the tags that have had an example
        tree, seen = self.trained.tree, self.tagger.trained
        unknown = unknown_tags(tree, tags, seen) if self.settings.partial_labels else None
        views = self.encoders.views(batch, self.trained)
        targets = Targets(tags, has_known_tags, *captions, unknown)
        wanted, negatives = self.settings.used_losses(), self.settings.used_negatives()
        losses = reduce_losses(self.tagger.losses(views, texts, targets, wanted, negatives))
        total = self.settings.total_loss(losses, self.trained)
        logged = {f"loss/{name}": loss for name, loss in losses.items()}
        logged["curvature"] = self.tagger.curvature()
        self.log("loss", total, prog_bar=True, sync_dist=True, batch_size=1)
        self.log_dict(logged, sync_dist=True, batch_size=1)
        self._step_metrics = {name: it.detach() for name, it in (logged | {"loss": total}).items()}
        return total

    def on_train_epoch_end(self) -> None:
        # Log each epoch's last step, or a fit that is shorter than the interval would log nothing.
        if (interval := cast(Any, self.trainer).log_every_n_steps) and self.global_step % interval:
            self.log_dict(self._step_metrics, sync_dist=True)
        if self.trainer.is_last_batch and not self.tagger.trained.any():
            raise InputError(f"No readable image has a tag of the tree: {HOW_TO_TAG}")

    def on_train_end(self) -> None:
        self.true_tags.report(Path(self.trainer.default_root_dir))

    # Evaluation

    def on_test_start(self) -> None:
        self._taggers = {"": self._image_tagger()}  # by the prefix of their metrics
        kept_baseline = kept_model(self._checkpoint)["step"] == 0  # No epoch was better.
        if kept_baseline and "latest_state_dict" in self._checkpoint:
            self._taggers["trained/"] = self._latest_tagger()
        if self.trainer.is_global_zero and not self._is_fitting:
            self._log_scored_models(has_both=len(self._taggers) > 1)
        self._running_metrics = {
            prefix: TaggingMetrics(tagger.tree, self.settings.threshold, self.device)
            for prefix, tagger in self._taggers.items()
        }

    def test_step(self, batch: Batch) -> None:
        for prefix, tagger in self._taggers.items():
            true, tagged = self.true_tags.read(tagger.tree, batch, self.device)
            self._running_metrics[prefix].update(tagger.score(batch)[tagged], true[tagged])

    def on_test_epoch_end(self) -> None:
        self.metrics = {
            prefix + name: value
            for prefix, metrics in self._running_metrics.items()
            for name, value in metrics.compute().items()
        }
        self.log_dict(self.metrics)
        self.true_tags.report(Path(self.trainer.default_root_dir), self.metrics)

    def _latest_tagger(self) -> ImageTagger:
        """Return the tagger with the checkpoint's last weights, and without its class means."""
        weights = self._checkpoint["latest_state_dict"]
        latest = TrainedTagger.from_checkpoint(self._checkpoint | {"state_dict": weights})
        latest.prototypes = None
        latest.modules().to(self.device).eval()
        return ImageTagger(self.encoders, latest, self.tree, self.settings.sensitive)

    def _log_scored_models(self, has_both: bool) -> None:
        kept, model = kept_model(self._checkpoint), f"trained {self.architecture.geometry} model"
        if self.trained is None:
            log.warning("No --ckpt_path was given: this is the untrained tagger.")
        elif self.trained.examples:
            log.info("Scoring the tagger with its learned corrections.")
        elif not self._checkpoint:
            log.info("Scoring the module's current weights. A checkpoint has the best ones.")
        elif kept["step"]:
            log.info("Scoring the %s of %s.", model, kept["name"])
        else:
            also = f" The metrics under trained/ are those of the last {model}." if has_both else ""
            log.info("Scoring %s, which the fit kept.%s", kept["name"], also)

    on_validation_start = on_test_start
    validation_step = test_step

    def on_validation_epoch_end(self) -> None:
        """Log the metrics of `val_images`. In a fit, `KeepBestTagger` chooses the best model."""
        if not self._is_fitting:
            self.on_test_epoch_end()
        elif not self.trainer.sanity_checking:
            metrics = self._running_metrics[""].compute()
            self.log("val/mAP", metrics.pop("mAP"), prog_bar=True)
            self.log_dict({f"val/{name}": value for name, value in metrics.items()})
