"""The default image models in int8, from the calibrations that ship with the package.

A calibration is a safetensors file of `Calibration`, named after the digest of its model's weights.
"""

from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from lightning_app.embedding.hub import Pretrained, loading
from lightning_app.embedding.int8 import calibrate
from lightning_app.embedding.transformer import Layer
from lightning_app.embedding.vit import ImageTower, load_image_tower
from lightning_app.files import write_atomic

# It is part of the cache key too. Raise it when a calibration or an approximation changes.
FORMAT_VERSION = 1
CALIBRATIONS = Path(__file__).parent / "data"


def calibration_path(pretrained: Pretrained) -> Path:
    """Return the file of a model's calibration."""
    return CALIBRATIONS / f"int8-v{FORMAT_VERSION}-{pretrained.weights_digest}.safetensors"


def is_calibrated(pretrained: Pretrained) -> bool:
    """Return whether a model can run in int8."""
    return calibration_path(pretrained).is_file()


def load_quantised(pretrained: Pretrained, dtype: torch.dtype) -> ImageTower:
    """Load a calibrated model's image tower, with `dtype` for the products that are not in int8."""
    with loading(pretrained), torch.autocast("cpu", enabled=False):
        tower = load_image_tower(pretrained)
        tower.approximate(load_file(calibration_path(pretrained)), dtype)
    return tower


def write_calibration(pretrained: Pretrained, pixels: Tensor) -> None:
    """Calibrate a SigLIP or DINOv2 model on varied photos' normalised pixels [N, 3, H, W]."""
    tower = load_image_tower(pretrained)

    def run(layers: list[Layer]) -> None:
        tower.layers = layers
        for image in pixels:
            tower.pooled_and_cells(image[None])

    constants = {name: value.half() for name, value in calibrate(tower.layers, run).items()}
    write_atomic(calibration_path(pretrained), save(constants))
