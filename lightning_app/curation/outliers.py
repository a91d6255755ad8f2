"""Finding images that are unlike the rest of their collection.

An image's score is its mean cosine distance to its nearest neighbours, averaged over the models. It
is an outlier if that is far above the collection's usual score. Labels play no part.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from lightning_app.vectors.neighbours import nearest_neighbours
from lightning_app.vectors.rows import UnitRows

_NEIGHBOURS = 3
_MIN_IMAGES = 8  # Fewer do not show what is usual.
# An outlier's score is above all of these limits:
_MIN_SHARE = 2 / 3  # of the way from the median score to the median distance between any two images
_FENCE = 1.0  # interquartile ranges above the upper quartile
_MIN_RATIO = 1.5  # to the median score
_MIN_SCORE = 1e-3  # Smaller distances are float16's rounding.
_SAMPLE_SIZE = 512  # for the median distance
_BLOCK_ROWS = 2048


class Outliers(NamedTuple):
    """How unusual each of N images is."""

    scores: np.ndarray  # float [N] in [0, 1]: the cosine distance to its nearest neighbours
    flags: np.ndarray  # bool [N]: whether it is an outlier


def find_outliers(
    embeddings: Tensor, features: Tensor | None = None, groups: np.ndarray | None = None
) -> Outliers:
    """Flag the images that are unusually far from their nearest neighbours.

    Args:
        embeddings: [N, D], from the vision-language model. They need not be normalised.
        features: [N, F], from the self-supervised model.
        groups: Int [N], the lowest row of each image's group of copies. Copies then count as one
            image, and so cannot hide each other.
    """
    n = len(embeddings)
    rows, inverse = np.unique(np.arange(n) if groups is None else groups, return_inverse=True)
    if len(rows) < _MIN_IMAGES:
        return Outliers(np.zeros(n), np.zeros(n, bool))
    given = (view.cpu() for view in (embeddings, features) if view is not None)
    views = [UnitRows(view, torch.from_numpy(rows)) for view in given]
    scores = nearest_neighbours(views, _NEIGHBOURS)[1].mean(1).double().numpy()
    limit = _limit(scores, views)
    # An approximate search may miss an image's neighbours, so confirm each flag by an exact one.
    if len(suspects := np.flatnonzero(scores > limit)):
        scores[suspects] = _exact_scores(views, torch.from_numpy(suspects)).numpy()
    return Outliers(scores.clip(0, 1)[inverse], (scores > limit)[inverse])


def _limit(scores: np.ndarray, views: Sequence[UnitRows]) -> float:
    """Return the score above which an image is an outlier."""
    lower, median, upper = np.quantile(scores, [0.25, 0.5, 0.75])
    rows = torch.randperm(len(scores), generator=torch.Generator().manual_seed(0))[:_SAMPLE_SIZE]
    sample = torch.cat([view[rows] for view in views], 1)
    unrelated = 1 - float((sample @ sample.T).median()) / len(views)
    return max(
        median + _MIN_SHARE * (unrelated - median),
        upper + _FENCE * (upper - lower),
        _MIN_RATIO * median,
        _MIN_SCORE,
    )


def _exact_scores(views: Sequence[UnitRows], rows: Tensor) -> Tensor:
    """Return the mean distance [Q] from each of `rows` [Q] to its nearest other images."""
    queries = torch.cat([view[rows] for view in views], 1) / len(views)
    best = torch.full((len(rows), _NEIGHBOURS + 1), -torch.inf)  # The nearest is the image itself.
    blocks = torch.arange(len(views[0])).split(_BLOCK_ROWS)
    for block in tqdm(blocks, "Confirming outliers", delay=5, leave=False):
        points = torch.cat([view[block] for view in views], 1)
        for part, kept in zip(queries.split(_BLOCK_ROWS), best.split(_BLOCK_ROWS), strict=True):
            kept[:] = torch.cat([kept, part @ points.T], 1).topk(_NEIGHBOURS + 1).values
    return 1 - best[:, 1:].mean(1)
