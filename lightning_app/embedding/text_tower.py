"""SigLIP 2's text tower on a CPU, which holds one layer's weights in memory at a time.

It starts in a fraction of the time that transformers or OpenVINO take, and in a fifth of their
memory. It is not in int8, which would confuse close names.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
import torch.nn.functional as F
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from lightning_app.embedding.hub import Pretrained, loading
from lightning_app.embedding.threads import chunk_threads, in_threads
from lightning_app.embedding.weights import TowerWeights

_CHUNK_TEXTS = 8


class StreamedTextTower:
    """Embeds texts as [len(texts), D], not normalised, with products in `dtype`."""

    def __init__(self, pretrained: Pretrained, dtype: torch.dtype) -> None:
        self._weights, self._dtype = TowerWeights(pretrained, "text"), dtype
        with loading(pretrained):
            self._positions = self._weights.tensor("embeddings.position_embedding.weight")
            pieces = (pretrained.folder / "tokenizer.model").read_bytes()
            self._pieces = SentencePieceProcessor(model_proto=pieces)

    def tokenize(self, text: str) -> list[int]:
        """Return the lower-cased text's tokens, cut to the tower's length T but not padded."""
        tokens = self._pieces.encode(text.lower())[: len(self._positions) - 1]
        return [*tokens, self._pieces.eos_id()]

    def embed_words(self, texts: Sequence[str]) -> Tensor:
        """Return the first layer's input [len(texts), T, C]."""
        length, padding = len(self._positions), self._pieces.pad_id()
        rows = [row + [padding] * (length - len(row)) for row in map(self.tokenize, texts)]
        words = self._weights.tensor("embeddings.token_embedding.weight")[torch.tensor(rows)]
        return words + self._positions

    def __call__(self, texts: list[str]) -> Tensor:
        chunks: Sequence[Tensor] = self.embed_words(texts).split(_CHUNK_TEXTS)
        layers = self._weights.config["num_hidden_layers"]
        for index in range(layers):
            # Only the last position of the last layer's output is needed.
            outputs = slice(-1 if index == layers - 1 else 0, None)
            read = cache(partial(self._read, index))  # All chunks share this layer's weights.
            layer = partial(self._layer, read, outputs)
            chunks = in_threads(layer, chunks, min(chunk_threads(), len(chunks)))
        last = self._norm(torch.cat(list(chunks))[:, -1], self._weights.pair("final_layer_norm"))
        return F.linear(last, *self._weights.pair("head"))

    def _read(self, index: int, part: str) -> list[Tensor]:
        """Return the weight and bias of a layer's part. Normalisations stay in float32."""
        dtype = torch.float32 if "norm" in part else self._dtype
        return [it.to(dtype) for it in self._weights.pair(f"encoder.layers.{index}.{part}")]

    def _layer(self, read: Callable[[str], list[Tensor]], outputs: slice, x: Tensor) -> Tensor:
        """Apply a transformer layer to `x` [B, T, C], and return only the positions `outputs`."""
        heads = self._weights.config["num_attention_heads"]
        normalised = self._norm(x, read("layer_norm1")).to(self._dtype)
        projected = (F.linear(normalised, *read(f"self_attn.{part}_proj")) for part in "qkv")
        query, key, value = (it.unflatten(2, (heads, -1)).transpose(1, 2) for it in projected)
        attended = F.scaled_dot_product_attention(query[:, :, outputs], key, value)
        attended = attended.transpose(1, 2).flatten(2)
        x = x[:, outputs] + F.linear(attended, *read("self_attn.out_proj"))

        normalised = self._norm(x, read("layer_norm2")).to(self._dtype)
        hidden = F.gelu(F.linear(normalised, *read("mlp.fc1")), approximate="tanh")
        return x + F.linear(hidden, *read("mlp.fc2"))

    def _norm(self, x: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        scale, shift = parameters
        return F.layer_norm(x, scale.shape, scale, shift, self._weights.config["layer_norm_eps"])
