"""The tagger's pretrained encoders. They are not saved in checkpoints, and load on first use."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lightning_app.collectives import gather_to_all_ranks
from lightning_app.embedding.backbones import load_backbone
from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.regions import PixelEncoder, RegionEncoder, Regions
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch
from lightning_app.embedding.text import TextEncoder
from lightning_app.tagging.checkpoint import Architecture, TrainedTagger
from lightning_app.tagging.scoring import embed_tree


class TaggerEncoders:
    """The text and image encoders of an architecture.

    The `background` names are general ones that compete with a trained tagger's tags.
    """

    def __init__(
        self,
        architecture: Architecture,
        background: Sequence[str],
        runtime: Runtime,
        cache_regions: bool = True,
    ) -> None:
        self.architecture, self.device = architecture, runtime.device
        self.text = TextEncoder(architecture.vision_language, runtime)
        self.image = (
            PixelEncoder(architecture.image_model, runtime, architecture.whole_image)
            if architecture.train_backbone
            else RegionEncoder(architecture.image_model, runtime, cache_regions)
        )
        self.embed_tree = cache(partial(embed_tree, background=background, encoder=self.text))

    def views(self, batch: Batch, trained: TrainedTagger | None) -> Tensor:
        """Return a batch's views [B, V, C] on the device: each whole image, then its regions.

        `batch` comes from `embed(source, {"views": self.image})`. If the backbone is being trained,
        the batch holds pixels, and the backbone is run here.
        """
        if not batch.samples:  # No image was readable, but the rank must still take its step.
            width = trained.tagger.view_width if trained else 0
            return torch.zeros(0, 2, width, device=self.device)
        encoded = batch.embeddings["views"].to(self.device, non_blocking=True)
        if trained and trained.backbone is not None:
            return trained.backbone(self.image.preprocess.normalise(encoded))
        return encoded.float()

    def encode(self, texts: list[str]) -> Tensor:
        """Embed texts as unit vectors [len(texts), D], on the encoders' device."""
        return embed_texts(self.text, texts, "tags").to(self.text.device)

    def captions(self, captions: Sequence[str | None]) -> tuple[Tensor, Tensor]:
        """Embed a batch's captions, and share them between the ranks. Every rank must call it.

        Returns:
            The embeddings [C, D] of all the ranks' distinct captions, and the row [B] of each given
            caption among them, or -1 for an image with no caption.
        """
        local = [caption for caption in captions if caption]
        vectors = list(self.text(local, "captions").numpy()) if local else []
        embeddings = dict(gather_to_all_ranks(list(zip(local, vectors, strict=True))))
        rows = {caption: row for row, caption in enumerate(sorted(embeddings))}
        device = self.text.device
        stacked = np.array([embeddings[caption] for caption in rows], np.float32)
        return (
            torch.from_numpy(stacked).to(device),
            torch.tensor([rows[text] if text else -1 for text in captions], device=device).long(),
        )

    @torch.no_grad()
    def image_width(self) -> int:
        """Measure the width of the image model's views, by running it once."""
        pixels = self.image.preprocess(Image.new("RGB", (224, 224)))[None]
        return Regions(load_backbone(self.image.pretrained)).eval()(pixels).shape[-1]
