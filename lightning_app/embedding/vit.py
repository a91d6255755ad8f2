"""The image towers of SigLIP and DINOv2, written out for inference on a CPU.

Floating-point products are computed one image at a time, since their rounding depends on their
shape. So, once its layers are in int8, a tower gives an image the same result in any batch.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_app.embedding.features import Features, pool_cells
from lightning_app.embedding.fused import pack
from lightning_app.embedding.hub import Pretrained
from lightning_app.embedding.int8 import Calibration, quantise
from lightning_app.embedding.transformer import (
    SIGLIP_DEFAULTS,
    Layer,
    Linear,
    Weights,
    siglip_layers,
)


class ImageTower(nn.Module):
    """A backbone from float32 pixels [B, 3, H, W] to `Features`. It is exact when it is loaded."""

    layers: list[Layer]

    def __init__(self, weights: Weights, convolution: str) -> None:
        super().__init__()
        kernel, bias = weights[f"{convolution}.weight"], weights[f"{convolution}.bias"]
        self.patch_size = kernel.shape[-1]
        self.linears: dict[str, Any] = {"patches": Linear(kernel.flatten(1), bias)}

    def approximate(self, calibration: Calibration, dtype: torch.dtype) -> None:
        """Switch the layers' linear parts to int8, and most other products to `dtype`."""
        self.layers = quantise(self.layers, calibration, dtype)
        self.linears = {name: pack(linear, dtype) for name, linear in self.linears.items()}

    def pooled_and_cells(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Embed whole images [B, D] and their grid cells [B, cells, D]."""
        raise NotImplementedError

    def embed_patches(self, pixels: Tensor) -> Tensor:
        """Return the patches' tokens [B, P, C], without their positions."""
        size = self.patch_size
        grid = pixels.unfold(2, size, size).unfold(3, size, size)
        patches = grid.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
        return _for_each(self.linears["patches"], patches).float()


class SiglipTower(ImageTower):
    """SigLIP's image tower."""

    def __init__(self, pretrained: Pretrained) -> None:
        config = SIGLIP_DEFAULTS | pretrained.config["vision_config"]
        weights, eps = Weights(pretrained, "vision_model."), config["layer_norm_eps"]
        super().__init__(weights, "embeddings.patch_embedding")
        self.positions = weights["embeddings.position_embedding.weight"]
        self.layers = siglip_layers(weights, config)
        self.norm = weights.norm("post_layernorm", eps)

        # The pooling head's only query is a constant, so it is folded into the key projection.
        stacked = (weights[f"head.attention.in_proj_{kind}"] for kind in ("weight", "bias"))
        query, key, self.value = map(Linear, *(tensor.chunk(3) for tensor in stacked))
        probe = query(weights["head.probe"]).view(config["num_attention_heads"], 1, -1)
        keys = key.weight.unflatten(0, (len(probe), -1))
        self.probes = (probe @ keys)[:, 0] / math.sqrt(probe.shape[2])
        self.head_norm = weights.norm("head.layernorm", eps)
        self.linears |= {
            "value": self.value,
            "out": weights.linear("head.attention.out_proj"),
            "fc1": weights.linear("head.mlp.fc1", gelu="tanh"),
            "fc2": weights.linear("head.mlp.fc2"),
        }

    def forward(self, pixels: Tensor) -> Features:
        x = self.embed_patches(pixels) + self.positions
        for layer in self.layers:
            x = layer(x)
        tokens = self.norm(x)
        return Features(_for_each(self._pool, tokens), tokens)

    def pooled_and_cells(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """A cell's embedding is the pooling head's output for that cell alone."""
        pooled, tokens = self(pixels)
        return pooled, _for_each(lambda x: self._head(self.linears["value"](x)), pool_cells(tokens))

    def _pool(self, tokens: Tensor) -> Tensor:
        means = (self.probes @ tokens.T).softmax(-1) @ tokens  # [heads, C]
        values = self.value.weight.unflatten(0, (len(means), -1)) @ means[:, :, None]
        return self._head(values.view(1, -1) + self.value.bias)[0]

    def _head(self, values: Tensor) -> Tensor:
        x = self.linears["out"](values).float()
        return x + self.linears["fc2"](self.linears["fc1"](self.head_norm(x)))


class Dinov2Tower(ImageTower):
    """DINOv2, without registers or SwiGLU. `forward` gives the class token as the only token."""

    def __init__(self, pretrained: Pretrained) -> None:
        config, weights = pretrained.config, Weights(pretrained)
        super().__init__(weights, "embeddings.patch_embeddings.projection")
        self.trained_positions = weights["embeddings.position_embeddings"][0]
        self.class_token = weights["embeddings.cls_token"] + self.trained_positions[0]
        self.positions = cache(self._interpolate_positions)
        eps = config["layer_norm_eps"]

        def scaled(linear: str, layer_scale: str) -> Linear:
            plain, scale = weights.linear(linear), weights[f"{layer_scale}.lambda1"]
            return Linear(plain.weight * scale[:, None], plain.bias * scale)

        parts = ("query", "key", "value")
        self.layers = [
            Layer(
                weights.norm(f"{name}.norm1", eps),
                weights.linear(*(f"{name}.attention.attention.{part}" for part in parts)),
                scaled(f"{name}.attention.output.dense", f"{name}.layer_scale1"),
                weights.norm(f"{name}.norm2", eps),
                weights.linear(f"{name}.mlp.fc1", gelu="none"),
                scaled(f"{name}.mlp.fc2", f"{name}.layer_scale2"),
                config["num_attention_heads"],
            )
            for name in map("encoder.layer.{}".format, range(config["num_hidden_layers"]))
        ]
        self.norm = weights.norm("layernorm", eps)

    def forward(self, pixels: Tensor) -> Features:
        tokens = self._tokens(pixels, slice(1))
        return Features(tokens[:, 0], tokens)

    def pooled_and_cells(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self._tokens(pixels, slice(None))
        return tokens[:, 0], pool_cells(tokens)

    def _tokens(self, pixels: Tensor, outputs: slice) -> Tensor:
        patches = self.embed_patches(pixels)
        patches = patches + self.positions(math.isqrt(patches.shape[1]))
        x = torch.cat([self.class_token.expand(len(pixels), 1, -1), patches], 1)
        for layer in self.layers[:-1]:
            x = layer(x)
        return self.norm(self.layers[-1](x, outputs))

    def _interpolate_positions(self, side: int) -> Tensor:
        """Return the position embeddings [side², C] of a square grid of patches."""
        trained = self.trained_positions[1:].T
        grid = trained.unflatten(1, (math.isqrt(trained.shape[1]), -1))
        return F.interpolate(grid[None], side, mode="bicubic")[0].flatten(1).T.contiguous()


def load_image_tower(pretrained: Pretrained) -> ImageTower:
    """Load a SigLIP or DINOv2 model's image tower."""
    towers = {"siglip": SiglipTower, "dinov2": Dinov2Tower}
    return towers[pretrained.config["model_type"]](pretrained)


def _for_each(function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    return torch.stack([function(image) for image in images])
