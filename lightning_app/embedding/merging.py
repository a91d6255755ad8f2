"""Token merging (Bolya et al. 2023): later layers process similar patches as one token."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.embedding.transformer import Layer, attention_weights


class Merged(NamedTuple):
    """B images whose P patches have been merged into T tokens."""

    tokens: Tensor  # [B, T, C]
    sizes: Tensor  # [B, T], the number of patches in each token
    owners: Tensor  # [B, P], each patch's token


def run_and_merge(layer: Layer, x: Tensor, count: int) -> Merged:
    """Run a layer on a square grid of patches [B, P, C], with `count` fewer after its attention."""
    attended, owners = [], []
    for query, key, value in layer.project(x):
        weights = attention_weights(query, key)
        attended.append((weights @ value.contiguous()).transpose(0, 1).flatten(1))
        keys, importance = key.transpose(0, 1).flatten(1), weights.mean((0, 1), dtype=torch.float32)
        owners.append(match_patches(keys.float(), importance, count))
    x, owner = layer.add_attention(x, torch.stack(attended)), torch.stack(owners)
    sums = x.new_zeros(len(x), x.shape[1] - count, x.shape[2])
    for total, patches, tokens in zip(sums, x, owner, strict=True):
        total.index_add_(0, tokens, patches)
    sizes = torch.stack([tokens.bincount() for tokens in owners]).float()
    return Merged(layer.add_mlp(sums / sizes[..., None]), sizes, owner)


def match_patches(keys: Tensor, importance: Tensor, count: int) -> Tensor:
    """Choose the `count` patches that lose least by joining another.

    The patches on a chessboard's black squares may join any on the white ones. The cost is Ward's,
    with importance as the weight, so patches that others attend to stay separate.

    Args:
        keys: [P, C], the attention keys of a square grid of patches.
        importance: [P], the attention that each one receives.
        count: At most P / 2.

    Returns:
        Each patch's token [P], from 0 to P − count − 1.
    """
    patches, side = torch.arange(len(keys)), math.isqrt(len(keys))
    is_black = (patches // side + patches % side) % 2 == 1
    black, white, keys = patches[is_black], patches[~is_black], F.normalize(keys)
    distances = 1 - keys[black] @ keys[white].T
    costs, nearest = (distances / (1 / importance[black, None] + 1 / importance[white])).min(1)
    moved = costs.argsort(stable=True)[:count]
    patches[black[moved]] = white[nearest[moved]]
    return patches.unique(return_inverse=True)[1]
