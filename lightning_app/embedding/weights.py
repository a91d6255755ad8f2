"""The weights of a default model's tower, read from its file one tensor at a time."""

from pathlib import Path

from safetensors import safe_open
from torch import Tensor

from lightning_app.embedding.hub import Pretrained

CALIBRATIONS = Path(__file__).parent / "data"
# transformers' defaults, which a saved config leaves out
_SIGLIP_DEFAULTS = {
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
}


def calibration_path(pretrained: Pretrained, tower: str) -> Path:
    """Return the int8 calibration of a model's "image" or "text" tower. The defaults have one."""
    return CALIBRATIONS / f"int8-{tower}-{pretrained.weights_digest}.safetensors"


class TowerWeights:
    """The "image" or "text" tower of SigLIP or DINOv2. Its `config` has transformers' names."""

    def __init__(self, pretrained: Pretrained, tower: str) -> None:
        self.pretrained = pretrained
        self._prefix, self.config = "", pretrained.config
        if "text_config" in self.config:
            part = "vision" if tower == "image" else "text"
            self._prefix = f"{part}_model."
            self.config = _SIGLIP_DEFAULTS | self.config[f"{part}_config"]

    def tensor(self, name: str) -> Tensor:
        """Return a tensor in float32. Each maps the file anew, so its memory is freed with it."""
        with safe_open(self.pretrained.weight_files[0], "pt") as file:
            return file.get_tensor(self._prefix + name).float()

    def pair(self, name: str) -> tuple[Tensor, Tensor]:
        """Return a layer's weight and bias."""
        return self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias")
