"""Regularised whitening, which shrinks the directions in which noise varies most."""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor


class Whitening(NamedTuple):
    """Centres vectors of width C, and shrinks them along R orthogonal directions."""

    mean: Tensor  # [C]
    directions: Tensor  # [R, C]. A direction's squared length is the share that is removed.

    @classmethod
    def fit(cls, mean: Tensor, noise: Tensor, strength: float | None = None) -> Self:
        """Divide each principal direction of the noise by √(1 + its variance).

        Args:
            mean: [C], the centre.
            noise: [N, C], examples of unwanted variation. A variance is their sum of squares.
            strength: If given, the variances are first scaled to have this mean.
        """
        _, singular_values, axes = torch.linalg.svd(noise, full_matrices=False)
        variances = singular_values.square()
        if strength is not None:
            variances = strength * variances / variances.mean().clamp(min=1e-12)
        removed = 1 - (1 + variances).rsqrt()
        return cls(mean, removed.sqrt()[:, None] * axes)

    def __call__(self, embeddings: Tensor) -> Tensor:
        """Map embeddings [B, C] to unit vectors [B, C]."""
        return self.whiten(F.normalize(embeddings) - self.mean)

    def whiten(self, centred: Tensor) -> Tensor:
        """Map vectors [B, C] that are centred already to unit vectors [B, C]."""
        return F.normalize(self.shrink(centred))

    def shrink(self, vectors: Tensor) -> Tensor:
        """Apply only the linear part to vectors [B, C]."""
        return vectors - vectors @ self.directions.T @ self.directions
