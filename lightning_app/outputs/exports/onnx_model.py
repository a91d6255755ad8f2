"""Writing a classifier or a tagger, with its encoders and their preprocessing, as an ONNX model."""

import logging
import math
import warnings
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.processor import PlainProcessor
from lightning_app.errors import InputError
from lightning_app.files import staged
from lightning_app.strings import as_utf8

_OPSET = 20
_MAX_WEIGHT_BYTES = 1.9e9  # An ONNX file holds 2 GiB.
_MAX_PROBE_ERROR = 8  # in mean pixel value. Libraries differ by a pixel in where they crop.


class ImageScorer(NamedTuple):
    """A model from images to the scores of C names."""

    names: Sequence[str]
    encoders: Sequence[ImageEncoder]  # of which only the preprocessing is used
    backbones: Sequence[nn.Module]  # each encoder's, in float32 on the CPU, for normalised pixels
    score: Callable[..., Tensor]  # from the backbones' outputs for B images to scores [B, C]


class _OneImage(nn.Module):
    """An `ImageScorer` with its preprocessing, from a uint8 image [H, W, 3] to scores [C]."""

    def __init__(self, scorer: ImageScorer) -> None:
        super().__init__()
        self.backbones, self.score = nn.ModuleList(scorer.backbones), scorer.score
        self.steps = [(_resizer(it), it.preprocess.normalise) for it in scorer.encoders]

    def forward(self, rgb: Tensor) -> Tensor:
        pixels = [normalise(_resize(rgb, resizer)) for resizer, normalise in self.steps]
        outputs = [model(it) for model, it in zip(self.backbones, pixels, strict=True)]
        return self.score(*outputs)[0].clamp(0, 1)


def require_onnx() -> None:
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError("ONNX needs the extra `onnx`: run pip install onnxscript") from None


def write_onnx(scorer: ImageScorer, out: Path) -> None:
    """Write model.onnx and labels.txt in a new or empty folder.

    The scoring code is traced for one image, and a `Scan` runs that on each image of a batch. So
    an image's scores do not depend on the others, and neither does the memory that it takes.
    """
    import onnx
    from onnx import TensorProto, helper

    module = _OneImage(scorer).eval()
    if sum(weights.nbytes for weights in module.parameters()) > _MAX_WEIGHT_BYTES:
        raise InputError("The models are too large for an ONNX file of 2 GB: use smaller ones.")
    graph = (model := _trace(module)).graph
    body = helper.make_graph(graph.node, "one_image", graph.input, graph.output)
    scan = helper.make_node("Scan", ["image"], ["scores"], body=body, num_scan_inputs=1)
    image = helper.make_tensor_value_info("image", TensorProto.UINT8, ["N", "H", "W", 3])
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["N", len(scorer.names)])
    for field, value in {"node": scan, "input": image, "output": scores}.items():
        graph.ClearField(field)
        getattr(graph, field).append(value)
    graph.ClearField("value_info")
    with staged(out) as folder:
        onnx.save(model, folder / "model.onnx")
        (folder / "labels.txt").write_bytes(as_utf8("\n".join(scorer.names) + "\n").encode())


def _trace(module: _OneImage) -> Any:
    """Convert a module to a `ModelProto` that takes an image of any height and width."""
    example, edges = torch.zeros(48, 64, 3, dtype=torch.uint8), {0: "height", 1: "width"}
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            module, (example,), dynamic_shapes=[edges], opset_version=_OPSET, verbose=False
        )
    model = program.model_proto
    for node in model.graph.node:  # Its stack trace would reveal the user's paths.
        node.ClearField("metadata_props")
    return model


def _resizer(encoder: ImageEncoder) -> PlainProcessor:
    """Find how a model resizes images, whichever library does it, by trying each common way."""
    side = encoder.preprocess.side
    noise = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)
    probe = Image.fromarray(noise).resize((side * 3 // 4, side // 2), Image.Resampling.BICUBIC)
    expected = encoder.preprocess.resize(probe).float()
    sides = None, *range(side, math.ceil(1.4 * side))
    errors = {}
    for shorter, mode in product(sides, ("bilinear", "bicubic")):
        resizer = PlainProcessor(side, shorter, mode, [], [])
        errors[shorter, mode] = float((resizer(probe, normalise=False) - expected).abs().mean())
    if min(errors.values()) > _MAX_PROBE_ERROR:
        raise InputError(f"{encoder.pretrained.name} resizes images in a way that ONNX lacks.")
    return PlainProcessor(side, *min(errors, key=errors.__getitem__), [], [])


def _resize(rgb: Tensor, resizer: PlainProcessor) -> Tensor:
    """Resize [H, W, 3] to [1, 3, S, S] like `resizer`, in steps that trace for any size."""
    side, edges = resizer.side, rgb.shape[:2]
    size: list[Any] = [side, side]
    if resizer.shorter_side:
        size = [edge * resizer.shorter_side // torch.sym_min(*edges) for edge in edges]
    planes = rgb.permute(2, 0, 1)[None].float()
    resized = F.interpolate(planes, size, mode=resizer.mode, antialias=True)
    rows, columns = (torch.arange(side) + (edge - side) // 2 for edge in size)  # the central crop
    return resized.index_select(2, rows).index_select(3, columns).clamp(0, 255).round()
