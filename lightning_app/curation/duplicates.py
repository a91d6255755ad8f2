"""Finding exact, resized, recompressed and slightly cropped copies of images.

The embeddings propose pairs, and the pixels decide. Embeddings alone cannot: a small copy is often
further from its original than two photos of one football match, or of one bird species, are from
each other. Distances are cosine distances, averaged over the models.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from lightning_app.curation.alignment import Thumbnails
from lightning_app.data.sources import Source
from lightning_app.vectors.neighbours import distances_between, nearest_neighbours
from lightning_app.vectors.rows import UnitRows

_NEIGHBOURS = 10  # An image's "reach" is its distance to the last of them.
_NEAR_DISTANCE = 0.02  # Nearer pairs are always proposed, since copies can be all the neighbours.
# Which other pairs have their pixels compared:
_MAX_CHECKED_DISTANCE = 0.5
_CHECKED_REACH = 0.8  # all that are within this share of either image's reach,
_MIN_CHECKS = 10_000  # and then the next nearest, up to this number
# Which other pairs count as copies if there are no pixels to compare:
_MAX_TRUSTED_DISTANCE = 0.07
_TRUSTED_REACH = 0.35  # those that are within this share of both images' reach


class Duplicates(NamedTuple):
    """The groups of copies among N images."""

    groups: np.ndarray  # int [N]: the lowest row of each image's group; its own if it has no copy
    scores: np.ndarray  # float [N] in [0, 1]: the similarity to its nearest copy, or 0


def find_duplicates(
    embeddings: Tensor,
    features: Tensor | None = None,
    source: Source | None = None,
    keys: Sequence[str] = (),
) -> Duplicates:
    """Group the images that are copies of one photo. The result is the same on every run.

    Args:
        embeddings: [N, D], from the vision-language model. They need not be normalised.
        features: [N, F], from the self-supervised model.
        source: The images. With it, each likely pair is read again and checked by its pixels.
            Without it, about half of the edited copies are missed, and bursts count as copies.
        keys: Each row's key in `source`.
    """
    if source is not None and len(keys) != len(embeddings):
        raise ValueError(f"Expected a key for each of {len(embeddings)} rows, got {len(keys)}.")
    views = [UnitRows(view.cpu()) for view in (embeddings, features) if view is not None]
    # Identical images go first, or they would be each other's only neighbours.
    firsts = _first_identical(views)
    distinct, places, counts = np.unique(firsts, return_inverse=True, return_counts=True)
    if len(distinct) < 2:
        return Duplicates(firsts, (counts > 1)[places].astype(float))
    views = [view.subset(torch.from_numpy(distinct)) for view in views]
    pairs, limits = (_trusted_pairs if source is None else _pairs_to_check)(*_neighbours(views))
    thumbnails = None if source is None else Thumbnails(source, keys, distinct[np.unique(pairs)])
    scores = (counts > 1).astype(float)

    def confirm(pairs: np.ndarray) -> np.ndarray:
        """Return the pairs that are copies, and record their similarities."""
        first, second = torch.from_numpy(pairs).T
        distances = distances_between(views, first, second[:, None])[:, 0].numpy()
        same = distances < limits[pairs].min(1)
        if thumbnails is not None:
            same[same] = thumbnails.match(distinct[pairs[same]])
        np.maximum.at(scores, pairs[same], 1 - distances[same, None])
        return pairs[same]

    leaders = _group(len(distinct), pairs, confirm)[places]
    _, lowest, groups, sizes = np.unique(
        leaders, return_index=True, return_inverse=True, return_counts=True
    )
    return Duplicates(lowest[groups], np.where(sizes[groups] > 1, scores[places], 0))


def _first_identical(views: Sequence[UnitRows]) -> np.ndarray:
    """Return, for each image, the first row [N] that has exactly its embeddings."""
    seen: dict[bytes, int] = {}
    chunks = zip(*(view.split() for view in views), strict=True)
    vectors = (vector for chunk in chunks for vector in torch.cat(chunk, 1).numpy())
    digests = (hashlib.sha256(vector).digest() for vector in vectors)
    return np.array([seen.setdefault(digest, row) for row, digest in enumerate(digests)], int)


def _neighbours(views: Sequence[UnitRows]) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's neighbours [N, k] and their distances [N, k], nearest first."""
    neighbours, distances = nearest_neighbours(views, min(_NEIGHBOURS, len(views[0]) - 1))
    return neighbours.numpy(), distances.numpy()


def _pairs_to_check(neighbours: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of rows [P, 2] that may be copies, and each row's limit [N] on distance."""
    shares = distances / distances[:, -1:].clip(_NEAR_DISTANCE, 2)
    rank = min(_MIN_CHECKS, shares.size) - 1
    limit = max(_CHECKED_REACH, np.partition(shares, rank, axis=None)[rank])
    chosen = (shares <= limit) & (distances < _MAX_CHECKED_DISTANCE) | (distances < _NEAR_DISTANCE)
    return _chosen_pairs(neighbours, chosen), np.full(len(neighbours), _MAX_CHECKED_DISTANCE)


def _trusted_pairs(neighbours: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of rows [P, 2] that are copies, and each row's limit [N] on distance."""
    limits = (_TRUSTED_REACH * distances[:, -1]).clip(_NEAR_DISTANCE, _MAX_TRUSTED_DISTANCE)
    chosen = distances < np.minimum(limits[:, None], limits[neighbours])
    return _chosen_pairs(neighbours, chosen), limits


def _chosen_pairs(neighbours: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return _unique_pairs(np.stack([chosen.nonzero()[0], neighbours[chosen]], 1))


def _group(n: int, pairs: np.ndarray, confirm: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return each of `n` rows' leader, given likely `pairs` [P, 2] and a filter for the true ones.

    Links are not transitive, or all the frames of a slow camera pan would count as one image. Two
    groups with a link between them merge only if their leaders are copies too.
    """
    leaders = np.arange(n)
    links = between = confirm(pairs)
    while len(links):
        merged = _star_clustering(n, links)
        leaders, between = merged[leaders], _unique_pairs(merged[between])
        links = confirm(between)
    return leaders


def _star_clustering(n: int, links: np.ndarray) -> np.ndarray:
    """Return each row's leader [n]. The rows with most links take the free rows they link to."""
    graph = csr_array((np.ones(len(links), bool), tuple(links.T)), (n, n))
    graph += graph.T
    degrees = np.diff(graph.indptr)
    leaders, free = np.arange(n), np.ones(n, bool)
    for row in np.argsort(-degrees, stable=True)[: np.count_nonzero(degrees)]:
        if free[row]:
            linked = graph.indices[graph.indptr[row] : graph.indptr[row + 1]]
            leaders[linked[free[linked]]] = row
            free[linked] = free[row] = False
    return leaders


def _unique_pairs(pairs: np.ndarray) -> np.ndarray:
    """Return each pair of two different rows once, with the lower row first."""
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
