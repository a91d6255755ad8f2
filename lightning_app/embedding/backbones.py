"""The image and text towers of transformers, timm and open_clip models, behind one interface.

The libraries take seconds to import, so they are imported only when a model is loaded.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lightning_app.embedding.features import Features
from lightning_app.embedding.hub import Pretrained, loading
from lightning_app.embedding.open_clip_towers import OpenClipBackbone, OpenClipTextTower
from lightning_app.errors import InputError


class TransformersBackbone(nn.Module):
    """A vision model, or the image tower of a CLIP- or SigLIP-family model."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.tower = getattr(model, "vision_model", model)
        self.projection = getattr(model, "visual_projection", nn.Identity())
        # DINO's files have no weights for ViT's pooler, so it would be randomly initialised.
        if self.tower.config.model_type in {"vit", "deit"}:
            self.tower.pooler = None

    def forward(self, pixels: Tensor) -> Features:
        config = self.tower.config
        if config.model_type == "siglip2_vision_model":
            output = self.tower(*_naflex_inputs(pixels, config.patch_size))
        else:
            output = self.tower(pixel_values=pixels)
        tokens, pooled = output.last_hidden_state, getattr(output, "pooler_output", None)
        if tokens.ndim == 4:
            tokens = tokens.flatten(2).mT
        pooled = tokens[:, 0] if pooled is None else pooled.flatten(1)
        return Features(self.projection(pooled), tokens)


def _naflex_inputs(pixels: Tensor, patch_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Cut pixels [B, 3, H, W] into NaFlex's patches, and add their mask and their grid's shape."""
    grid = pixels.unfold(2, patch_size, patch_size).unfold(3, patch_size, patch_size)
    patches = grid.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)
    mask = patches.new_ones(patches.shape[:2], dtype=torch.int32)
    return patches, mask, torch.tensor([grid.shape[2:4]] * len(pixels), device=pixels.device)


class TimmBackbone(nn.Module):
    """A timm model, with the same output as `TransformersBackbone`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.tower = model

    def forward(self, pixels: Tensor) -> Features:
        tokens = self.tower.forward_features(pixels)
        pooled = self.tower.forward_head(tokens, pre_logits=True)
        if tokens.ndim == 4:
            channels_last = getattr(self.tower, "output_fmt", None) == "NHWC"
            tokens = tokens.flatten(1, 2) if channels_last else tokens.flatten(2).mT
        return Features(pooled, tokens)


class TextTower(nn.Module):
    """The text tower of a CLIP- or SigLIP-family model, with its tokenizer."""

    def __init__(self, pretrained: Pretrained) -> None:
        from transformers import AutoTokenizer

        super().__init__()
        with loading(pretrained), quiet_transformers():
            self.model = _from_transformers(pretrained)
            self.tokenizer = AutoTokenizer.from_pretrained(pretrained.folder)
        self.model.vision_model = None
        self.is_siglip = "siglip" in self.model.config.model_type

    def forward(self, texts: list[str]) -> Tensor:
        """Return the texts' embeddings [len(texts), D], not normalised.

        SigLIP was trained on lower-case text, padded to full length and with no attention mask.
        """
        tokens = self.tokenizer(
            [text.lower() for text in texts],
            padding="max_length" if self.is_siglip else "longest",
            max_length=self.model.config.text_config.max_position_embeddings,
            truncation=True,
            split_special_tokens=True,  # Treat a name such as "<eos>" as plain text.
            return_attention_mask=not self.is_siglip,
            return_token_type_ids=False,
            return_tensors="pt",
        )
        return self.model.get_text_features(**tokens.to(self.model.device)).pooler_output


def require_text_tower(pretrained: Pretrained) -> None:
    """Raise `InputError` unless the model has a text encoder. A chat model has only a decoder."""
    has_text_encoder = "text_config" in pretrained.config and not pretrained.is_generative
    if not (pretrained.is_open_clip or has_text_encoder):
        raise InputError(
            f"The model {pretrained.name} has no text encoder: use a CLIP- or SigLIP-family model."
        )


def load_text_tower(pretrained: Pretrained) -> nn.Module:
    """Load a model's text tower, as a float32 module from a list of texts to embeddings."""
    return OpenClipTextTower(pretrained) if pretrained.is_open_clip else TextTower(pretrained)


def load_backbone(pretrained: Pretrained) -> nn.Module:
    """Load a model's image tower, as a float32 module from pixels [B, 3, H, W] to `Features`."""
    if pretrained.is_open_clip:
        return OpenClipBackbone(pretrained)
    with loading(pretrained):
        if not pretrained.is_timm:
            return TransformersBackbone(_from_transformers(pretrained))
        import timm

        source = f"local-dir:{pretrained.folder}"
        return TimmBackbone(timm.create_model(source, pretrained=True, num_classes=0))


def _from_transformers(pretrained: Pretrained) -> Any:
    from transformers import AutoModel

    with quiet_transformers():
        model, report = AutoModel.from_pretrained(
            pretrained.folder, dtype="float32", trust_remote_code=False, output_loading_info=True
        )
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"its files have no weights for {missing[0]}")
    return model


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the library's loading bars and reports, then restore the caller's settings."""
    from transformers.utils import logging

    verbosity, had_progress_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()
