"""A transformer layer for inference on a CPU, over memory-mapped weights.

The default models are built from it. That avoids importing transformers, which takes longer than
encoding 30 photos, and lets their linear layers be replaced with quantised ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from lightning_app.embedding.hub import Pretrained

Function = Callable[[Tensor], Tensor]
LINEARS = ("qkv", "out", "fc1", "fc2")
# transformers' defaults for SigLIP, which a saved config leaves out
SIGLIP_DEFAULTS = {
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
}


@dataclass(frozen=True)
class Linear:
    """A float32 linear layer. `gelu` is the approximation of a GELU after it, or "" for no GELU."""

    weight: Tensor
    bias: Tensor
    gelu: str = ""

    def __call__(self, x: Tensor) -> Tensor:
        y = F.linear(x, self.weight, self.bias)
        return F.gelu(y, approximate=self.gelu) if self.gelu else y


@dataclass(frozen=True)
class Norm:
    """A layer normalisation."""

    weight: Tensor
    bias: Tensor
    eps: float

    def __call__(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


class Weights:
    """The tensors of a model whose names start with `prefix`. Each is read when it is used."""

    def __init__(self, pretrained: Pretrained, prefix: str = "") -> None:
        with safe_open(pretrained.weight_files[0], "pt") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            self.stored = {name.removeprefix(prefix): file.get_tensor(name) for name in names}

    def __getitem__(self, name: str) -> Tensor:
        return self.stored[name].float()

    def linear(self, *names: str, gelu: str = "") -> Linear:
        """Return a linear layer, or one that concatenates the outputs of several."""
        parts = [[self[f"{name}.{kind}"] for name in names] for kind in ("weight", "bias")]
        weight, bias = (torch.cat(part) if len(names) > 1 else part[0] for part in parts)
        return Linear(weight, bias, gelu)

    def norm(self, name: str, eps: float) -> Norm:
        return Norm(self[f"{name}.weight"], self[f"{name}.bias"], eps)


@dataclass(frozen=True)
class Layer:
    """A pre-norm layer for float32 tokens [B, T, C]."""

    norm1: Norm
    qkv: Function
    out: Function
    norm2: Norm
    fc1: Function
    fc2: Function
    heads: int

    def __call__(self, x: Tensor, outputs: slice = slice(None)) -> Tensor:
        """Return the layer's output for the tokens in `outputs`, which attend to all the tokens."""
        projected, x = self.project(x), x[:, outputs]
        attended = torch.empty(x.shape)
        # One input at a time stays in the processor's cache, and rounds the same in any batch.
        for row, (query, key, value) in enumerate(projected):
            heads = _attend(query[:, outputs], key, value)
            attended[row].unflatten(1, (self.heads, -1)).copy_(heads.transpose(0, 1))
        return self.add_mlp(self.add_attention(x, attended))

    def project(self, x: Tensor) -> Tensor:
        """Return the queries, keys and values [B, 3, heads, T, C / heads]."""
        return self.qkv(self.norm1(x)).unflatten(2, (3, self.heads, -1)).permute(0, 2, 3, 1, 4)

    def add_attention(self, x: Tensor, attended: Tensor) -> Tensor:
        """Return `x` plus the projection of the attention's result [B, T, C]."""
        return self.out(attended).float().add_(x)

    def add_mlp(self, x: Tensor) -> Tensor:
        """Return `x` plus the MLP's output."""
        return self.fc2(self.fc1(self.norm2(x))).float().add_(x)

    def convert(self, function: Callable[[str, Any], Function]) -> Self:
        """Return a copy with `function(name, linear)` for each linear."""
        linears: Any = {name: function(name, getattr(self, name)) for name in LINEARS}
        return replace(self, **linears)


def attention_weights(query: Tensor, key: Tensor) -> Tensor:
    """Return the weights [heads, Q, T] of queries [heads, Q, D] on keys [heads, T, D]."""
    return (query.contiguous() * query.shape[-1] ** -0.5 @ key.mT.contiguous()).softmax(-1)


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Compute attention. PyTorch's fused kernel is faster in float32, and slower in bfloat16."""
    if query.dtype == torch.float32:
        return F.scaled_dot_product_attention(query[None], key[None], value[None])[0]
    return attention_weights(query, key) @ value.contiguous()


def siglip_layers(weights: Weights, config: dict[str, Any]) -> list[Layer]:
    """Return the layers of one of SigLIP's towers."""
    return [
        Layer(
            weights.norm(f"{name}.layer_norm1", config["layer_norm_eps"]),
            weights.linear(*(f"{name}.self_attn.{part}_proj" for part in "qkv")),
            weights.linear(f"{name}.self_attn.out_proj"),
            weights.norm(f"{name}.layer_norm2", config["layer_norm_eps"]),
            weights.linear(f"{name}.mlp.fc1", gelu="tanh"),
            weights.linear(f"{name}.mlp.fc2"),
            config["num_attention_heads"],
        )
        for name in map("encoder.layers.{}".format, range(config["num_hidden_layers"]))
    ]
