"""Scores a backbone that is being fine-tuned, by retrieval among held-out images."""

import logging
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from lightning_app.collectives import broadcast_from_rank_zero
from lightning_app.data.images import UnreadableImageError
from lightning_app.data.sources import Source
from lightning_app.discovery.paper.held_out import MIN_IMAGES, HeldOut, Retrieval
from lightning_app.embedding.preprocess import Preprocess
from lightning_app.modules.keep_best import START, Score

logger = logging.getLogger(__name__)

_BATCH_SIZE = 32


class GCDValidator:
    """The `Validator` of a `GCDModule`. Its `image_count` is 0 if there are too few images.

    Args:
        held_out: The images to validate on.
        source: Where they are read from. Only rank 0 reads them.
        preprocess: The backbone's preprocessing.
        encode: Returns the backbone's features [B, D] for uint8 pixels [B, 3, H, W].
    """

    def __init__(
        self,
        held_out: HeldOut,
        source: Source,
        preprocess: Preprocess,
        encode: Callable[[Tensor], Tensor],
    ) -> None:
        self._preprocess, self._encode = preprocess, encode
        self.image_count = broadcast_from_rank_zero(lambda: self._load(held_out, source))

    def baselines(self) -> tuple[dict[str, Score], str]:
        return {START: self.score()} if self.image_count else {}, START

    def score(self) -> Retrieval:
        def retrieval() -> Retrieval:
            features = [self._encode(pixels).cpu() for pixels in self._pixels.split(_BATCH_SIZE)]
            return Retrieval.of(torch.cat(features), self._classes, self._is_new)

        return broadcast_from_rank_zero(retrieval)

    def is_gain(self, score: Retrieval, baseline: Retrieval) -> bool:
        return score.is_gain_over(baseline)

    def _load(self, held_out: HeldOut, source: Source) -> int:
        images = {}
        for sample in source.fetch(held_out.labels.keys()):
            with suppress(UnreadableImageError):
                images[sample.key] = self._preprocess.resize(sample.decode(at_least=384))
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
