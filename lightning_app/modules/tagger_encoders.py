"""The tagger's pretrained side. None of it is in a checkpoint, or loaded before it is needed."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lightning_app.encoders.backbones import require_text_tower
from lightning_app.encoders.index import embed_texts
from lightning_app.encoders.precision import Precision
from lightning_app.encoders.regions import PixelEncoder, RegionEncoder
from lightning_app.encoders.text import TextEncoder
from lightning_app.modules.collectives import from_first, gather_to_first
from lightning_app.modules.tagger_checkpoints import Architecture
from lightning_app.tagging.scoring import embed_tree


class TaggerEncoders:
    def __init__(
        self,
        architecture: Architecture,
        background: Sequence[str],
        device: torch.device,
        precision: Precision,
    ) -> None:
        self.text = TextEncoder(architecture.vision_language, device, precision)
        require_text_tower(self.text.pretrained)
        model, trained = architecture.image_model, architecture.train_backbone
        self.images = (
            PixelEncoder(model, device) if trained else RegionEncoder(model, device, precision)
        )
        self.embed = cache(partial(embed_tree, background=background, encoder=self.text))

    def encode(self, texts: list[str]) -> Tensor:
        """Unit vectors [len(texts), D], on the encoders' device."""
        return embed_texts(self.text, texts, "tags").to(self.text.device)

    def captions(self, captions: Sequence[str | None]) -> tuple[Tensor, Tensor]:
        """The distinct captions of all the ranks [C, D], and each given one's row there, or -1."""
        own = [caption for caption in captions if caption]
        vectors = list(self.text(own, "captions").numpy()) if own else []
        gathered = gather_to_first(list(zip(own, vectors, strict=True)))
        known = from_first(lambda: dict(gathered))
        rows = {caption: row for row, caption in enumerate(sorted(known))}
        device = self.text.device
        return (
            torch.tensor(np.array([known[caption] for caption in rows]), device=device),
            torch.tensor([rows[text] if text else -1 for text in captions], device=device).long(),
        )

    @torch.no_grad()
    def image_width(self) -> int:
        pixels = self.images.preprocess(Image.new("RGB", (224, 224)))[None]
        return self.images.load().eval()(pixels).shape[-1]
