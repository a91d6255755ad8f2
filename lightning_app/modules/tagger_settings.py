"""The settings of the tagger's LightningModule, and the training recipe that they define."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_app.collectives import world_size
from lightning_app.errors import InputError
from lightning_app.jobs.settings import TagSettings
from lightning_app.tagging.checkpoint import Architecture, TrainedTagger
from lightning_app.tagging.hitag.model import ENTAILMENT, Geometry, Head, Loss


@dataclass(frozen=True, kw_only=True)
class TaggerSettings(TagSettings):
    """A checkpoint overrides the models, the geometry, the head and `dimensions`.

    Without a `tree`, `fit` uses the images' own tags.

    Args:
        backbone: Any transformers or timm model, to use as the image encoder instead.
        train_backbone: Train the image encoder too, on uncropped images. A frozen one is cached.
        train_from: With `train_backbone`, its first layer to train, such as `layers.3`. By
            default, all are trained.
        geometry: `euclidean` has no entailment cones, so it drops the entailment losses.
        head: The alignment head. `grounded` is the most accurate. `decoder` is the one that the
            paper's authors trained, and `attention` follows their equations 16 and 17. `distance`
            scores by the geometry's distance, and `cone` also by the entailment cones.
        losses: The losses to train with. By default, all: tag, caption, tag_image, caption_image,
            tag_caption and parent_child.
        entailment_weight: The weight of the entailment losses, w in equation 11. They are
            averaged, while the alignment losses are summed over the images of all ranks.
        learning_rate: AdamW's peak rate. The tagger's scalars and biases use ten times this.
        rate_decay: The factor that multiplies the learning rate after each epoch.
        warmup_steps: The number of steps of linear learning rate warm-up.
        weight_decay: AdamW's weight decay, which applies only to matrices.
        dimensions: Project texts and images to this width. By default, the text encoder's own.
        negatives: A step scores its images' own tags and this many others, the hardest. None scores
            all, as do a backbone of its own and any head but `grounded`.
        partial_labels: A label says nothing about the tags below it: `dog` may be a `beagle`. Tags
            that no image has had are not trained as absent either.
        keep_best: Save the model that does best on held-out images, the starting one included. It
            needs the data's `val_images` or `held_out`.
        class_means: Let `keep_best` try class means too, which need only a few examples of a tag.
    """

    backbone: str | None = None
    train_backbone: bool = False
    train_from: str | None = None
    geometry: Geometry = "hyperbolic"
    head: Head = "grounded"
    losses: list[Loss] | None = None
    entailment_weight: float = 10.0
    learning_rate: float = 1e-3
    rate_decay: float = 0.6
    warmup_steps: int = 10
    weight_decay: float = 0.05
    dimensions: int | None = None
    negatives: int | None = 256
    partial_labels: bool = False
    keep_best: bool = True
    class_means: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("entailment_weight", "learning_rate", "rate_decay", "weight_decay"):
            if not getattr(self, name) >= 0:
                raise InputError(f"{name} must be at least 0.")
        if self.negatives is not None and self.negatives < 1:
            raise InputError("negatives must be at least 1, or null for all the tags.")
        if self.train_from and not self.train_backbone:
            raise InputError("train_from needs `train_backbone: true`.")

    def architecture(self) -> Architecture:
        models = self.vision_language, self.backbone, self.train_backbone
        head = self.geometry, self.head, self.dimensions
        return Architecture(*models, *head, whole_image=self.train_backbone)

    def used_losses(self) -> list[Loss]:
        """Return the losses to train with. Euclidean space has no entailment losses."""
        wanted: list[Loss] = ["tag", "caption", *ENTAILMENT] if self.losses is None else self.losses
        return [name for name in wanted if self.geometry == "hyperbolic" or name not in ENTAILMENT]

    def used_negatives(self) -> int | None:
        can_shortlist = self.head == "grounded" and self.architecture().in_text_space
        return self.negatives if can_shortlist else None

    def total_loss(self, losses: Mapping[str, Tensor], trained: TrainedTagger) -> Tensor:
        """Return the alignment losses plus the weighted entailment losses (equation 11)."""
        # Add zero times every weight, since DDP waits for the gradients of unused weights too.
        awaited = trained.modules() if world_size() > 1 else trained.tagger
        total = 0 * torch.stack([weight.sum() for weight in awaited.parameters()]).sum()
        for name, loss in losses.items():
            total = total + (self.entailment_weight if name in ENTAILMENT else 1) * loss
        return total

    def optimizer(self, trained: TrainedTagger, fused: bool) -> torch.optim.AdamW:
        """Create AdamW, with decay on matrices only and a tenfold rate for the tagger's scalars."""
        backbone = trained.backbone.parameters() if trained.backbone else []
        scalars = [weight for weight in trained.tagger.parameters() if weight.ndim < 2]
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in trained.modules().parameters() if weight.ndim >= 2]},
            {"params": [weight for weight in backbone if weight.ndim < 2], "weight_decay": 0},
            {"params": scalars, "weight_decay": 0, "lr": 10 * self.learning_rate},
        ]
        return torch.optim.AdamW(
            groups, self.learning_rate, weight_decay=self.weight_decay, fused=fused or None
        )

    def rate_factor(self, step: int, steps_per_epoch: int) -> float:
        """Return the learning rate's multiplier: a linear warm-up, times a decay per epoch."""
        warmup = min((step + 1) / max(self.warmup_steps, 1), 1)
        return warmup * self.rate_decay ** (step // steps_per_epoch)
