"""A model's own resizing and normalisation, in two steps, so that pixels travel as bytes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from lightning_app.embedding.hub import Pretrained, loading


class Preprocess:
    def __init__(self, pretrained: Pretrained) -> None:
        with loading(pretrained):
            transform = _timm(pretrained) if pretrained.is_timm else _transformers(pretrained)
        self._resize = transform(normalise=False)
        # Every model maps each channel linearly, so black and white say all there is to it.
        whole = transform(normalise=True)
        black, white = (whole(Image.new("RGB", (256, 256), name)) for name in ("black", "white"))
        self.side = black.shape[-1]
        self._maps = {"cpu": torch.stack([black, (white - black) / 255])[:, :, :1, :1].clone()}

    def resize(self, image: Image.Image) -> Tensor:
        """uint8 [3, H, W]."""
        return self._resize(image).to(torch.uint8)

    def normalise(self, pixels: Tensor) -> Tensor:
        """uint8 [..., 3, H, W] → float32, on the same device."""
        if (device := str(pixels.device)) not in self._maps:  # A copy would wait for the device.
            self._maps[device] = self._maps["cpu"].to(device)
        offset, scale = self._maps[device]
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
