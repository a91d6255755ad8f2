"""Embedding a few of a source's images, chosen by key."""

import torch
from torch import Tensor

from lightning_app.data.base import SelectedImages
from lightning_app.data.sources import Source
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.stage import embed
from lightning_app.errors import InputError


def embed_chosen(source: Source, keys: list[str], encoder: ImageEncoder) -> Tensor:
    """Return the embeddings [len(keys), D] of images that were readable earlier in the run."""
    chosen = SelectedImages(source, keys)
    found: dict[str, Tensor] = {}
    for batch in embed(chosen, {"only": encoder}).with_progress("Embedding typical images"):
        found.update(zip((it.key for it in batch.samples), batch.embeddings["only"], strict=True))
    if missing := [key for key in keys if key not in found]:
        raise InputError(f"{missing[0]} changed or disappeared during the run: run it again.")
    return torch.stack([found[key] for key in keys])
