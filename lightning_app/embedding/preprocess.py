"""A model's own image preprocessing, split in two so that workers can send uint8 pixels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from lightning_app.embedding.hub import Pretrained, loading


class Preprocess:
    """Resizes and normalises images as a pretrained model expects. A call does both.

    Attributes:
        side: The side of a resized image, in pixels.
    """

    def __init__(self, pretrained: Pretrained) -> None:
        with loading(pretrained):
            transform = _timm(pretrained) if pretrained.is_timm else _transformers(pretrained)
        self._resize = transform(normalise=False)
        # Normalisation is affine in each channel, so a black and a white image determine it.
        full = transform(normalise=True)
        black, white = (full(Image.new("RGB", (256, 256), name)) for name in ("black", "white"))
        self.side = black.shape[-1]
        self._affine_by_device = {
            "cpu": torch.stack([black, (white - black) / 255])[:, :, :1, :1].clone()
        }

    def resize(self, image: Image.Image) -> Tensor:
        """Resize and crop an image to uint8 pixels [3, H, W]."""
        return self._resize(image).to(torch.uint8)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Convert uint8 pixels [..., 3, H, W] to the model's float32 input, on the same device."""
        # Keep the constants on each device, since a copy in every call would synchronise with it.
        if (device := str(pixels.device)) not in self._affine_by_device:
            self._affine_by_device[device] = self._affine_by_device["cpu"].to(device)
        offset, scale = self._affine_by_device[device]
        return torch.addcmul(offset, pixels, scale)

    def __call__(self, image: Image.Image) -> Tensor:
        return self.normalise(self.resize(image))


def _timm(pretrained: Pretrained) -> Callable[..., Callable[[Image.Image], Tensor]]:
    from timm.data import create_transform, resolve_data_config

    settings = resolve_data_config(pretrained_cfg=pretrained.config["pretrained_cfg"])
    return lambda normalise: create_transform(**settings, normalize=normalise)


def _transformers(pretrained: Pretrained) -> Callable[..., Callable[[Image.Image], Tensor]]:
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(pretrained.folder)
    return lambda normalise: partial(_process, processor, normalise)


def _process(processor: Any, normalise: bool, image: Image.Image) -> Tensor:
    steps = {} if normalise else {"do_rescale": False, "do_normalize": False}
    return processor(image, return_tensors="pt", **steps).pixel_values[0]
