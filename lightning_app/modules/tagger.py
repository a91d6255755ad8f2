"""HiTag as a LightningModule: trained by `fit`, scored by `test`, and run by `predict`."""

import math
import sys
from functools import partial
from typing import Any

import torch
from lightning import Callback
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from lightning_app.collectives import (
    broadcast_from_rank_zero,
    gather_to_rank_zero,
    run_on_rank_zero,
    sum_over_ranks,
)
from lightning_app.data.tags import HOW_TO_TAG, tree_from_tags
from lightning_app.datamodules.images import data_of
from lightning_app.datamodules.training import TrainingDataModule
from lightning_app.embedding.hub import DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.precision import Precision
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.modules.evaluation import Evaluation, TrueTags
from lightning_app.modules.keep_best import KeepBest
from lightning_app.modules.tagger_validation import CLASS_MEANS, TaggerValidator
from lightning_app.modules.tagging import TaggingModule
from lightning_app.modules.writers import WriteEvaluation, WriteTags
from lightning_app.tagging.checkpoint import Architecture, TrainedTagger, read_header
from lightning_app.tagging.hitag.model import ENTAILMENT, Geometry, Head, Loss, Targets
from lightning_app.tagging.hitag.training import Recipe, reduce_losses, unknown_tags
from lightning_app.tagging.pipeline import Tagged
from lightning_app.taxonomy.tree import Tree


class HyperbolicTaggerModule(TaggingModule):
    """Tags images with the names in a tree, either zero-shot or with a trained checkpoint.

    A checkpoint overrides the first five arguments, and `dimensions`.

    Args:
        vision_language: A CLIP- or SigLIP-family model, by hub name or folder. Its text encoder
            is always frozen.
        backbone: Any transformers or timm model, to use as the image encoder instead.
        train_backbone: Train the image encoder too. A frozen one encodes each image once.
        geometry: `euclidean` has no entailment cones, so it drops the entailment losses.
        head: The alignment head. `grounded` is the most accurate. `attention` follows the paper's
            equations 16 and 17. `distance` scores by the geometry's distance, and `cone` also by
            the entailment cones.
        tree: A file with a tree or a list of tags. By default, the checkpoint's tree. With no
            checkpoint, `fit` uses the images' own tags, and other commands use the default tree.
        sensitive: Allow the default tree's guesses about people, such as kinship or religion.
        threshold: The minimum score, from 0 to 1, for an image to get a tag.
        losses: The losses to train with. By default, all: tag, caption, tag_image, caption_image,
            tag_caption and parent_child.
        entailment_weight: The weight of the entailment losses, w in equation 11. They are
            averaged, while the alignment losses are summed over the images of all ranks.
        learning_rate: AdamW's peak rate. The tagger's scalars and biases use ten times this.
        rate_decay: The factor that multiplies the learning rate after each epoch.
        warmup_steps: The number of steps of linear learning rate warm-up.
        weight_decay: AdamW's weight decay, which applies only to matrices.
        precision: The frozen encoders' number format. `auto` chooses one for the hardware.
        write: Write `predict`'s results and print a summary. They are in `tagged` either way.
        cache_regions: Cache each image's regions, at 77 kB an image, so that it is encoded once.
        dimensions: Project texts and images to this width. By default, the text encoder's own.
        negatives: A step scores its images' own tags and this many others, the hardest. None scores
            all, as do a backbone of its own and any head but `grounded`.
        partial_labels: A label says nothing about the tags below it: `dog` may be a `beagle`. Tags
            that no image has had are not trained as absent either.
        keep_best: Save the model that does best on held-out images, the starting one included. It
            needs the data's `val_images` or `held_out`.
        class_means: Let `keep_best` try class means too, which need only a few examples of a tag.
    """

    def __init__(
        self,
        vision_language: str = DEFAULT_VISION_LANGUAGE,
        backbone: str | None = None,
        train_backbone: bool = False,
        geometry: Geometry = "hyperbolic",
        head: Head = "grounded",
        tree: str | None = None,
        sensitive: bool = False,
        threshold: float = 0.5,
        losses: list[Loss] | None = None,
        entailment_weight: float = 10.0,
        learning_rate: float = 1e-3,
        rate_decay: float = 0.6,
        warmup_steps: int = 10,
        weight_decay: float = 0.05,
        precision: Precision = "auto",
        write: bool = True,
        cache_regions: bool = True,
        dimensions: int | None = None,
        negatives: int | None = 256,
        partial_labels: bool = False,
        keep_best: bool = True,
        class_means: bool = True,
    ) -> None:
        architecture = Architecture(
            vision_language, backbone, train_backbone, geometry, head, dimensions
        )
        super().__init__(architecture, tree, sensitive, threshold, precision, cache_regions)
        wanted: list[Loss] = ["tag", "caption", *ENTAILMENT] if losses is None else losses
        self.losses = [
            name for name in wanted if geometry == "hyperbolic" or name not in ENTAILMENT
        ]
        if head != "grounded" or not architecture.in_text_space:
            negatives = None
        self.recipe = Recipe(
            entailment_weight, learning_rate, rate_decay, warmup_steps, weight_decay, negatives
        )
        self.partial_labels, self.class_means = partial_labels, class_means
        self.write = write
        self.keep_best, self._keeper = keep_best, KeepBest()
        self._is_fitting = False

    def configure_callbacks(self) -> list[Callback]:
        callbacks = [self._keeper, WriteEvaluation(), WriteTags() if self.write else None]
        return [callback for callback in callbacks if callback]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._is_fitting, self.training_tags = stage == "fit", TrueTags()
        if self._is_fitting and self.trained is None:
            self._use(self._initial_tagger())
        data = data_of(self.trainer)
        can_validate = isinstance(data, TrainingDataModule) and (data.val_images or data.held_out)
        if self._is_fitting and self.keep_best and can_validate:
            self._validator = TaggerValidator(self)
            self._keeper.watch(self, self._validator)

    def _initial_tagger(self) -> TrainedTagger:
        """Return the tagger that `fit` starts from."""
        data = data_of(self.trainer)
        source = data.train_source if isinstance(data, TrainingDataModule) else data.source
        is_demo = data.is_demo and source is data.source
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
        if self._keeper.best and self._keeper.best.name == CLASS_MEANS:
            checkpoint["prototypes"] = self._validator.prototypes.to_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        fitted = self.trained if self._is_fitting else None
        if fitted and read_header(checkpoint)[:2] != (fitted.architecture, fitted.tree):
            raise InputError(
                "The checkpoint was trained on another tree or model: resume it with its original "
                "settings, or start a new fit."
            )
        if fitted:
            self._keeper.resume(checkpoint)
            if "best" in checkpoint:  # The fit chose its class means, and does so again.
                checkpoint.pop("prototypes", None)
        super().on_load_checkpoint(checkpoint)

    # Training

    def configure_optimizers(self) -> OptimizerLRScheduler:
        assert self.trained is not None
        # Lightning cannot clip gradients with the fused optimizer.
        fused = self.device.type in {"cpu", "cuda"} and not self.trainer.gradient_clip_val
        optimizer = self.recipe.optimizer(self.trained, fused)
        batches = len(data_of(self.trainer).train_dataloader())
        steps = math.ceil(batches / self.trainer.accumulate_grad_batches)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: self.recipe.rate_factor(step, steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def training_step(self, batch: Batch) -> Tensor:
        assert self.trained is not None
        tags, tagged = self.training_tags.read(self.trained.tree, batch, self.device)
        with torch.autocast(self.device.type, enabled=False):  # Autocast is for the backbone only.
            texts = self.encoders.embed_tree(self.trained.tree)
            captions = self.encoders.captions([sample.caption for sample in batch.samples])
        tree, seen = self.trained.tree, self.tagger.trained
        seen |= sum_over_ranks(tags.sum(0)) > 0
        unknown = unknown_tags(tree, tags, seen) if self.partial_labels else None
        views = self.encoders.views(batch, self.trained)
        targets = Targets(tags, tagged, *captions, unknown)
        terms = self.tagger.losses(views, texts, targets, self.losses, self.recipe.negatives)
        losses = reduce_losses(terms)
        total = self.recipe.total_loss(losses, self.trained)
        logged = {f"loss/{name}": loss for name, loss in losses.items()}
        logged["curvature"] = self.tagger.curvature()
        self.log("loss", total, prog_bar=True, sync_dist=True, batch_size=1)
        self.log_dict(logged, sync_dist=True, batch_size=1)
        return total

    def on_train_epoch_end(self) -> None:
        if self.trainer.is_last_batch and not self.tagger.trained.any():
            raise InputError(f"No readable image has a tag of the tree: {HOW_TO_TAG}")

    # Evaluation

    def on_test_start(self) -> None:
        self._scorer = self._image_tagger()
        if self.trained is None and self.trainer.is_global_zero:
            print("No --ckpt_path was given: this is the untrained tagger.", file=sys.stderr)
        self.evaluation = Evaluation(self._scorer.tree, self.threshold, self.device)

    def test_step(self, batch: Batch) -> None:
        self.evaluation.add(batch, self._scorer.score(batch))

    def on_test_epoch_end(self) -> None:
        self.metrics = self.evaluation.compute()
        self.log_dict(self.metrics)

    on_validation_start = on_test_start
    validation_step = test_step

    def on_validation_epoch_end(self) -> None:
        if not self._is_fitting:
            self.on_test_epoch_end()
        elif not self.trainer.sanity_checking:
            metrics = self.evaluation.compute()
            self.log("val/mAP", metrics.pop("mAP"), prog_bar=True)
            self.log_dict({f"val/{name}": value for name, value in metrics.items()})

    # Prediction

    def on_predict_start(self) -> None:
        self._scorer = self._image_tagger()
        self._parts: list[Tagged] = []

    def predict_step(self, batch: Batch) -> None:
        self._parts.append(self._scorer.tag(batch, self.threshold))

    def on_predict_epoch_end(self) -> None:
        self.tagged = run_on_rank_zero(
            partial(Tagged.concatenate, gather_to_rank_zero(self._parts))
        )
        self._parts = []
