"""The default models' towers for a CPU: OpenVINO graphs, mostly in int8.

The graphs are built from the weight files, since tracing transformers' modules takes several times
as long and as much memory. Importing this file does not load OpenVINO.
"""

from pathlib import Path

from lightning_app.embedding.hub import Pretrained

CALIBRATIONS = Path(__file__).parents[1] / "data"


def calibration_path(pretrained: Pretrained, tower: str) -> Path:
    """Return the calibration of a model's "image" or "text" tower. Only the defaults have one."""
    return CALIBRATIONS / f"int8-{tower}-{pretrained.weights_digest}.safetensors"
