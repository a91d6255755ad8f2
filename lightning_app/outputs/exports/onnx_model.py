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
from PIL import Image
from torch import Tensor, nn

from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.processor import PlainProcessor
from lightning_app.errors import InputError
from lightning_app.files import staged
from lightning_app.outputs.exports.staging import as_utf8

_OPSET = 20
_MAX_WEIGHT_BYTES = 1.9e9  # An ONNX file holds 2 GiB.
_MAX_PROBE_ERROR = 8  # in mean pixel value. Libraries differ by a pixel in where they crop.

# Pillow's and torch's resizing, of one image. Theirs has the cubic coefficient -0.5.
_RESIZE = """
resize (uint8[H, W, 3] rgb) => (float[1, 3, {side}, {side}] {name}) {{
    zero = Constant<value_float = 0.0>()
    white = Constant<value_float = 255.0>()
    first = Constant<value_ints = [0]>()
    square = Constant<value_ints = [{side}, {side}]>()
    shorter = Constant<value_int = {shorter}>()
    edges = Shape<end = 2>(rgb)
    least = ReduceMin(edges)
    scaled = Mul(edges, shorter)
    in_proportion = Div(scaled, least)
    channels = Transpose<perm = [2, 0, 1]>(rgb)
    batch = Unsqueeze(channels, first)
    planes = Cast<to = 1>(batch)
    resized = Resize<
        mode = "{mode}", antialias = 1, cubic_coeff_a = -0.5, exclude_outside = 1, axes = [2, 3]
    >(planes, , , {size})
    cropped = CenterCropPad<axes = [2, 3]>(resized, square)
    clipped = Clip(cropped, zero, white)
    {name} = Round(clipped)
}}
"""


class ImageScorer(NamedTuple):
    """A model from images to the scores of C names.

    Attributes:
        names: The C names.
        encoders: The encoders, of which only the preprocessing is used.
        backbones: For each, a float32 module on the CPU that takes normalised pixels.
        score: Maps the backbones' outputs for B images to scores [B, C].
    """

    names: Sequence[str]
    encoders: Sequence[ImageEncoder]
    backbones: Sequence[nn.Module]
    score: Callable[..., Tensor]


class _Traced(nn.Module):
    """An `ImageScorer`, from each encoder's resized pixels [1, 3, S, S] to scores [C]."""

    def __init__(self, scorer: ImageScorer) -> None:
        super().__init__()
        self.backbones, self.score = nn.ModuleList(scorer.backbones), scorer.score
        self.steps = [encoder.preprocess.normalise for encoder in scorer.encoders]

    def forward(self, *pixels: Tensor) -> Tensor:
        parts = zip(self.backbones, self.steps, pixels, strict=True)
        return self.score(*(model(normalise(it)) for model, normalise, it in parts))[0].clamp(0, 1)


def require_onnx() -> None:
    """Raise `InputError` unless the libraries that write ONNX are installed."""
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

    traced = _Traced(scorer).eval()
    if sum(weights.nbytes for weights in traced.parameters()) > _MAX_WEIGHT_BYTES:
        raise InputError("The models are too large for an ONNX file of 2 GB: use smaller ones.")
    resizers = {f"pixels_{at}": _resizer(it) for at, it in enumerate(scorer.encoders)}
    model = _trace(traced, {name: it.side for name, it in resizers.items()})

    graph, nodes = model.graph, []
    for name, resizer in resizers.items():
        nodes += _resize_nodes(name, resizer)
    one_image = helper.make_tensor_value_info("rgb", TensorProto.UINT8, ["H", "W", 3])
    body = helper.make_graph([*nodes, *graph.node], "one_image", [one_image], graph.output)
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


def _trace(traced: nn.Module, sides: dict[str, int]) -> Any:
    """Convert a module to a `ModelProto`. `sides` has the side of each named input's pixels."""
    pixels = tuple(torch.zeros(1, 3, side, side) for side in sides.values())
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            traced, pixels, input_names=list(sides), opset_version=_OPSET, verbose=False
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


def _resize_nodes(name: str, resizer: PlainProcessor) -> list[Any]:
    """Return the nodes that compute the pixels `name` from the image `rgb`."""
    import onnx

    text = _RESIZE.format(
        name=name,
        side=resizer.side,
        shorter=resizer.shorter_side or 0,
        size="in_proportion" if resizer.shorter_side else "square",
        mode=resizer.mode.removeprefix("bi"),
    )
    graph = onnx.parser.parse_graph(text)
    graph = onnx.compose.add_prefix_graph(
        graph, f"{name}/", rename_inputs=False, rename_outputs=False
    )
    return list(graph.node)
