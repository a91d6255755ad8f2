"""An image's views: the whole of it, then each cell of a grid, all from one forward pass."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_app.encoders.backbones import load_backbone
from lightning_app.encoders.cache import EmbeddingCache
from lightning_app.encoders.image import ImageEncoder
from lightning_app.encoders.precision import Precision

_GRID = 7


class Regions(nn.Module):
    """Pixels [B, 3, H, W] → unit vectors [B, 1 + cells, D].

    For a CLIP- or SigLIP-family model, each view lies in the space that it shares with text.
    """

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone: Any = backbone

    def forward(self, pixels: Tensor) -> Tensor:
        config = getattr(self.backbone.tower, "config", None)
        family = getattr(config, "model_type", "")
        read = {"siglip_vision_model": self._siglip, "clip_vision_model": self._clip}
        whole, cells = read.get(family, self._plain)(pixels)
        return F.normalize(torch.cat([whole[:, None], cells], dim=1).float(), dim=-1)

    def _plain(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        whole, tokens = self.backbone(pixels)
        return whole if whole.shape[1] == tokens.shape[2] else tokens.mean(1), _cells(tokens)

    def _siglip(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The attention-pooling head, given each cell as if it were all there is to attend to."""
        whole, tokens = self.backbone(pixels)
        head = self.backbone.tower.head
        attention = head.attention
        weight, bias = attention.in_proj_weight.chunk(3)[2], attention.in_proj_bias.chunk(3)[2]
        pooled = attention.out_proj(F.linear(_cells(tokens), weight, bias))
        return whole, pooled + head.mlp(head.layernorm(pooled))

    def _clip(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's values, which CLIP's class token reads (MaskCLIP, Zhou et al. 2022)."""
        tower, projection = self.backbone.tower, self.backbone.projection
        output = tower(pixel_values=pixels, output_hidden_states=True)
        last = tower.encoder.layers[-1]
        cells = _cells(last.layer_norm1(output.hidden_states[-2]))
        values = last.self_attn.out_proj(last.self_attn.v_proj(cells))
        return projection(output.pooler_output), projection(tower.post_layernorm(values))


def _cells(tokens: Tensor) -> Tensor:
    """[B, P, C], where any class and register tokens come first → each cell's mean token."""
    side = math.isqrt(tokens.shape[1])
    patches = tokens[:, -side * side :].mT.unflatten(2, (side, side))
    return F.adaptive_avg_pool2d(patches, min(side, _GRID)).flatten(2).mT


class RegionEncoder(ImageEncoder):
    """A frozen backbone's views, behind the cache."""

    def __init__(self, model: str, device: torch.device, precision: Precision = "auto") -> None:
        super().__init__(model, device, precision, variant=f"regions/{_GRID}")

    def load(self) -> Regions:
        return Regions(load_backbone(self.pretrained))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.backbone(pixels)


class PixelEncoder(RegionEncoder):
    """For a backbone whose weights change: `Collate` hands over every image's pixels."""

    def __init__(self, model: str, device: torch.device) -> None:
        super().__init__(model, device, "float32")
        self.cache = _NoCache("")


class _NoCache(EmbeddingCache):
    def get(self, digests: Sequence[bytes]) -> list[Tensor | None]:
        return [None] * len(digests)
