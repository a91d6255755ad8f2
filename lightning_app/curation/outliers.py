"""Finding images that are unlike the rest of their collection.

An image's score is its mean cosine distance to its nearest neighbours, averaged over the models. It
is an outlier if that is far above the collection's usual score. Labels play no part.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from lightning_app.vectors.copies import median_distance
from lightning_app.vectors.neighbours import exact_distances, nearest_neighbours
from lightning_app.vectors.rows import UnitRows

_NEIGHBOURS = 3
_MIN_IMAGES = 8  # Fewer do not show what is usual.
# An outlier's score is above all of these limits:
_MIN_SHARE = 2 / 3  # of the way from the median score to the median distance between any two images
_FENCE = 1.0  # interquartile ranges above the upper quartile
_MIN_RATIO = 1.5  # to the median score
_MIN_SCORE = 1e-3  # Smaller distances are float16's rounding.


class Outliers(NamedTuple):
    """How unusual each of N images is."""

    scores: np.ndarray  # float [N] in [0, 1]: the cosine distance to its nearest neighbours
    flags: np.ndarray  # bool [N]: whether it is an outlier


def find_outliers(
    views: Sequence[UnitRows],
    groups: np.ndarray | None = None,
    scenes: np.ndarray | None = None,
    blanks: Collection[int] = (),
) -> Outliers:
    """Flag blank frames, and the images that are unusually far from their nearest neighbours.

    Args:
        views: The N images' embeddings from each model, on the CPU.
        groups: Int [N], the row that stands for each image and its copies. Copies then count as one
            image, and so cannot hide each other.
        scenes: Int [N], equal for very similar images. A burst then counts once in what is usual.
        blanks: The rows of blank frames. They score 1, unless all the images are blank.
    """
    n = len(views[0])
    is_blank = np.isin(np.arange(n), list(blanks)) & (len(blanks) < n)
    found = Outliers(is_blank.astype(float), is_blank.copy())
    groups = np.arange(n) if groups is None else groups
    rows, inverse = np.unique(groups[~is_blank], return_inverse=True)
    if len(rows) < _MIN_IMAGES:
        return found
    views = [view.subset(rows) for view in views]
    scores = nearest_neighbours(views, _NEIGHBOURS)[1].mean(1).double().numpy()
    _, usual = np.unique(rows if scenes is None else scenes[rows], return_index=True)
    usual = usual if len(usual) >= _MIN_IMAGES else np.arange(len(rows))
    limit = _limit(scores[usual], [view.subset(usual) for view in views])
    # An approximate search may miss an image's neighbours, so confirm each flag by an exact one.
    if len(suspects := np.flatnonzero(scores > limit)):
        scores[suspects] = exact_distances(views, suspects, _NEIGHBOURS).mean(1).numpy()
    found.scores[~is_blank] = scores.clip(0, 1)[inverse]
    found.flags[~is_blank] = scores[inverse] > limit
    return found


def _limit(scores: np.ndarray, views: Sequence[UnitRows]) -> float:
    """Return the score above which an image is an outlier."""
    lower, median, upper = np.quantile(scores, [0.25, 0.5, 0.75])
    unrelated = median_distance(views)
    return max(
        median + _MIN_SHARE * (unrelated - median),
        upper + _FENCE * (upper - lower),
        _MIN_RATIO * median,
        _MIN_SCORE,
    )
