"""Faster CPU inference for frozen bfloat16 models, with the kernels that `torch.compile` picks.

It needs no compiler and no warm-up. Each weight is converted to oneDNN's layout once instead of in
every call, and GELU is fused into the matrix product before it.
"""

from typing import Any

import torch
from torch import Tensor, nn

# Other families may read their layers' weights directly.
_SUPPORTED_FAMILIES = {"clip", "dinov2", "siglip", "vit"}
# From transformers' activation classes to oneDNN's names for the GELU approximations.
_GELU_APPROXIMATIONS = {"GELUActivation": "none", "GELUTanh": "tanh"}


class PackedLinear(nn.Module):
    """A linear layer with its weight in oneDNN's layout. Setting `gelu` fuses a GELU after it."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        # 256 is a hint: the usual number of input rows.
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 256)
        self.bias = linear.bias
        self.gelu = ""

    def forward(self, x: Tensor) -> Tensor:
        activation = "gelu" if self.gelu else "none"
        kernel = torch.ops.mkldnn._linear_pointwise
        return kernel(x, self.packed, self.bias, activation, [], self.gelu)


def fuse_for_cpu(model: nn.Module) -> None:
    """Replace the attention and linear layers in place, if the architecture is supported."""
    towers = (part for part in model.modules() if hasattr(part, "set_attn_implementation"))
    tower: Any = next(towers, None)
    if tower is not None and tower.config.model_type.partition("_")[0] in _SUPPORTED_FAMILIES:
        _fuse(tower)


def _fuse(tower: Any) -> None:
    """Switch to `_attend`, pack the blocks' linear layers, and move each MLP's GELU into `fc1`."""
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import eager_mask

    AttentionInterface.register("products", _attend)
    AttentionMaskInterface.register("products", eager_mask)
    tower.set_attn_implementation("products")
    stacks = [part for part in tower.modules() if isinstance(part, nn.ModuleList)]
    for part in (part for stack in stacks for part in list(stack.modules())):
        for name, child in part.named_children():
            if type(child) is nn.Linear:
                setattr(part, name, PackedLinear(child))
        for name in ("activation_fn", "activation"):
            gelu = _GELU_APPROXIMATIONS.get(type(getattr(part, name, None)).__name__)
            if gelu and isinstance(first := getattr(part, "fc1", None), PackedLinear):
                first.gelu = gelu
                setattr(part, name, nn.Identity())


def _attend(
    _: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    **__: object,
) -> tuple[Tensor, None]:
    """Compute attention with two matmuls, twice as fast as SDPA for a few hundred tokens."""
    logits = (query * (scaling or query.shape[-1] ** -0.5)) @ key.mT
    if attention_mask is not None:
        logits += attention_mask
    return (logits.softmax(-1) @ value).transpose(1, 2).contiguous(), None
