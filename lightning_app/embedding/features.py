"""What a backbone returns, and the pooling of its tokens over a grid."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

GRID_SIDE = 7


class Features(NamedTuple):
    """A backbone's output for B images of P tokens each."""

    pooled: Tensor  # [B, D]; in the space shared with text, for a vision-language model
    tokens: Tensor  # [B, P, C]; the last layer's output, including any class token


def pool_cells(tokens: Tensor) -> Tensor:
    """Average patch tokens [B, P, C] over each grid cell, giving [B, cells, C].

    Any class and register tokens must come first, and are dropped.
    """
    side = math.isqrt(tokens.shape[1])
    cells = min(side, GRID_SIDE)
    patches = tokens[:, -side * side :].mT.unflatten(2, (side, side))
    if side % cells == 0:
        return F.adaptive_avg_pool2d(patches, cells).flatten(2).mT
    # The same windows as adaptive pooling, which Apple's GPUs have only for sizes that divide.
    windows = [slice(i * side // cells, math.ceil((i + 1) * side / cells)) for i in range(cells)]
    rows = torch.stack([patches[:, :, window].float().mean(2) for window in windows], dim=2)
    means = torch.stack([rows[..., window].mean(3) for window in windows], dim=3)
    return means.to(tokens.dtype).flatten(2).mT
