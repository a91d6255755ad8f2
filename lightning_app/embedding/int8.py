"""Transformer layers with 8-bit weights and inputs, on oneDNN's kernels for x86 processors.

A few input channels of a linear layer are far larger than the rest, and would use up the 8 bits. So
each channel is divided by a calibrated factor that its weights are multiplied by, as in SmoothQuant
(Xiao et al. 2023). The products are exact in integers, and no range is shared between tokens, so a
token's result does not depend on the rest of its batch.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from lightning_app.embedding.fused import call_with_gelu, pack
from lightning_app.embedding.threads import in_threads
from lightning_app.embedding.transformer import LINEARS, Function, Layer, Linear, Norm

# By "<layer's index>.<linear's name>": [2, inputs], each channel's mean and smoothing factor.
Calibration = dict[str, Tensor]

_AFTER_A_NORM = {"qkv", "fc1"}
_MIDDLE_CODE = 128
_GELU_ZERO_CODE = 32  # GELU's output is never far below zero.
_HEADROOM = 1.25  # A fixed range is this much wider than the calibration's inputs.
_TYPICAL_TOKENS = 1024  # oneDNN chooses the weights' layout for this many


def has_int8_kernels(device: torch.device) -> bool:
    """Return whether the device is a processor that runs quantised layers faster than floats."""
    return (
        device.type == "cpu"
        and torch.backends.cpu.get_cpu_capability() in {"AVX2", "AVX512"}
        and torch.backends.mkldnn.is_available()
        and hasattr(torch.ops.onednn, "qlinear_pointwise")
    )


def quantise(layers: list[Layer], calibration: Calibration, dtype: torch.dtype) -> list[Layer]:
    """Return copies of float32 layers that have int8 linear layers, and attend in `dtype`."""

    def convert(index: int) -> Layer:
        layer = layers[index]
        qkv, out, fc1, fc2 = (
            _Int8Weight(getattr(layer, name), *calibration[f"{index}.{name}"].float())
            for name in LINEARS
        )
        return replace(
            layer,
            norm1=qkv.fold_into(layer.norm1),
            qkv=qkv.in_fixed_range(dtype),
            out=out.in_token_ranges(_MIDDLE_CODE),
            norm2=fc1.fold_into(layer.norm2),
            fc1=fc1.in_fixed_range(torch.float32),
            fc2=fc2.in_token_ranges(_GELU_ZERO_CODE),
        )

    return in_threads(convert, range(len(layers)), torch.get_num_threads())


class _Int8Weight:
    """A linear layer's smoothed weight in int8, and two ways to quantise its inputs.

    `mean` [inputs] is the mean input, and each input channel is divided by its `smoothing`. The
    number of inputs must be even.
    """

    def __init__(self, linear: Linear, mean: Tensor, smoothing: Tensor) -> None:
        weight = linear.weight * smoothing
        # Without VNNI, the products of two adjacent inputs are summed in 16 bits. That cannot
        # overflow if their rounded weights sum to at most 128, which costs far less than a bit.
        pairs = weight[:, ::2] + weight[:, 1::2]
        self.steps = torch.maximum(_largest(weight), _largest(pairs)).clamp(min=1e-12) / 127
        codes = weight.div_(self.steps[:, None]).round_()
        self.gain, self.gelu = 1 / smoothing, linear.gelu
        self.mean = mean * self.gain
        self.mean_output = torch.addmv(linear.bias, linear.weight, mean)
        # This bias makes the output exact for the mean input, whatever the weights' rounding.
        self.bias = self.mean_output - codes @ self.mean * self.steps
        self.row_sums = codes.sum(1) * self.steps
        self.zero_points = torch.zeros(len(codes), dtype=torch.long)
        shape = [_TYPICAL_TOKENS, codes.shape[1]]
        self.packed = torch.ops.onednn.qlinear_prepack(codes.to(torch.int8), shape)

    def fold_into(self, norm: Norm) -> Norm:
        """Return a normalisation whose output is centred, smoothed and ready to be truncated."""
        bias = norm.bias * self.gain - self.mean + (_MIDDLE_CODE + 0.5)
        return Norm(norm.weight * self.gain, bias, norm.eps)

    def in_fixed_range(self, dtype: torch.dtype) -> Function:
        """Return the layer for the output of `fold_into`, which is bounded. It fuses any GELU."""
        bias = self.mean_output - _MIDDLE_CODE * self.row_sums
        return lambda x: self._multiply(x.clamp_(0, 255), bias, dtype)

    def in_token_ranges(self, zero_code: int) -> Function:
        """Return the layer with a range for each token, since a few are a thousand times larger."""
        shift = -zero_code * self.row_sums

        def forward(x: Tensor) -> Tensor:
            x = x.float().mul_(self.gain)
            above, below = x.amax(-1, True) / (255 - zero_code), x.amin(-1, True) / -zero_code
            step = torch.maximum(above, below).clamp_(min=1e-12)
            y = self._multiply(x.mul_(1 / step).add_(zero_code + 0.5), shift, torch.float32)
            return y.mul_(step).add_(self.bias)

        return forward

    def _multiply(self, x: Tensor, bias: Tensor, dtype: torch.dtype) -> Tensor:
        codes = x.short().byte()  # four times faster than a direct cast
        weight = self.packed, self.steps, self.zero_points
        arguments = codes, 1.0, 0, *weight, bias, 1.0, 0, dtype
        return call_with_gelu(partial(torch.ops.onednn.qlinear_pointwise, *arguments), self.gelu)


def _largest(weight: Tensor) -> Tensor:
    return torch.maximum(weight.amax(1), -weight.amin(1))


def calibrate(
    layers: list[Layer], run: Callable[[list[Layer]], object], dtype: torch.dtype = torch.float32
) -> Calibration:
    """Measure the constants that `quantise` needs for float32 layers.

    `run` must run the model on typical inputs, with the layers that it is given, which compute in
    `dtype`.
    """
    seen = defaultdict(list)

    def recording(index: int, name: str, linear: Linear) -> Function:
        packed = pack(linear, dtype)

        def call(x: Tensor) -> Tensor:
            rows = x.flatten(0, -2).float()
            moments = [rows.mean(0), rows.square().mean(0), rows.amin(0), rows.amax(0)]
            seen[index, name].append(torch.stack(moments))
            return packed(x)

        return call

    run([layer.convert(partial(recording, i)) for i, layer in enumerate(layers)])
    return {
        f"{index}.{name}": _constants(
            torch.stack(seen[index, name]), getattr(layer, name).weight, name in _AFTER_A_NORM
        )
        for index, layer in enumerate(layers)
        for name in LINEARS
    }


def _constants(moments: Tensor, weight: Tensor, fixed_range: bool) -> Tensor:
    """Return the means and smoothing factors [2, inputs], from moments [calls, 4, inputs]."""
    mean, square = moments[:, :2].mean(0)
    extent = torch.maximum(mean - moments[:, 2].amin(0), moments[:, 3].amax(0) - mean)
    # A fixed range is set by the extremes, and a token's own range by more typical values.
    size = extent if fixed_range else (extent * (square - mean**2).clamp(min=0).sqrt()).sqrt()
    size = size.clamp(min=max(0.2 * float(size.median()), 1e-6))
    strength = 0.7 if fixed_range else 0.5
    weight_size = weight.square().mean(0).sqrt().clamp(min=1e-6)
    smoothing = size**strength / weight_size ** (1 - strength)
    unit = (size / smoothing).max() * _HEADROOM / 127 if fixed_range else 1 / smoothing.median()
    return torch.stack([mean, smoothing * unit])
