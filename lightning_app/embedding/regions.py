"""Embeddings of an image's regions, computed in the same forward pass as the whole image's.

An image's V *views* are the embedding of the whole image, followed by one for each cell of a grid.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_app.embedding.cache import NoCache
from lightning_app.embedding.features import GRID_SIDE, pool_cells
from lightning_app.embedding.image import ImageEncoder, Inputs
from lightning_app.embedding.preprocess import Preprocess
from lightning_app.embedding.runtime import Runtime

MAX_IMAGES_WITH_REGIONS = 100_000  # 8 GB of cache with the default model
_VARIANT = f"regions/{GRID_SIDE}"


class Regions(nn.Module):
    """Wraps a backbone to compute views [B, V, D] of unit length from pixels [B, 3, H, W].

    For a CLIP- or SigLIP-family model, the views can be compared with text embeddings.
    """

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone: Any = backbone

    def forward(self, pixels: Tensor) -> Tensor:
        return self.pooled_and_views(pixels)[1]

    def pooled_and_views(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the backbone's own pooled embeddings [B, D], and the views [B, V, D]."""
        config = getattr(getattr(self.backbone, "tower", None), "config", None)
        family = getattr(config, "model_type", "")
        if hasattr(self.backbone, "pooled_and_cells"):
            pooled, cells = self.backbone.pooled_and_cells(pixels)
            whole = pooled
        elif family in {"siglip_vision_model", "siglip2_vision_model"}:
            pooled, cells = self._siglip(pixels)
            whole = pooled
        elif family == "clip_vision_model":
            pooled, cells = self._clip(pixels)
            whole = pooled
        else:
            pooled, tokens = self.backbone(pixels)
            cells = pool_cells(tokens)
            whole = pooled if pooled.shape[1] == tokens.shape[2] else tokens.mean(1)
        return pooled, F.normalize(torch.cat([whole[:, None], cells], dim=1).float(), dim=-1)

    def _siglip(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Embed the whole image, and each cell by applying the pooling head to that cell alone.

        Attention over a single token returns its value, so only the value projection is needed.
        """
        whole, tokens = self.backbone(pixels)
        head = self.backbone.tower.head
        attention = head.attention
        weight, bias = attention.in_proj_weight.chunk(3)[2], attention.in_proj_bias.chunk(3)[2]
        pooled = attention.out_proj(F.linear(pool_cells(tokens), weight, bias))
        return whole, pooled + head.mlp(head.layernorm(pooled))

    def _clip(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Embed the whole image, and each cell by the last layer's value projection.

        This follows MaskCLIP (Zhou et al. 2022).
        """
        tower, projection = self.backbone.tower, self.backbone.projection
        output = tower(pixel_values=pixels, output_hidden_states=True)
        last = tower.encoder.layers[-1]
        cells = pool_cells(last.layer_norm1(output.hidden_states[-2]))
        values = last.self_attn.out_proj(last.self_attn.v_proj(cells))
        return projection(output.pooler_output), projection(tower.post_layernorm(values))


class RegionEncoder(ImageEncoder):
    """Computes views [B, V, D] for tagging. It also caches the pooled embeddings, for discovery.

    Without `cache_regions`, the views are computed each time and not stored.
    """

    int8_variant = _VARIANT

    def __init__(self, model: str, runtime: Runtime, cache_regions: bool = True) -> None:
        super().__init__(model, runtime, _VARIANT)
        self.extra_caches = [self._cache_for("")]
        if not cache_regions:
            self.cache = NoCache()

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        pooled, views = Regions(self.backbone).pooled_and_views(pixels)
        return views, pooled


class RegionCachingEncoder(ImageEncoder):
    """Computes pooled embeddings for discovery. It also caches the views, for tagging."""

    def __init__(self, model: str, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self.extra_caches = [self._cache_for(_VARIANT)]

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return Regions(self.backbone).pooled_and_views(pixels)


def pooled_encoder(
    model: str, runtime: Runtime, cache_regions: bool | None, images: int
) -> ImageEncoder:
    """Return an encoder of whole images. By default, it caches regions unless `images` are many."""
    if cache_regions is None:
        cache_regions = images <= MAX_IMAGES_WITH_REGIONS
    return (RegionCachingEncoder if cache_regions else ImageEncoder)(model, runtime)


class PixelEncoder(ImageEncoder):
    """Returns resized uint8 pixels instead of embeddings, for a backbone that is being trained."""

    def __init__(self, model: str, runtime: Runtime, whole_image: bool) -> None:
        super().__init__(model, runtime)
        self.cache, self.preprocess = NoCache(), Preprocess(self.pretrained, whole_image)

    def submit(self, inputs: Inputs, collection_size: int = 256) -> Callable[[], Tensor]:
        return lambda: inputs.pixels
