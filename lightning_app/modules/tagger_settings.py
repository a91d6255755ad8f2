"""The settings of the tagger's LightningModule, which also trains it."""

from dataclasses import dataclass

from lightning_app.jobs.settings import TagSettings
from lightning_app.tagging.checkpoint import Architecture
from lightning_app.tagging.hitag.model import ENTAILMENT, Geometry, Head, Loss
from lightning_app.tagging.hitag.training import Recipe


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

    def architecture(self) -> Architecture:
        models = self.vision_language, self.backbone, self.train_backbone
        head = self.geometry, self.head, self.dimensions
        return Architecture(*models, *head, whole_image=self.train_backbone)

    def used_losses(self) -> list[Loss]:
        """Return the losses to train with. Euclidean space has no entailment losses."""
        wanted: list[Loss] = ["tag", "caption", *ENTAILMENT] if self.losses is None else self.losses
        return [name for name in wanted if self.geometry == "hyperbolic" or name not in ENTAILMENT]

    def recipe(self) -> Recipe:
        can_sample = self.head == "grounded" and self.architecture().in_text_space
        schedule = self.learning_rate, self.rate_decay, self.warmup_steps
        negatives = self.negatives if can_sample else None
        return Recipe(self.entailment_weight, *schedule, self.weight_decay, negatives)
