"""The contrastive fine-tuning of Generalized Category Discovery (Vaze et al. 2022)."""

import logging
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from lightning import Callback, LightningModule
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import v2

from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.labels import gcd_split, keep_matching, read_labels, require_truth
from lightning_app.data.layouts import published_labels
from lightning_app.data.sources import Source
from lightning_app.datamodules.images import data_of
from lightning_app.datamodules.training import TrainingDataModule
from lightning_app.discovery.paper.contrastive import gcd_losses
from lightning_app.discovery.paper.held_out import HeldOut
from lightning_app.embedding.backbones import load_backbone
from lightning_app.embedding.hub import DEFAULT_SELF_SUPERVISED, find_model
from lightning_app.embedding.preprocess import Preprocess
from lightning_app.embedding.tuned import FORMAT_KEY, FORMAT_VERSION, last_block
from lightning_app.errors import InputError
from lightning_app.files import user_path
from lightning_app.modules.gcd_validation import KeepBestBlock
from lightning_app.modules.tagger_checkpoints import LastCheckpoint
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.vectors.kmeans import UNLABELLED

logger = logging.getLogger(__name__)

_BLANK = Image.new("RGB", (256, 256))
_AUGMENT = v2.Compose([v2.RandomResizedCrop(256, scale=(0.5, 1)), v2.RandomHorizontalFlip()])


@dataclass
class TwoViews:
    """Collates samples into two random augmentations [B, 2, 3, H, W] and classes [B]."""

    preprocess: Preprocess
    classes: Mapping[str, int]
    held_out: Collection[str] = ()  # the keys to leave out

    def __call__(self, samples: Iterable[Sample]) -> tuple[Tensor, Tensor]:
        views, classes = [], []
        for sample in (it for it in samples if it.key not in self.held_out):
            with suppress(UnreadableImageError):  # Discovery lists it in skipped.csv.
                image = sample.decode(at_least=384)
                views.append(torch.stack([self.preprocess(_AUGMENT(image)) for _ in range(2)]))
                classes.append(self.classes.get(sample.key, UNLABELLED))
        if not views:  # Every rank must take a step, so use one blank image, whose loss is 0.
            views, classes = [torch.stack([self.preprocess(_BLANK)] * 2)], [UNLABELLED]
        return torch.stack(views), torch.tensor(classes)


class _GCDCheckpoint(LastCheckpoint):
    file_name = "gcd.ckpt"
    how_to_use = "Use it with"


class GCDModule(LightningModule):
    """Fine-tunes a backbone's last block, for discovery's `checkpoint`.

    Args:
        self_supervised: Any transformers or timm backbone, by hub name or folder.
        labels: A CSV of key,name for some of the images.
        gcd_split: Without `labels`, use the true labels of half the images in half the classes.
            A public data set's subset has its published split.
        supervised_weight: The weight of the SupCon loss. InfoNCE's weight is 1 minus this.
        learning_rate: SGD's initial rate. A cosine schedule lowers it to a thousandth of that.
        seed: For the GCD split. Use the same in discovery, or it is scored on labelled images.
        keep_best: Validate on held-out labelled images, or on `val_images`, and give discovery the
            best epoch's weights. If no epoch is clearly better, those are the pretrained ones.
            None does so given `val_images`, or labels enough to hold out 50 images.
    """

    def __init__(
        self,
        self_supervised: str = DEFAULT_SELF_SUPERVISED,
        labels: str | None = None,
        gcd_split: bool = False,
        supervised_weight: float = 0.35,
        learning_rate: float = 0.1,
        seed: int = 0,
        keep_best: bool | None = False,
    ) -> None:
        super().__init__()
        if not 0 <= supervised_weight <= 1:
            raise InputError(f"supervised_weight must be from 0 to 1, got {supervised_weight}.")
        if not learning_rate >= 0:
            raise InputError("learning_rate must be at least 0.")
        self.save_hyperparameters()
        self.pretrained = find_model(self_supervised)
        self.backbone = load_backbone(self.pretrained).requires_grad_(False).eval()
        self.block = last_block(self.backbone).requires_grad_(True)
        self.preprocess = Preprocess(self.pretrained)
        width = self.backbone(self.preprocess(_BLANK)[None]).pooled.shape[1]
        self.head = nn.Sequential(
            nn.Linear(width, 2048),
            nn.GELU(),
            nn.Linear(2048, 2048),
            nn.GELU(),
            nn.Linear(2048, 256),
        )
        self.strict_loading = False  # Checkpoints leave out the frozen weights.
        self._keeper = KeepBestBlock(self)

    def setup(self, stage: str) -> None:
        data = data_of(self.trainer)
        truth, labels = _truth(data.source), {}
        seed, keep_best = self.hparams["seed"], self.hparams["keep_best"]
        if self.hparams["labels"]:
            labels = keep_matching(read_labels(user_path(self.hparams["labels"])), truth)
        elif self.hparams["gcd_split"]:
            published = published_labels(data.source)
            labels = published or gcd_split(require_truth(truth), seed)
        held_out, left_out = HeldOut.split(labels, seed), set[str]()
        if isinstance(data, TrainingDataModule) and data.val_images and keep_best is not False:
            known = {key: label for key, label in _truth(data.val_source).items() if label}
            self._keeper.validate_on(HeldOut.sample(known, labels.values(), seed), data.val_source)
        elif keep_best or (keep_best is None and held_out.is_reliable):
            labels, left_out = held_out.training_labels(labels), set(held_out.labels)
            self._keeper.validate_on(held_out, data.source)
        elif keep_best is None and self.trainer.is_global_zero:
            logger.info("Too few labels to hold some out: training on all, without validation.")
        class_of = {name: i for i, name in enumerate(sorted(set(map(normalise, labels.values()))))}
        classes = {key: class_of[normalise(name)] for key, name in labels.items()}
        collate = TwoViews(self.preprocess, classes, left_out)
        on_gpu = self.trainer.strategy.root_device.type == "cuda"
        data.load_with(lambda share: share.loader(collate, pin_memory=on_gpu))

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        self.trainer.should_stop |= self._keeper.has_too_few_images
        views, classes = batch
        projections = self.head(self.backbone(views.flatten(0, 1)).pooled)
        info_nce, sup_con = gcd_losses(projections.unflatten(0, (-1, 2)), classes)
        weight = self.hparams["supervised_weight"]
        loss = (1 - weight) * info_nce + weight * sup_con
        losses = {"loss": loss, "InfoNCE": info_nce, "SupCon": sup_con}
        self.log_dict(losses, prog_bar=True, batch_size=len(views))
        return loss

    def configure_optimizers(self) -> OptimizerLRScheduler:
        rate = self.hparams["learning_rate"]
        trained = [*self.block.parameters(), *self.head.parameters()]
        optimizer = torch.optim.SGD(trained, rate, momentum=0.9, weight_decay=5e-5)
        steps = int(self.trainer.estimated_stepping_batches)
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps, rate / 1000)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cosine, "interval": "step"}}

    def configure_callbacks(self) -> list[Callback]:
        # The idle ModelCheckpoint replaces Lightning's default one, whose state older files hold.
        idle = ModelCheckpoint(self.trainer.default_root_dir, save_top_k=0)
        return [self._keeper, idle, _GCDCheckpoint()]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        weights = checkpoint["state_dict"].items()
        checkpoint["state_dict"] = {k: v for k, v in weights if not k.startswith("backbone.")}
        checkpoint[FORMAT_KEY] = FORMAT_VERSION
        self._keeper.save(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if version_1 := checkpoint.pop("imagetaxa_gcd_validation", None):
            epoch, steps = version_1["best_epoch"], checkpoint["global_step"]
            steps_per_epoch = steps // (checkpoint["epoch"] + 1)
            latest = {f"block.{name}": weight for name, weight in version_1["latest"].items()}
            checkpoint["best"] = {"name": f"epoch {epoch}", "step": epoch * steps_per_epoch}
            checkpoint["latest_state_dict"] = checkpoint["state_dict"] | latest
        if self._keeper.image_count and "best" not in checkpoint:
            logger.warning(
                "This fit began without validation, so it was trained on the held-out images too. "
                "Their scores may be too high."
            )
        self._keeper.resume(checkpoint)


def _truth(source: Source) -> dict[str, str | None]:
    """Return the true label, if any, of each image whose file can be read."""
    return {sample.key: sample.label for sample in source.read() if sample.data}
