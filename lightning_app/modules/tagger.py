"""HiTag as a LightningModule: trained by `fit`, scored by `test`, and run by `predict`."""

import math
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from lightning_app.datamodules import demo
from lightning_app.datamodules.images import ImageDataModule
from lightning_app.datamodules.tags import HOW_TO_TAG, tree_of
from lightning_app.encoders.backbones import load_backbone
from lightning_app.encoders.hub import find_model
from lightning_app.encoders.image import Batch, Collate
from lightning_app.encoders.precision import Precision, best_device
from lightning_app.encoders.regions import Regions
from lightning_app.errors import InputError
from lightning_app.hyperbolic.model import ENTAILMENT, Geometry, Head, Loss, Tagger, Targets
from lightning_app.modules.collectives import from_first
from lightning_app.modules.tagger_checkpoints import Architecture, add_header, read_header
from lightning_app.modules.tagger_encoders import TaggerEncoders
from lightning_app.modules.tagger_results import Evaluation, Prediction, Reading
from lightning_app.tagging.scoring import Scorer
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.descriptions import background_names
from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.tree_files import read_tree


class HyperbolicTaggerModule(LightningModule):
    """Tags images along a tree, with a checkpoint or without. A checkpoint fixes the first five.

    Args:
        vision_language: A CLIP- or SigLIP-family model, by hub name or folder. Its text encoder
            is always frozen.
        backbone: Any transformers or timm model, to encode the images in its place.
        train_backbone: Train the image encoder too. A frozen one encodes each image once.
        geometry: `euclidean` has no cones, and so none of the entailment losses.
        head: `grounded` is the most accurate. `attention` is the paper's, as printed.
        tree: A tree or a list of tags. Without it, the checkpoint's; failing that, the images' own
            tags for `fit`, and otherwise the default tree.
        sensitive: Allow the default tree's tags on religion, illness, nudity and the like.
        threshold: The score at which an image gets a tag.
        losses: Which to train with. Without it, all: tag, caption, tag_image, caption_image,
            tag_caption and parent_child.
        entailment_weight: w in equation 11. The alignment losses are summed over the images of
            all ranks, and the entailment losses are averaged.
        learning_rate: AdamW's highest rate. The tagger's scalars and biases get ten times as much.
        rate_decay: What the rate is multiplied by after each epoch.
        warmup_steps: The steps over which the rate first rises.
        weight_decay: For matrices only.
        precision: The frozen encoders' number type. `auto` is bfloat16 where the hardware has it.
        write: Write `predict`'s results and print a summary. They are in `tagged` either way.
    """

    def __init__(
        self,
        vision_language: str = "google/siglip2-base-patch16-224",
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
    ) -> None:
        super().__init__()
        if not 0 <= threshold <= 1:
            raise InputError(f"The threshold {threshold} is no score: give one from 0 to 1.")
        if not all(x >= 0 for x in (entailment_weight, learning_rate, rate_decay, weight_decay)):
            raise InputError("Rates, weights and decays cannot be negative.")
        self.architecture = Architecture(vision_language, backbone, train_backbone, geometry, head)
        self.tree_file = tree
        self.sensitive = sensitive
        self.threshold = threshold
        self.losses: list[Loss] = ["tag", "caption", *ENTAILMENT] if losses is None else losses
        self.entailment_weight = entailment_weight
        self.learning_rate = learning_rate
        self.rate_decay = rate_decay
        self.warmup_steps = warmup_steps
        self.weight_decay = weight_decay
        self.precision = precision
        self.write = write
        # These come from `fit` or from a checkpoint.
        self.tagger: Tagger | None = None
        self.backbone: nn.Module | None = None  # only if it is trained
        self.learned: Tree | None = None
        self.background = background_names()

    def setup(self, stage: str) -> None:
        given = self.given  # A slip in its file shows before the long work.
        if self.write:
            self._out.mkdir(parents=True, exist_ok=True)
        if stage == "fit" and self.tagger is None:
            tree = given or from_first(lambda: tree_of(self._data))
            width = self._encoders.embed(tree).descriptions.shape[-1]
            projected = not self.architecture.shares_space
            self._build(tree, width, self._encoders.image_width() if projected else None)

    def get_collate(self) -> Collate:
        return Collate({"images": self._encoders.images})

    def on_train_start(self) -> None:
        self._reading = Reading()

    def training_step(self, batch: Batch) -> Tensor:
        assert self.tagger is not None and self.learned is not None
        tags, tagged = self._reading.true_tags(self.learned, batch, self.device)
        with torch.autocast(self.device.type, enabled=False):  # It is for the backbone alone.
            texts = self._encoders.embed(self.learned)
            captions = self._encoders.captions([sample.caption for sample in batch.samples])
        cones = self.architecture.geometry == "hyperbolic"
        terms = self.tagger.losses(
            self._views(batch),
            texts,
            Targets(tags, tagged, *captions),
            [name for name in self.losses if cones or name not in ENTAILMENT],
        )
        self.tagger.trained |= self._sum_over_ranks(tags.sum(0)) > 0
        losses = self._reduce(terms)
        # DDP waits for every weight's gradient, even one that this batch did not use.
        awaited = (self if self.trainer.world_size > 1 else self.tagger).parameters()
        loss = 0 * torch.stack([weight.sum() for weight in awaited]).sum()
        for name, value in losses.items():  # Equation 11
            loss = loss + (self.entailment_weight if name in ENTAILMENT else 1) * value
        figures = {f"loss/{name}": value for name, value in losses.items()}
        self.log("loss", loss, prog_bar=True, sync_dist=True, batch_size=1)
        self.log_dict(
            figures | {"curvature": self.tagger.curvature()}, sync_dist=True, batch_size=1
        )
        return loss

    def on_train_epoch_end(self) -> None:
        assert self.tagger is not None
        if self.trainer.is_last_batch and not self.tagger.trained.any():
            raise InputError(f"No readable image has a tag of the tree: {HOW_TO_TAG}")

    def on_train_end(self) -> None:
        self._reading.report(self._out)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        assert self.tagger is not None
        backbone = self.backbone.parameters() if self.backbone else []
        scalars = [weight for weight in self.tagger.parameters() if weight.ndim < 2]
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in self.parameters() if weight.ndim >= 2]},
            {"params": [weight for weight in backbone if weight.ndim < 2], "weight_decay": 0},
            {"params": scalars, "weight_decay": 0, "lr": 10 * self.learning_rate},
        ]
        # Lightning refuses to clip gradients for the fused kernel.
        fused = self.device.type == "cuda" and not self.trainer.gradient_clip_val
        optimizer = torch.optim.AdamW(
            groups, self.learning_rate, weight_decay=self.weight_decay, fused=fused or None
        )
        epoch = math.ceil(len(self._data.train_dataloader()) / self.trainer.accumulate_grad_batches)

        def rate(step: int) -> float:
            warmup = min((step + 1) / max(self.warmup_steps, 1), 1)
            return warmup * self.rate_decay ** (step // epoch)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        assert self.learned is not None
        add_header(checkpoint, self.architecture, self.learned, self.background)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        architecture, tree, self.background = read_header(checkpoint)
        vars(self).pop("_encoders", None)
        if not (self._trainer and self.trainer.state.fn == "fit"):
            self.architecture, weights = architecture, checkpoint["state_dict"]
            projection = weights.get("tagger.image_map.weight")
            image_width = None if projection is None else projection.shape[1]
            self._build(tree, weights["tagger.tag_offset"].shape[1], image_width)
        elif (architecture, tree) != (self.architecture, self.learned):
            raise InputError(
                "The checkpoint was trained on another tree or model: resume it with the settings "
                "that it had, or start a new fit."
            )

    def on_validation_start(self) -> None:
        self.scorer = self._make_scorer()
        if self.tagger is None and self.trainer.is_global_zero:
            print("No --ckpt_path was given: this is the untrained tagger.", file=sys.stderr)
        self._evaluation = Evaluation(self.scorer.tree, self.threshold, self.device)

    def validation_step(self, batch: Batch) -> None:
        self._evaluation.add(batch, self.scorer(self._views(batch)))

    def on_validation_epoch_end(self) -> None:
        if self.trainer.state.fn != "fit":
            self.on_test_epoch_end()
        elif not self.trainer.sanity_checking:
            metrics = self._evaluation.compute()
            self.log("val/mAP", metrics.pop("mAP"), prog_bar=True)
            self.log_dict({f"val/{name}": value for name, value in metrics.items()})

    on_test_start = on_validation_start
    test_step = validation_step

    def on_test_epoch_end(self) -> None:
        self.log_dict(self._evaluation.finish(self._out))

    def on_predict_start(self) -> None:
        self.scorer = self._make_scorer()
        self._prediction = Prediction(self.scorer.tree, self.threshold)

    def predict_step(self, batch: Batch) -> None:
        self._prediction.add(batch, self.scorer(self._views(batch)))

    def on_predict_epoch_end(self) -> None:
        self.tagged = tagged = self._prediction.gather()
        if self.write:
            notice = demo.NOTICE if self._data.is_demo else ""
            from_first(lambda: tagged.write(self._out, self._data.source, notice))

    @torch.no_grad()
    def score(self, views: Tensor) -> Tensor:
        """Ready views [B, V, C] → scores [B, T] for `scorer.tree`. It needs no Trainer."""
        self.to(self._encoders.text.device)
        self.scorer = self._make_scorer()
        views = F.normalize(views.to(self.device, torch.float32), dim=-1)
        return self.scorer(views.expand(-1, max(views.shape[1], 2), -1)).cpu()

    @cached_property
    def given(self) -> Tree | None:
        return read_tree(self.tree_file) if self.tree_file else None

    def _build(self, tree: Tree, width: int, image_width: int | None) -> None:
        settings = self.architecture
        self.learned = tree
        self.tagger = Tagger(len(tree), width, image_width, settings.geometry, settings.head)
        if settings.train_backbone:
            self.backbone = Regions(load_backbone(find_model(settings.image_model))).train()

    def _make_scorer(self) -> Scorer:
        tree = self.given or self.learned or default_tree(self.sensitive)
        settings = self.architecture
        in_text_space = settings.shares_space and not settings.train_backbone
        if self.tagger is None and not in_text_space:
            raise InputError(
                f"The backbone {settings.image_model} cannot tag until it is trained: "
                "give a checkpoint, or leave out `backbone` and `train_backbone`."
            )
        embed, encode = self._encoders.embed, self._encoders.encode
        return Scorer(tree, embed, encode, self.tagger, self.learned, in_text_space)

    def _views(self, batch: Batch) -> Tensor:
        """[B, V, C]. B is 0 if no image could be read, and the rank must still take its step."""
        inputs = batch.inputs["images"]
        if not batch.samples:
            width = self.tagger.view_width if self.tagger else 0
            return torch.zeros(0, 2, width, device=self.device)
        if self.backbone is not None:
            pixels = inputs.pixels.to(self.device, non_blocking=True)
            return self.backbone(self._encoders.images.preprocess.normalise(pixels))
        return self._encoders.images.embed(inputs).to(self.device).float()

    def _reduce(self, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        """Alignment losses are summed, and the others averaged.

        Each is scaled so that DDP's mean over the ranks is the loss of their batches joined,
        however the images, tags and captions fall among them.
        """
        counts = torch.tensor([part.numel() for part in terms.values()], device=self.device)
        totals = dict(zip(terms, self._sum_over_ranks(counts).clamp(min=1), strict=True))
        divisors = totals | {"tag": 1, "caption": 1}
        ranks = self.trainer.world_size
        return {name: ranks * part.sum() / divisors[name] for name, part in terms.items()}

    def _sum_over_ranks(self, counts: Tensor) -> Tensor:
        return self.trainer.strategy.reduce(counts, reduce_op="sum")

    @cached_property
    def _encoders(self) -> TaggerEncoders:
        device = self.trainer.strategy.root_device if self._trainer else best_device()
        return TaggerEncoders(self.architecture, self.background, device, self.precision)

    @property
    def _data(self) -> ImageDataModule:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def _out(self) -> Path:
        return Path(self.trainer.default_root_dir)
