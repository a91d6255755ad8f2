"""The towers and the preprocessing of open_clip models, such as BioCLIP and MobileCLIP."""

import re
from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from lightning_app.embedding.features import Features, pool_cells
from lightning_app.embedding.hub import Pretrained, loading
from lightning_app.errors import InputError


class OpenClipBackbone(nn.Module):
    """An open_clip model's image tower. Its only token is the pooled embedding."""

    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__()
        self.tower = _load(pretrained).visual
        self.tower.output_tokens = False

    def forward(self, pixels: Tensor) -> Features:
        pooled = self.tower(pixels)
        return Features(pooled, pooled[:, None])

    def pooled_and_cells(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Embed whole images [B, D] and their grid cells [B, cells, D], in the text's space.

        Where the architecture has no way to embed a cell, the whole image is the only one.
        """
        tower = self.tower
        if hasattr(tower, "class_embedding") and tower.attn_pool is None:
            return self._vit(pixels)
        if hasattr(tower, "trunk") and not hasattr(tower.head, "pool"):
            return self._timm(pixels)
        return self(pixels)

    def _vit(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Embed each cell by the last layer's value projection, as MaskCLIP does."""
        tower = self.tower
        output = tower.forward_intermediates(pixels, indices=2, output_fmt="NLC")
        last = tower.transformer.resblocks[-1]
        cells = pool_cells(last.ln_1(output["image_intermediates"][0]))
        weight, bias = last.attn.in_proj_weight.chunk(3)[2], last.attn.in_proj_bias.chunk(3)[2]
        values = last.attn.out_proj(F.linear(cells, weight, bias))
        return output["image_features"], tower.ln_post(values) @ tower.proj

    def _timm(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Embed each cell by applying the pooling head to that cell alone."""
        trunk, head = self.tower.trunk, self.tower.head
        features = trunk.forward_features(pixels)
        pooled = head(trunk.forward_head(features))
        if features.ndim == 4 and getattr(trunk, "output_fmt", None) == "NHWC":
            alone = pool_cells(features.flatten(1, 2)).flatten(0, 1)[:, None, None]
        elif features.ndim == 4:
            alone = pool_cells(features.flatten(2).mT).flatten(0, 1)[..., None, None]
        elif getattr(trunk, "global_pool", None) in {"avg", "map"}:
            length = 1 + getattr(trunk, "num_prefix_tokens", 0)  # The head may drop the prefix.
            alone = pool_cells(features).flatten(0, 1)[:, None].expand(-1, length, -1)
        else:  # The head was trained on the class token only.
            return pooled, pooled[:, None]
        return pooled, head(trunk.forward_head(alone)).unflatten(0, (len(pixels), -1))


class OpenClipTextTower(nn.Module):
    """An open_clip model's text tower, with its tokenizer."""

    def __init__(self, pretrained: Pretrained) -> None:
        import open_clip

        super().__init__()
        self.model = _load(pretrained)
        del self.model.visual
        with loading(pretrained):
            self.tokenizer = open_clip.get_tokenizer(f"local-dir:{pretrained.folder}")

    def forward(self, texts: list[str]) -> Tensor:
        """Return the texts' embeddings [len(texts), D], not normalised."""
        # The space keeps a name such as "<end_of_text>" from being read as a special token.
        tokens = self.tokenizer([re.sub(r"<(?=[\w/|]+>)", "< ", text) for text in texts])
        return self.model.encode_text(tokens.to(next(self.parameters()).device), normalize=False)


def open_clip_transform(pretrained: Pretrained, normalise: bool) -> Callable[[Image.Image], Tensor]:
    """Return a model's preprocessing, without loading it. Without `normalise`, it gives uint8."""
    from open_clip import image_transform
    from torchvision.transforms import Compose, PILToTensor

    size = pretrained.config["model_cfg"]["vision_cfg"].get("image_size", 224)
    given = pretrained.config.get("preprocess_cfg", {})
    names = {"mean", "std", "interpolation", "resize_mode", "fill_color"}
    settings = {name: given[name] for name in names if given.get(name) is not None}
    transform = image_transform(size, is_train=False, **settings)
    return transform if normalise else Compose([*transform.transforms[:-2], PILToTensor()])


def _load(pretrained: Pretrained) -> Any:
    import open_clip

    if "trust_remote_code': True" in str(pretrained.config):
        raise InputError(f"The model {pretrained.name} needs to run its own code: use another.")
    with loading(pretrained):
        return open_clip.create_model(f"local-dir:{pretrained.folder}", require_pretrained=True)
