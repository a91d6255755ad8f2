"""Validating a backbone's fine-tuned block, and keeping its best weights."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from lightning_app.collectives import broadcast_from_rank_zero
from lightning_app.data.images import UnreadableImageError
from lightning_app.data.sources import Source
from lightning_app.discovery.held_out import MIN_IMAGES, HeldOut, Retrieval
from lightning_app.embedding.preprocess import Preprocess

STATE_KEY = "imagetaxa_gcd_validation"
_BATCH_SIZE = 32

Weights = dict[str, Tensor]


class KeepBest(Callback):
    """Scores the block on held-out images after each epoch, and at the start.

    A checkpoint's `block` holds the best weights, which discovery loads. They are the pretrained
    ones until an epoch is clearly better. The latest weights are stored too, for resuming.

    Args:
        block: The part of the backbone that is trained, with its pretrained weights.
        encode: Returns the backbone's features [B, D] for uint8 pixels [B, 3, H, W].
        preprocess: The backbone's preprocessing.
    """

    def __init__(
        self, block: nn.Module, encode: Callable[[Tensor], Tensor], preprocess: Preprocess
    ) -> None:
        self._block, self._encode, self._preprocess = block, encode, preprocess
        self._pretrained = self._best_weights = _copy(block)
        self._best_epoch = 0  # counted from 1, so that 0 is the pretrained model
        self._scores: tuple[Retrieval, Retrieval] | None = None  # of the pretrained and the best
        self._latest: Retrieval | None = None

    def load_images(self, held_out: HeldOut, source: Source) -> None:
        """Read the images to validate on. Only rank 0 needs them."""
        images = {}
        for sample in source.fetch(held_out.labels.keys()):
            with suppress(UnreadableImageError):
                images[sample.key] = self._preprocess.resize(sample.decode(at_least=384))
        readable = HeldOut({key: held_out.labels[key] for key in sorted(images)}, held_out.new)
        self._pixels = [images[key] for key in readable.labels] if readable.is_enough else []
        names = list(readable.labels.values())
        self._classes = torch.tensor(list(map(names.index, names)))
        self._is_new = torch.tensor([name in held_out.new for name in names])

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not broadcast_from_rank_zero(lambda: bool(self._pixels)):
            if trainer.is_global_zero:
                print(
                    f"Stopping, as validation needs {MIN_IMAGES} held-out images of two or more "
                    "classes: label more images, or give --data.val_images. To train without "
                    "validation, use --model.keep_best false.",
                    file=sys.stderr,
                )
            return
        best = start = self._score(self._pretrained)
        if self._best_epoch and not (best := self._score(self._best_weights)).is_gain_over(start):
            # The fit was resumed with other labels or images.
            self._best_weights, self._best_epoch, best = self._pretrained, 0, start
        self._scores = start, best

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        # Lightning's own validation would come after the checkpoint of this step is saved.
        if self._scores is None:
            trainer.should_stop = True
        elif (
            trainer.is_last_batch or trainer.should_stop or trainer.global_step == trainer.max_steps
        ):
            (start, best), latest = self._scores, self._score(weights := _copy(self._block))
            pl_module.log("val/mAP", latest.mean, prog_bar=True, batch_size=1)
            if latest.mean > best.mean and latest.is_gain_over(start):
                self._best_weights, self._best_epoch = weights, trainer.current_epoch + 1
                self._scores = start, latest
            self._latest = latest

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            print(self._summary())

    def save(self, checkpoint: dict[str, Any]) -> None:
        """Put the best weights in a checkpoint, and move the latest ones aside."""
        checkpoint[STATE_KEY] = {"best_epoch": self._best_epoch, "latest": _copy(self._block)}
        checkpoint["state_dict"] |= _prefixed(self._best_weights)

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Take the best weights from a checkpoint that `save` wrote."""
        self._best_epoch = checkpoint[STATE_KEY]["best_epoch"]
        weights = checkpoint["state_dict"]
        self._best_weights = {name: weights[f"block.{name}"].cpu() for name in self._pretrained}

    def _score(self, weights: Weights) -> Retrieval:
        """Score the backbone with these weights in its block. Every rank must call it."""

        @torch.no_grad()
        def score() -> Retrieval:
            current = _copy(self._block)
            self._block.load_state_dict(weights)
            starts = range(0, len(self._pixels), _BATCH_SIZE)
            batches = (torch.stack(self._pixels[start : start + _BATCH_SIZE]) for start in starts)
            features = torch.cat([self._encode(pixels).cpu() for pixels in batches])
            self._block.load_state_dict(current)
            return Retrieval.of(features, self._classes, self._is_new)

        return broadcast_from_rank_zero(score)

    def _summary(self) -> str:
        if self._scores is None:
            return "Nothing could be validated, so the checkpoint keeps its starting weights."
        start, best = self._scores
        before = (
            f"Retrieval mAP on {len(start.precision):,} held-out images: {start.mean:.4f} before"
        )
        if self._best_epoch:
            return (
                f"{before} fine-tuning, and {best.mean:.4f} after epoch {self._best_epoch}. "
                "The checkpoint keeps that epoch."
            )
        after = f", and {self._latest.mean:.4f} at the end" if self._latest else ""
        return (
            f"{before} fine-tuning{after}. No epoch was clearly better on them without harm to "
            "new classes, so the checkpoint keeps the pretrained weights."
        )


def resume_latest(checkpoint: dict[str, Any]) -> None:
    """Put the latest weights of a validated fit back in its checkpoint's `block`."""
    checkpoint["state_dict"] |= _prefixed(checkpoint[STATE_KEY]["latest"])


def _copy(block: nn.Module) -> Weights:
    return {name: weight.to("cpu", copy=True) for name, weight in block.state_dict().items()}


def _prefixed(weights: Weights) -> Weights:
    return {f"block.{name}": weight for name, weight in weights.items()}
