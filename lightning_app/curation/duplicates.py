"""Finding exact, resized, recompressed and slightly cropped copies of images."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from lightning_app.discovery.rows import UnitRows

_MIN_SIMILARITY = 0.95


class Duplicates(NamedTuple):
    """The groups of copies among N images."""

    groups: np.ndarray  # int [N]: the lowest row of each image's group; its own if it has no copy
    scores: np.ndarray  # float [N] in [0, 1]: the similarity to its nearest copy, or 0


def find_duplicates(embeddings: Tensor, features: Tensor | None = None) -> Duplicates:
    """Group images that are copies of one photo, given their embeddings [N, D] and features."""
    if len(embeddings) == 0:
        return Duplicates(np.zeros(0, int), np.zeros(0))
    views = [UnitRows(view)[:] for view in (embeddings, features) if view is not None]
    similarities = sum(view @ view.T for view in views).fill_diagonal_(0).cpu().numpy() / len(views)
    similarities[similarities < _MIN_SIMILARITY] = 0
    _, components = connected_components(coo_array(similarities))
    lowest = np.unique(components, return_index=True)[1]
    return Duplicates(lowest[components], similarities.max(1).clip(0, 1).astype(float))
