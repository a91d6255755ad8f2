"""SigLIP 2's text tower and tokenizer, written out for inference on a CPU.

Importing transformers and building its tokenizer takes as long as encoding a hundred texts.
"""

from collections.abc import Sequence

import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from lightning_app.embedding.fused import pack
from lightning_app.embedding.hub import Pretrained, loading
from lightning_app.embedding.threads import chunk_threads, in_threads
from lightning_app.embedding.transformer import SIGLIP_DEFAULTS, Layer, Weights, siglip_layers


class MappedTextTower:
    """SigLIP's text tower in float32. It reads only the weights that a text needs."""

    def __init__(self, pretrained: Pretrained) -> None:
        config = SIGLIP_DEFAULTS | pretrained.config["text_config"]
        weights = Weights(pretrained, "text_model.")
        self._words = weights.stored["embeddings.token_embedding.weight"]
        self._positions = weights["embeddings.position_embedding.weight"]
        self._norm = weights.norm("final_layer_norm", config["layer_norm_eps"])
        self._head = weights.linear("head")
        self.layers = siglip_layers(weights, config)
        self.length = len(self._positions)  # in tokens, including padding

    def __call__(
        self, tokens: Tensor | Sequence[int], layers: Sequence[Layer] | None = None
    ) -> Tensor:
        """Embed padded texts [..., length] as [..., D], not normalised, with any other `layers`."""
        tokens = torch.as_tensor(tokens)
        x = self.embed(tokens.view(-1, self.length))
        *others, last = layers or self.layers
        for layer in others:
            x = layer(x)
        return self.pool(last(x, slice(-1, None))).view(*tokens.shape[:-1], -1)

    def embed(self, tokens: Tensor, positions: Tensor | slice = slice(None)) -> Tensor:
        """Return the first layer's input [B, positions, C] for padded texts [B, length]."""
        return self._words[tokens[:, positions]] + self._positions[positions]

    def pool(self, x: Tensor) -> Tensor:
        """Return the embeddings [B, D], from the last layer's output [B, T, C]."""
        return self._head(self._norm(x[:, -1]))


class Tokenizer:
    """SigLIP 2's tokenizer. `padding` is the token that fills a text up."""

    def __init__(self, pieces: SentencePieceProcessor) -> None:
        self._pieces = pieces
        self.padding: int = pieces.pad_id()

    def __call__(self, texts: Sequence[str], length: int) -> Tensor:
        """Return the tokens [len(texts), length] of the lower-cased texts, cut or padded."""
        end, fill = [self._pieces.eos_id()], [self.padding] * length
        rows = (self._pieces.encode(text.lower())[: length - 1] for text in texts)
        return torch.tensor([(row + end + fill)[:length] for row in rows])


class PackedTextTower:
    """Embeds texts exactly with SigLIP 2, with oneDNN's packed weights and products in `dtype`."""

    def __init__(self, pretrained: Pretrained, dtype: torch.dtype) -> None:
        with loading(pretrained):
            if (tokenizer := load_tokenizer(pretrained)) is None:
                raise ValueError("its files are not laid out as SigLIP 2's")
            self.mapped, self.tokenizer, self.dtype = MappedTextTower(pretrained), tokenizer, dtype
        self.layers = [it.convert(lambda _, part: pack(part, dtype)) for it in self.mapped.layers]

    def __call__(self, texts: list[str]) -> Tensor:
        """Return the texts' embeddings [len(texts), D], not normalised."""
        threads = min(chunk_threads(), len(texts))
        chunks = self.tokenize(texts).tensor_split(threads)
        return torch.cat(in_threads(lambda part: self.mapped(part, self.layers), chunks, threads))

    def tokenize(self, texts: Sequence[str]) -> Tensor:
        """Return the padded texts [len(texts), length]."""
        return self.tokenizer(texts, self.mapped.length)


def has_siglip2_layout(pretrained: Pretrained) -> bool:
    """Return whether a model's files are laid out as those of Google's SigLIP 2."""
    files = [pretrained.folder / name for name in ("tokenizer.model", "tokenizer_config.json")]
    config = SIGLIP_DEFAULTS | pretrained.config.get("text_config", {})
    return (
        pretrained.config.get("model_type") in {"siglip", "siglip2"}
        and config["hidden_act"] == SIGLIP_DEFAULTS["hidden_act"]
        and [path.name for path in pretrained.weight_files] == ["model.safetensors"]
        and all(path.is_file() for path in files)
        and b'"GemmaTokenizer"' in files[1].read_bytes()
    )


def load_tokenizer(pretrained: Pretrained) -> Tokenizer | None:
    """Load a model's tokenizer if it is SigLIP 2's, or return None."""
    if not has_siglip2_layout(pretrained):
        return None
    config = pretrained.config["text_config"]
    pieces = SentencePieceProcessor(
        model_proto=(pretrained.folder / "tokenizer.model").read_bytes()
    )
    # Tokens that were added in fine-tuning are not in this file.
    return Tokenizer(pieces) if len(pieces) == config.get("vocab_size") else None
