"""Joining several models' embeddings into short vectors, by principal component analysis."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.vectors.rows import CHUNK_ROWS, UnitRows

_SAMPLE_SIZE = 8192  # that the axes are fitted on


def project(views: Sequence[UnitRows], dimensions: int) -> Tensor:
    """Centre, normalise and join the views of N images, and keep at most `dimensions` axes.

    Returns:
        Float32 unit vectors [N, R]. The result is the same on every run.
    """

    def joint(rows: Tensor) -> Tensor:
        return torch.cat([F.normalize(view[rows] - view.mean, eps=1e-4) for view in views], 1)

    n = len(views[0])
    sample = joint(torch.randperm(n, generator=torch.Generator().manual_seed(0))[:_SAMPLE_SIZE])
    axes = torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -min(dimensions, n) :]
    points = axes.new_empty(n, axes.shape[1])
    for rows in torch.arange(n).split(CHUNK_ROWS):
        points[rows] = F.normalize(joint(rows) @ axes)
    return points
