"""Finding images that are unlike the rest of their collection."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_app.discovery.problem import in_chunks
from lightning_app.discovery.rows import UnitRows

_NEIGHBOURS = 5
_MIN_IMAGES = 8


class Outliers(NamedTuple):
    """How unusual each of N images is."""

    scores: np.ndarray  # float [N] in [0, 1]: the cosine distance to its nearest neighbours
    flags: np.ndarray  # bool [N]: whether it is an outlier


def find_outliers(embeddings: Tensor, features: Tensor | None = None) -> Outliers:
    """Flag the images that are far from their neighbours, given embeddings [N, D] and features."""
    if len(embeddings) < _MIN_IMAGES:
        return Outliers(np.zeros(len(embeddings)), np.zeros(len(embeddings), bool))
    views = [UnitRows(view)[:] for view in (embeddings, features) if view is not None]
    points = torch.cat(views, 1) / len(views) ** 0.5
    nearest = [(part @ points.T).topk(_NEIGHBOURS + 1).values for part in in_chunks(points, points)]
    distances = (1 - torch.cat(nearest)[:, 1:].mean(1)).clamp(0, 1).double().cpu().numpy()
    lower, median, upper = np.quantile(distances, [0.25, 0.5, 0.75])
    return Outliers(distances, distances > max(upper + 2 * (upper - lower), 1.5 * median, 1e-3))
