"""SigLIP 2's text tower and tokenizer, without the seconds that transformers takes to load them."""

from collections.abc import Sequence

import torch
from safetensors import safe_open
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from lightning_app.embedding.compiled import graphs
from lightning_app.embedding.compiled.layers import GraphBuilder
from lightning_app.embedding.compiled.tower import CompiledGraph
from lightning_app.embedding.hub import Pretrained, loading
from lightning_app.embedding.threads import chunk_threads, in_threads

_CHUNK_TEXTS = 4


class Words:
    """The text tower's tokenizer and input layer. It reads only the weights that a text needs."""

    def __init__(self, pretrained: Pretrained) -> None:
        with loading(pretrained), safe_open(pretrained.weight_files[0], "pt") as file:
            self._table = file.get_tensor("text_model.embeddings.token_embedding.weight")
            self._positions = file.get_tensor("text_model.embeddings.position_embedding.weight")
            pieces = (pretrained.folder / "tokenizer.model").read_bytes()
            self._pieces = SentencePieceProcessor(model_proto=pieces)

    def tokenize(self, text: str) -> list[int]:
        """Return the lower-cased text's tokens, cut to the tower's length T but not padded."""
        tokens = self._pieces.encode(text.lower())[: len(self._positions) - 1]
        return [*tokens, self._pieces.eos_id()]

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """Return the first layer's input [len(texts), T, C]."""
        length, padding = len(self._positions), self._pieces.pad_id()
        rows = [row + [padding] * (length - len(row)) for row in map(self.tokenize, texts)]
        return self._table[torch.tensor(rows)] + self._positions


class CompiledTextTower:
    """Embeds texts as [len(texts), D], not normalised. int8 would confuse close names."""

    def __init__(self, pretrained: Pretrained, dtype: torch.dtype) -> None:
        with loading(pretrained):
            graph = graphs.siglip_text(GraphBuilder(pretrained, "text", is_exact=True))
        self._words, self._graph = Words(pretrained), CompiledGraph(graph, dtype)

    def __call__(self, texts: list[str]) -> Tensor:
        outputs = in_threads(self._graph, self._words(texts).split(_CHUNK_TEXTS), chunk_threads())
        return torch.cat([embeddings for (embeddings,) in outputs])
