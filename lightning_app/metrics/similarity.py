"""Semantic similarity, from CaSED (Conti et al. 2023). Unlike Soft-sACC, it needs no WordNet."""

import logging
import os
from collections.abc import Iterable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.embedding.backbones import quiet_transformers
from lightning_app.embedding.hub import find_model, loading
from lightning_app.errors import InputError
from lightning_app.metrics.semantic import SemanticAccuracy
from lightning_app.strings import as_utf8

log = logging.getLogger(__name__)

_BATCH_SIZE = 256


class SemanticSimilarity(SemanticAccuracy):
    """The mean cosine between the predicted and the true names, given `embed_names` of them all."""

    def __init__(self, embeddings: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.embeddings = embeddings

    def _score(self, predicted: str, true: str) -> float:
        return float(self.embeddings[predicted] @ self.embeddings[true])


def sentence_model() -> str:
    """Return the model's name or folder. It is empty if the user has turned the metric off."""
    return os.environ.get("IMAGETAXA_SENTENCE_MODEL", "sentence-transformers/all-MiniLM-L6-v2")


@torch.no_grad()
def embed_names(names: Iterable[str]) -> dict[str, Tensor] | None:
    """Return each name's mean token embedding, of unit length. None if the model cannot be had."""
    from transformers import AutoModel, AutoTokenizer

    try:
        with loading(pretrained := find_model(sentence_model())), quiet_transformers():
            tokenizer = AutoTokenizer.from_pretrained(pretrained.folder)
            encoder = AutoModel.from_pretrained(pretrained.folder)
    except InputError as error:
        log.warning("The semantic similarity is absent. %s", error)
        return None

    texts, vectors = sorted(set(names)), list[Tensor]()
    for start in range(0, len(texts), _BATCH_SIZE):
        batch = [as_utf8(text) for text in texts[start : start + _BATCH_SIZE]]
        tokens = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        states = encoder(**tokens).last_hidden_state
        vectors += F.normalize((states * tokens["attention_mask"][..., None]).sum(1).float())
    return dict(zip(texts, vectors, strict=True))
