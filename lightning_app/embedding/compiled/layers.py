"""The layers of a transformer as OpenVINO operations, with 8-bit weights and inputs.

Each input channel of a linear layer has its own calibrated range, which is folded into the weights,
as in SmoothQuant (Xiao et al. 2023). The ranges are fixed, so an input's result does not depend on
the rest of its batch. Nodes hold tokens [B, T, C].
"""

from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from lightning_app.embedding.compiled.library import ops
from lightning_app.embedding.hub import Pretrained
from lightning_app.embedding.weights import TowerWeights, calibration_path
from lightning_app.hardware import IS_X86

Node = Any
MAX_CODE = 255
# On x86, an int8 layer is a 1×1 convolution of [B, C, 1, T]: without VNNI, that is nearly twice as
# fast as OpenVINO's matrix product. On ARM, only the matrix product runs in int8.
CONVOLVES = IS_X86


class Linear(NamedTuple):
    """A linear layer in float32."""

    weight: Tensor  # [outputs, inputs]
    bias: Tensor

    def __call__(self, x: Node) -> Node:
        return ops.matmul(x, constant(self.weight), False, True) + constant(self.bias)


class Ranges(NamedTuple):
    """How the C inputs of a linear layer are quantised: a code stands for `low + step * code`."""

    mean: Tensor
    low: Tensor
    step: Tensor

    def quantise(self, x: Node) -> Node:
        """Return the codes of [B, T, C] or of [B, C, 1, T]."""
        shape = [-1, 1, 1] if len(x.get_output_partial_shape(0)) == 4 else [-1]
        gain, offset = (constant(it.view(shape)) for it in (1 / self.step, -self.low / self.step))
        first, last = constant(torch.tensor(0.0)), constant(torch.tensor(float(MAX_CODE)))
        return ops.fake_quantize(x * gain + offset, first, last, first, last, MAX_CODE + 1)

    def multiply(self, codes: Node, linear: Linear) -> Node:
        """Apply a linear layer to codes, in int8. They are in the layout of `_to_kernel_layout`."""
        weight_codes, weight_steps = quantise_weight(linear.weight * self.step)
        # This bias makes the output exact for the mean input, whatever the weights' rounding.
        mean_output = torch.addmv(linear.bias, linear.weight, self.mean)
        mean_codes = (self.mean - self.low) / self.step
        bias = mean_output - weight_codes @ mean_codes * weight_steps
        kernel_size = (1, 1) if CONVOLVES else ()
        int8 = weight_codes.to(torch.int8).view(*weight_codes.shape, *kernel_size)
        weight = ops.convert(constant(int8), "f32")
        weight *= constant(weight_steps.view(-1, 1, *kernel_size))
        if not CONVOLVES:
            return ops.matmul(codes, weight, False, True) + constant(bias)
        y = ops.convolution(codes, weight, [1, 1], [0, 0], [0, 0], [1, 1])
        return y + constant(bias.view(1, -1, 1, 1))


class LayerWeights(NamedTuple):
    """A pre-norm transformer layer. The normalisations are given by their names."""

    norm1: str
    query_key_value: list[Linear]
    out: Linear
    norm2: str
    fc1: Linear
    fc2: Linear


class GraphBuilder(TowerWeights):
    """Adds a tower's layers to a graph.

    Args:
        pretrained: The model.
        tower: "image" or "text".
        is_exact: Leave all layers in floating point, as calibration needs.

    Attributes:
        calibration: For "<layer>.<linear>", its `Ranges` [3, C]. For "<layer>.outliers", the
            MLP's neurons that are too large for int8, and so stay in floating point.
    """

    def __init__(self, pretrained: Pretrained, tower: str, is_exact: bool = False) -> None:
        super().__init__(pretrained, tower)
        self.calibration = {} if is_exact else load_file(calibration_path(pretrained, tower))
        self.other_inputs: list[Node] = []  # that a subclass's layers read

    def linear(self, name: str) -> Linear:
        return Linear(*self.pair(name))

    def norm(self, x: Node, name: str) -> Node:
        scale, shift = map(constant, self.pair(name))
        return ops.mvn(x, [2], True, self.config["layer_norm_eps"], "inside_sqrt") * scale + shift

    def gelu(self, x: Node) -> Node:
        return ops.gelu(x, "tanh" if "tanh" in self.config["hidden_act"] else "erf")

    def layer(self, x: Node, index: int, weights: LayerWeights) -> Node:
        """Add the tower's layer number `index`."""
        normalised = self.norm(x, weights.norm1)
        projected = self.project(normalised, f"{index}.qkv", *weights.query_key_value)
        x, *projected = self.select_tokens(index, x, *projected)
        x += self.project(self._attend(*projected), f"{index}.out", weights.out)[0]
        return x + self.mlp(self.norm(x, weights.norm2), str(index), weights.fc1, weights.fc2)

    def select_tokens(self, index: int, x: Node, query: Node, *key_value: Node) -> list[Node]:
        """Return the tokens that a layer passes on, their queries, and the keys and values."""
        return [x, query, *key_value]

    def project(self, x: Node, name: str, *linears: Linear) -> list[Node]:
        """Apply each linear layer to `x`, whose ranges are the calibration's entry `name`."""
        if not self.calibration:
            return [linear(x) for linear in linears]
        ranges = Ranges(*self.calibration[name])
        codes = _to_kernel_layout(ranges.quantise(x))
        return [_to_token_layout(ranges.multiply(codes, linear)) for linear in linears]

    def mlp(self, x: Node, layer: str, fc1: Linear, fc2: Linear) -> Node:
        """Apply fc1, GELU and fc2 in int8. Outlier neurons are added in floating point."""
        if not self.calibration:
            hidden = self.gelu(self.project(x, f"{layer}.fc1", fc1)[0])
            return self.project(hidden, f"{layer}.fc2", fc2)[0]
        first, second = (Ranges(*self.calibration[f"{layer}.{it}"]) for it in ("fc1", "fc2"))
        outliers = self.calibration[f"{layer}.outliers"]
        hidden = self.gelu(first.multiply(_to_kernel_layout(first.quantise(x)), fc1))
        without_outliers = Linear(fc2.weight.index_fill(1, outliers, 0), fc2.bias)
        y = _to_token_layout(second.multiply(second.quantise(hidden), without_outliers))
        if len(outliers):  # They can be hundreds of times larger than the other neurons.
            large = self.gelu(Linear(fc1.weight[outliers], fc1.bias[outliers])(x))
            y += ops.matmul(large, constant(fc2.weight[:, outliers]), False, True)
        return y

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


def _to_kernel_layout(tokens: Node) -> Node:
    """Return tokens in the int8 kernel's layout. With a fixed shape, no data is moved."""
    return ops.transpose(ops.unsqueeze(tokens, [1]), [0, 3, 1, 2]) if CONVOLVES else tokens


def _to_token_layout(x: Node) -> Node:
    return ops.squeeze(ops.transpose(x, [0, 2, 3, 1]), [1]) if CONVOLVES else x


def quantise_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Quantise a weight [outputs, inputs] to int8 values. Return them and each row's step.

    A CPU without VNNI instructions sums the products of two adjacent inputs in 16 bits. To prevent
    overflow, the step also keeps each pair of weights' sum within 128, which loses far less than
    one bit of precision. The number of inputs must be even.
    """
    pairs = weight[:, ::2] + weight[:, 1::2]
    steps = torch.maximum(weight.abs().amax(1), pairs.abs().amax(1)).clamp(min=1e-12) / 127
    return (weight / steps[:, None]).round_(), steps


def constant(tensor: Tensor) -> Node:
    return ops.constant(tensor.contiguous().numpy(), shared_memory=tensor.ndim > 0)
