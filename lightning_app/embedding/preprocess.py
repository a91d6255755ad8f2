"""A model's own image preprocessing, split in two so that workers can send uint8 pixels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from lightning_app.embedding.hub import Pretrained, loading
from lightning_app.embedding.open_clip_towers import open_clip_transform
from lightning_app.embedding.processor import PlainProcessor, read_plain_processor
from lightning_app.errors import InputError


class Preprocess:
    """Resizes and normalises images as a pretrained model expects. A call does both.

    With `whole_image`, an image is stretched to the model's square instead of being cropped.
    """

    def __init__(self, pretrained: Pretrained, whole_image: bool = False) -> None:
        with loading(pretrained):
            self._resize = _transform(pretrained, normalise=False)
            full = _transform(pretrained, normalise=True)
        # Normalisation is affine in each channel, so a black and a white image determine it.
        black, white = (full(Image.new("RGB", (256, 256), name)) for name in ("black", "white"))
        if black.ndim != 3 or len(black) != 3:
            raise InputError(
                f"The model {pretrained.name} takes tiles or patches instead of one image: use a "
                "model of fixed resolution."
            )
        self.side = black.shape[-1]  # of a resized image, in pixels
        if whole_image:
            stretch = PlainProcessor(self.side, shorter_side=None, mode="bilinear", mean=[], std=[])
            self._resize = partial(stretch, normalise=False)
        offset, scale = black[:, :1, :1], (white - black)[:, :1, :1] / 255
        self._affine_by_device = {"cpu": torch.stack([offset, scale])}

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

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the accelerator's tensors, which cannot be sent to a spawned worker."""
        return vars(self) | {"_affine_by_device": {"cpu": self._affine_by_device["cpu"]}}


def _transform(pretrained: Pretrained, normalise: bool) -> Callable[[Image.Image], Tensor]:
    """Return the model's own preprocessing. Without `normalise`, it only resizes."""
    if pretrained.is_open_clip:
        return open_clip_transform(pretrained, normalise)
    if pretrained.is_timm:
        from timm.data import create_transform, resolve_data_config

        settings = resolve_data_config(pretrained_cfg=pretrained.config["pretrained_cfg"])
        return create_transform(**settings, normalize=normalise)
    if (plain := read_plain_processor(pretrained)) is not None:
        return partial(plain, normalise=normalise)
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(pretrained.folder)
    if pretrained.config.get("model_type") in {"siglip2", "siglip2_vision_model"}:
        processor = _square_naflex(processor)
    return partial(_process, processor, normalise)


def _square_naflex(processor: Any) -> Any:
    """Return a processor that resizes to NaFlex's largest square, since a batch has one shape."""
    from transformers import SiglipImageProcessor

    side = math.isqrt(processor.max_num_patches) * processor.patch_size
    kept = {name: getattr(processor, name) for name in ("resample", "image_mean", "image_std")}
    return SiglipImageProcessor(size={"height": side, "width": side}, **kept)


def _process(processor: Any, normalise: bool, image: Image.Image) -> Tensor:
    steps = {} if normalise else {"do_rescale": False, "do_normalize": False}
    return processor(image, return_tensors="pt", **steps).pixel_values[0]
