"""Embedding one search query, with as little loading as possible."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from lightning_app.embedding.hub import loading
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.embedding.text_tower import MappedTextTower, load_tokenizer


def load_query_encoder(model: str, runtime: Runtime) -> Callable[[str], Tensor]:
    """Return a function from a text to its unit embedding [D], in float32 on the CPU.

    Args:
        model: A CLIP- or SigLIP-family model, by hub name or folder.
        runtime: Where and how it runs, unless it is a SigLIP 2 model, which runs on the CPU.
    """
    encoder = TextEncoder(model, runtime)
    with loading(pretrained := encoder.pretrained):
        tokenizer = load_tokenizer(pretrained)
        if tokenizer is None:
            return lambda text: encoder([text])[0]
        tower = MappedTextTower(pretrained)
    return lambda text: F.normalize(tower(tokenizer([text], tower.length)))[0]
