"""The image processors of SigLIP and DINOv2, without the seconds that transformers takes to import.

The pixels are the same as transformers gives.
"""

import json
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from lightning_app.embedding.hub import Pretrained

_MODES = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "bicubic"}


@dataclass(frozen=True)
class PlainProcessor:
    """Resizes an image to a square, or by its shorter side before a central crop."""

    side: int
    shorter_side: int | None
    mode: str
    mean: list[float]
    std: list[float]

    def __call__(self, image: Image.Image, normalise: bool) -> Tensor:
        """Return pixels [3, side, side], in float32 if `normalise` and otherwise in uint8."""
        size = [self.side, self.side]
        if self.shorter_side:
            size = [int(self.shorter_side * edge / min(image.size)) for edge in image.size[::-1]]
        pixels = torch.from_numpy(np.array(image.convert("RGB"))[None]).permute(0, 3, 1, 2)
        pixels = F.interpolate(pixels, size, mode=self.mode, antialias=True)[0]
        top, left = ((edge - self.side) // 2 for edge in size)
        pixels = pixels[:, top : top + self.side, left : left + self.side].contiguous()
        if not normalise:
            return pixels
        mean, std = 255 * torch.tensor([self.mean, self.std])[..., None, None]
        return (pixels - mean) / std


def read_plain_processor(pretrained: Pretrained) -> PlainProcessor | None:
    """Return a model's processor, or None unless its settings are of the two known kinds."""
    path = pretrained.folder / "preprocessor_config.json"
    if not path.is_file() or (pretrained.folder / "processor_config.json").exists():
        return None
    settings = json.loads(path.read_bytes())
    steps = {name for name, value in settings.items() if name.startswith("do_") and value}
    match settings, sorted(steps - {"do_convert_rgb"}):
        case (
            {"image_processor_type": "SiglipImageProcessor", "size": {"height": side, **rest}},
            ["do_normalize", "do_rescale", "do_resize"],
        ) if rest == {"width": side}:
            shorter_side = None
        case (
            {
                "image_processor_type": "BitImageProcessor",
                "size": {"shortest_edge": shorter_side, **limits},
                "crop_size": {"height": side, "width": width},
            },
            ["do_center_crop", "do_normalize", "do_rescale", "do_resize"],
        ) if not limits and side == width <= shorter_side:
            pass
        case _:
            return None
    mode, mean, std = (settings.get(name) for name in ("resample", "image_mean", "image_std"))
    is_plain = mode in _MODES and settings.get("rescale_factor") == 1 / 255
    if not is_plain or np.shape(mean) != (3,) or np.shape(std) != (3,):
        return None
    return PlainProcessor(side, shorter_side, _MODES[mode], mean, std)
