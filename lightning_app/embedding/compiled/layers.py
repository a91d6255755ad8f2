"""The layers of a transformer as OpenVINO operations, with 8-bit weights and inputs.

Each input channel of a linear layer has its own calibrated range, which is folded into the weights,
as in SmoothQuant (Xiao et al. 2023). The ranges are fixed, so an input's result does not depend on
the rest of its batch. Nodes hold tokens [B, T, C].
"""

from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from lightning_app.embedding.compiled import calibration_path
from lightning_app.embedding.compiled.library import ops
from lightning_app.embedding.hub import Pretrained

Node = Any
MAX_CODE = 255
# transformers' defaults, which a saved config leaves out
_SIGLIP_DEFAULTS = {
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
}


class Linear(NamedTuple):
    """A linear layer in float32."""

    weight: Tensor  # [outputs, inputs]
    bias: Tensor

    def __call__(self, x: Node) -> Node:
        return ops.matmul(x, constant(self.weight), False, True) + constant(self.bias)


class LayerWeights(NamedTuple):
    """A pre-norm transformer layer. The normalisations are given by their names."""

    norm1: str
    query_key_value: list[Linear]
    out: Linear
    norm2: str
    fc1: Linear
    fc2: Linear


class GraphBuilder:
    """Adds a tower's layers to a graph.

    Args:
        pretrained: The model, of which only the tensors that are used are read.
        tower: "image" or "text".
        is_exact: Leave all layers in floating point.

    Attributes:
        calibration: For "<layer>.<linear>", each input channel's mean, lowest value and
            quantisation step [3, inputs]. For "<layer>.outliers", the MLP's neurons that are
            too large for int8.
    """

    def __init__(self, pretrained: Pretrained, tower: str, is_exact: bool = False) -> None:
        self.pretrained = pretrained
        self.other_inputs: list[Node] = []  # that a subclass's layers read
        self.calibration = {} if is_exact else load_file(calibration_path(pretrained, tower))
        self.prefix, self.config = "", pretrained.config
        if "text_config" in self.config:
            part = "vision" if tower == "image" else "text"
            self.prefix = f"{part}_model."
            self.config = _SIGLIP_DEFAULTS | self.config[f"{part}_config"]

    def tensor(self, name: str) -> Tensor:
        """Read a tensor. Each maps the file anew, so that its memory is freed with it."""
        with safe_open(self.pretrained.weight_files[0], "pt") as file:
            return file.get_tensor(self.prefix + name).float()

    def linear(self, name: str) -> Linear:
        return Linear(self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias"))

    def norm(self, x: Node, name: str) -> Node:
        scale, shift = map(constant, self.linear(name))
        return ops.mvn(x, [2], True, self.config["layer_norm_eps"], "inside_sqrt") * scale + shift

    def gelu(self, x: Node) -> Node:
        return ops.gelu(x, "tanh" if "tanh" in self.config["hidden_act"] else "erf")

    def layer(self, x: Node, index: int, weights: LayerWeights) -> Node:
        """Add the tower's layer number `index`."""
        projected = self.project(
            self.norm(x, weights.norm1), f"{index}.qkv", *weights.query_key_value
        )
        x, *projected = self.select_tokens(index, x, *projected)
        (attended,) = self.project(self._attend(*projected), f"{index}.out", weights.out)
        x = x + attended

        normalised, fc1, fc2 = self.norm(x, weights.norm2), weights.fc1, weights.fc2
        # A few neurons are hundreds of times larger than the rest, so they stay in floating point.
        if len(outliers := self.calibration.get(f"{index}.outliers", [])):
            large = self.gelu(Linear(fc1.weight[outliers], fc1.bias[outliers])(normalised))
            x = x + ops.matmul(large, constant(fc2.weight[:, outliers]), False, True)
            fc2 = Linear(fc2.weight.index_fill(1, outliers, 0), fc2.bias)
        (hidden,) = self.project(normalised, f"{index}.fc1", fc1)
        (output,) = self.project(self.gelu(hidden), f"{index}.fc2", fc2)
        return x + output

    def select_tokens(self, index: int, x: Node, query: Node, *key_value: Node) -> list[Node]:
        """Return the tokens that a layer passes on, their queries, and the keys and values."""
        return [x, query, *key_value]

    def project(self, x: Node, name: str, *linears: Linear) -> list[Node]:
        """Apply each linear layer to `x`, in int8 if there is a calibration called `name`."""
        if name not in self.calibration:
            return [linear(x) for linear in linears]
        mean, low, step = self.calibration[name].float()
        limits = [constant(torch.tensor(float(it))) for it in (0, MAX_CODE, 0, MAX_CODE)]
        scaled = x * constant(1 / step) - constant(low / step)
        codes = ops.fake_quantize(scaled, *limits, levels=MAX_CODE + 1)
        outputs = []
        for weight, bias in linears:
            weight_codes, weight_steps = quantise_weight(weight * step)
            # This bias makes the output exact for the mean input, whatever the weights' rounding.
            bias = bias + weight @ mean - weight_codes @ ((mean - low) / step) * weight_steps
            rounded = ops.convert(constant(weight_codes.to(torch.int8)), "f32")
            rounded *= constant(weight_steps[:, None])
            outputs.append(ops.matmul(codes, rounded, False, True) + constant(bias))
        return outputs

    def _attend(self, query: Node, key: Node, value: Node) -> Node:
        """Compute multi-head attention, in the form that OpenVINO fuses into one kernel."""
        heads, swap = self.config["num_attention_heads"], [0, 2, 1, 3]
        width = query.get_output_partial_shape(0)[2].get_length()
        query, key, value = (
            ops.transpose(ops.reshape(it, [0, 0, heads, width // heads], True), swap)
            for it in (query, key, value)
        )
        logits = ops.matmul(query, key, False, True) * constant(torch.tensor(heads / width).sqrt())
        attended = ops.matmul(ops.softmax(logits, 3), value, False, False)
        return ops.reshape(ops.transpose(attended, swap), [0, 0, width], True)


def quantise_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return whole numbers in int8's range, and each row's step, for an even number of inputs.

    Without VNNI, a processor sums the products of two adjacent inputs in 16 bits. That cannot
    overflow if their weights sum to at most 128, which costs far less than a bit.
    """
    pairs = weight[:, ::2] + weight[:, 1::2]
    steps = torch.maximum(weight.abs().amax(1), pairs.abs().amax(1)).clamp(min=1e-12) / 127
    return (weight / steps[:, None]).round_(), steps


def constant(tensor: Tensor) -> Node:
    return ops.constant(tensor.contiguous().numpy(), shared_memory=tensor.ndim > 0)
