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

    A SigLIP 2 model runs on the CPU, whatever the runtime.
    """
    encoder = TextEncoder(model, runtime)
    with loading(pretrained := encoder.pretrained):
        tokenizer = load_tokenizer(pretrained)
        if tokenizer is None:
            return lambda text: encoder([text])[0]
        tower = MappedTextTower(pretrained)
    return lambda text: F.normalize(tower(tokenizer([text], tower.length)))[0]
