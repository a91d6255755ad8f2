"""Finding images that are unlike the rest of their collection.

An image's score is its mean cosine distance to its nearest neighbours, averaged over the models. It
is an outlier if that is far above the collection's usual score. Labels play no part.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from lightning_app.discovery.kmeans import cluster_means
from lightning_app.discovery.problem import best_matches
from lightning_app.discovery.rows import CHUNK_ROWS, UnitRows

_NEIGHBOURS = 3
_MIN_IMAGES = 8  # Fewer do not show what is usual.
_FENCE = 2.0  # Tukey's: interquartile ranges above the upper quartile
_MIN_RATIO = 1.5  # to the median score
_MIN_SCORE = 1e-3  # Smaller distances are float16's rounding.
# A larger collection is searched through an inverted file index, after a random projection.
_MAX_EXACT = 10_000
_DIMENSIONS = 256
_CELL_SIZE = 1000  # on average
_PROBES = 32  # the cells that are searched before an image is flagged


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
    index = _Index([UnitRows(view, torch.from_numpy(rows)) for view in given])
    scores = index.distances(torch.arange(len(rows)), probes=1)
    lower, median, upper = np.quantile(scores, [0.25, 0.5, 0.75])
    limit = max(upper + _FENCE * (upper - lower), _MIN_RATIO * median, _MIN_SCORE)
    if len(suspects := np.flatnonzero(scores > limit)):  # Their neighbours may be in other cells.
        scores[suspects] = index.distances(torch.from_numpy(suspects), _PROBES)
    return Outliers(scores[inverse], (scores > limit)[inverse])


class _Index:
    """The joined views of N images, in the cells of a rough k-means. A small N has one cell."""

    def __init__(self, views: Sequence[UnitRows]) -> None:
        generator, n = torch.Generator().manual_seed(0), len(views[0])
        parts = (torch.cat(part, 1) for part in zip(*(view.split() for view in views), strict=True))
        width = sum(view.raw.shape[1] for view in views)
        if n > _MAX_EXACT and width > _DIMENSIONS:
            axes = torch.linalg.qr(torch.randn(width, _DIMENSIONS, generator=generator)).Q
            parts, width = (part @ axes for part in parts), _DIMENSIONS
        self._points = torch.empty(n, width)
        for out, part in zip(self._points.split(CHUNK_ROWS), parts, strict=True):
            F.normalize(part, out=out)
        count = 1 if n <= _MAX_EXACT else n // _CELL_SIZE
        sample = self._points[torch.randperm(n, generator=generator)[: 32 * count]]
        self._centres = sample[:count]
        for _ in range(3):
            cells = best_matches(sample, self._centres, 1)[:, 0]
            self._centres = F.normalize(cluster_means(sample, cells, count))
        self._members = self._by_cell(best_matches(self._points, self._centres, 1))

    def distances(self, rows: Tensor, probes: int) -> np.ndarray:
        """Return the mean distance from each of `rows` to its neighbours in its nearest cells."""
        parts = (self._points[part] for part in rows.split(CHUNK_ROWS))
        askers = self._by_cell(torch.cat([best_matches(it, self._centres, probes) for it in parts]))
        best = torch.zeros(len(rows), _NEIGHBOURS)  # A missing neighbour is at distance 1.
        cells = list(zip(askers, self._members, strict=True))
        for asking, members in tqdm(cells, "Finding outliers", delay=5, leave=False):
            # The limit matters only if very many images are identical.
            members = members[:_MAX_EXACT]
            points = self._points[members]
            for part in asking.split(1024):
                found = self._points[rows[part]] @ points.T
                found.masked_fill_(rows[part, None] == members, 0)
                best[part] = torch.cat([best[part], found], 1).topk(_NEIGHBOURS).values
        return (1 - best.mean(1)).clamp(0, 1).double().numpy()

    def _by_cell(self, cells: Tensor) -> tuple[Tensor, ...]:
        """Return, for each cell, the rows of `cells` [Q, probes] that hold it."""
        sizes = cells.flatten().bincount(minlength=len(self._centres)).tolist()
        return (cells.flatten().argsort(stable=True) // cells.shape[1]).split(sizes)
