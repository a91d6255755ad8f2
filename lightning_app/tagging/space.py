"""The space in which images are compared with a few examples: centred, and partly whitened."""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor


class Space(NamedTuple):
    """Centres embeddings of width C, and damps R directions."""

    mean: Tensor  # [C]
    directions: Tensor  # [R, C], each scaled by the square root of the share that it loses

    @classmethod
    def damping(cls, mean: Tensor, noise: Tensor) -> Self:
        """Divide each principal direction of `noise` [N, C] by √(1 + its sum of squares)."""
        _, lengths, directions = torch.linalg.svd(noise, full_matrices=False)
        return cls(mean, (1 - (1 + lengths.square()).rsqrt()).sqrt()[:, None] * directions)

    def __call__(self, embeddings: Tensor) -> Tensor:
        """Map embeddings [B, C] to unit vectors [B, C]."""
        return self.whiten(F.normalize(embeddings) - self.mean)

    def whiten(self, centred: Tensor) -> Tensor:
        """Map vectors [B, C] that are centred already."""
        return F.normalize(centred - centred @ self.directions.T @ self.directions)
