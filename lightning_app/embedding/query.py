"""Embedding one search query, with as little loading as possible.

Importing transformers and building SigLIP 2's tokenizer takes many times longer than running its
text tower once. So that tower is written out here, over the memory-mapped weights.
"""

from collections.abc import Callable, Sequence

import torch.nn.functional as F
from safetensors import safe_open
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from lightning_app.embedding.hub import Pretrained, loading
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder

# transformers' defaults, which a saved config leaves out
_DEFAULTS = {
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
}


def load_query_encoder(model: str, runtime: Runtime) -> Callable[[str], Tensor]:
    """Return a function from a text to its unit embedding [D], in float32 on the CPU.

    Args:
        model: A CLIP- or SigLIP-family model, by hub name or folder.
        runtime: Where and how it runs, unless it is a SigLIP 2 model, which runs on the CPU.
    """
    encoder = TextEncoder(model, runtime)
    with loading(pretrained := encoder.pretrained):
        tokenizer = _siglip2_tokenizer(pretrained)
        if tokenizer is None:
            return lambda text: encoder([text])[0]
        tower = MappedTextTower(pretrained)

    def encode(text: str) -> Tensor:
        tokens = [*tokenizer.encode(text.lower())[: tower.length - 1], tokenizer.eos_id()]
        return F.normalize(
            tower(tokens + [tokenizer.pad_id()] * (tower.length - len(tokens))), dim=0
        )

    return encode


class MappedTextTower:
    """SigLIP's text tower in float32. It reads only the weights that a text needs.

    Attributes:
        length: The number of tokens that it takes, including padding.
    """

    def __init__(self, pretrained: Pretrained) -> None:
        self._config = _DEFAULTS | pretrained.config["text_config"]
        with safe_open(pretrained.weight_files[0], "pt") as file:
            names = [name for name in file.keys() if name.startswith("text_model.")]  # noqa: SIM118
            self._weights = {name.partition(".")[2]: file.get_tensor(name) for name in names}
        self._positions = self._weights["embeddings.position_embedding.weight"].float()
        self.length = len(self._positions)

    def __call__(self, tokens: Sequence[int]) -> Tensor:
        """Return the embedding [D] of one padded text, not normalised."""
        x = self._weights["embeddings.token_embedding.weight"][list(tokens)] + self._positions
        for index in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layers.{index}"
            x = x + self._attend(f"{layer}.self_attn", self._norm(f"{layer}.layer_norm1", x))
            hidden = self._linear(f"{layer}.mlp.fc1", self._norm(f"{layer}.layer_norm2", x))
            x = x + self._linear(f"{layer}.mlp.fc2", F.gelu(hidden, approximate="tanh"))
        return self._linear("head", self._norm("final_layer_norm", x[-1]))

    def _attend(self, name: str, x: Tensor) -> Tensor:
        heads = (self._config["num_attention_heads"], -1)
        query, key, value = (
            self._linear(f"{name}.{part}_proj", x).unflatten(1, heads).transpose(0, 1)
            for part in "qkv"
        )
        attended = F.scaled_dot_product_attention(query, key, value)
        return self._linear(f"{name}.out_proj", attended.transpose(0, 1).flatten(1))

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, *self._weight_and_bias(name))

    def _norm(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self._weight_and_bias(name)
        return F.layer_norm(x, weight.shape, weight, bias, self._config["layer_norm_eps"])

    def _weight_and_bias(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"].float(), self._weights[f"{name}.bias"].float()


def _siglip2_tokenizer(pretrained: Pretrained) -> SentencePieceProcessor | None:
    """Load a model's tokenizer if the model is laid out as Google's SigLIP 2, or return None."""
    files = [pretrained.folder / name for name in ("tokenizer.model", "tokenizer_config.json")]
    config = _DEFAULTS | pretrained.config.get("text_config", {})
    if (
        pretrained.config.get("model_type") not in {"siglip", "siglip2"}
        or config["hidden_act"] != _DEFAULTS["hidden_act"]
        or [path.name for path in pretrained.weight_files] != ["model.safetensors"]
        or not all(path.is_file() for path in files)
        or b'"GemmaTokenizer"' not in files[1].read_bytes()
    ):
        return None
    tokenizer = SentencePieceProcessor(model_proto=files[0].read_bytes())
    # Tokens that were added in fine-tuning are not in this file.
    return tokenizer if len(tokenizer) == config.get("vocab_size") else None
