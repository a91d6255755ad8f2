"""Scores a backbone that is being fine-tuned, by retrieval among held-out images."""

import logging
from contextlib import suppress

import torch

from lightning_app.collectives import broadcast_from_rank_zero
from lightning_app.data.images import UnreadableImageError
from lightning_app.data.sources import Source
from lightning_app.discovery.paper.held_out import MIN_IMAGES, HeldOut, Retrieval
from lightning_app.modules.keep_best import KeepBest

logger = logging.getLogger(__name__)

_BATCH_SIZE = 32


class KeepBestBlock(KeepBest):
    """Keeps the best last block of a `GCDModule`."""

    has_too_few_images = False  # The fit must then stop.

    def validate_on(self, held_out: HeldOut, source: Source) -> None:
        """Read the held-out images on rank 0, and start to watch the block."""
        self.image_count = broadcast_from_rank_zero(lambda: self._load(held_out, source))
        self.has_too_few_images = not self.image_count
        self.watch(torch.nn.ModuleDict({"block": self.module.block}))

    def score(self) -> Retrieval:
        return broadcast_from_rank_zero(self._retrieval)

    def is_gain(self, score: Retrieval, baseline: Retrieval) -> bool:
        return score.is_gain_over(baseline)

    def _retrieval(self) -> Retrieval:
        module, precision, features = self.module, self.module.trainer.precision_plugin, []
        for pixels in self._pixels.split(_BATCH_SIZE):
            inputs = precision.convert_input(module.preprocess.normalise(pixels.to(module.device)))
            with precision.forward_context():
                features.append(module.backbone(inputs).pooled.cpu())
        return Retrieval.of(torch.cat(features), self._classes, self._is_new)

    def _load(self, held_out: HeldOut, source: Source) -> int:
        images = {}
        for sample in source.fetch(held_out.labels.keys()):
            with suppress(UnreadableImageError):
                images[sample.key] = self.module.preprocess.resize(sample.decode(at_least=384))
        readable = HeldOut({key: held_out.labels[key] for key in sorted(images)}, held_out.new)
        if not readable.is_enough:
            logger.warning(
                f"Stopping, as validation needs {MIN_IMAGES} held-out images of two or more "
                "classes: label more images, or give --data.val_images. To train without "
                "validation, use --model.keep_best false."
            )
            return 0
        names = list(readable.labels.values())
        self._pixels = torch.stack([images[key] for key in readable.labels])
        self._classes = torch.tensor(list(map(names.index, names)))
        self._is_new = torch.tensor([name in held_out.new for name in names])
        return len(names)
