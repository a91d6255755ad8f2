"""A 2-D layout of embeddings, like UMAP's: neighbours attract, and random other points repel.

Positions are complex numbers during the layout. The optimisation amplifies tiny differences, so it
depends only on the seed and an exactly computed neighbour graph. The same embeddings therefore give
the same map with any number of threads.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree

MAX_MAP_POINTS = 6000  # Finding their neighbours takes quadratic time.
_MAX_NEIGHBOURS = 8  # that attract each point
_NEGATIVE_SAMPLES = 6  # random points that repel each point in a step
_SIMILAR_CATEGORIES = 4
_STEPS = 150
_CENTROID_WEIGHT = 0.4  # of the category's centroid, which is added to each image's unit vector
_MIN_SPACING = 0.4  # between points, as a fraction of the spacing of an even grid
_SPACING_STEPS = 30
# Unit vectors that are scaled by this and rounded have dot products that are exact in float32.
_QUANTISATION_SCALE = 2048


class Map(NamedTuple):
    """The layout of N images in K categories."""

    positions: np.ndarray  # [N, 2], in [0, 1]
    similar: np.ndarray  # [K, S], the indices of each category's most similar categories, in order


def layout_map(embeddings: np.ndarray, assignments: np.ndarray) -> Map:
    """Lay out images in the unit square, so that similar ones are close.

    Args:
        embeddings: [N, D], sorted by category.
        assignments: [N], each image's category. Every value from 0 to K − 1 must occur.
    """
    random = np.random.default_rng(0)
    points = _l2_normalise(embeddings - embeddings.mean(0))
    starts = np.flatnonzero(np.diff(assignments, prepend=-1))
    centroids = _l2_normalise(np.add.reduceat(points, starts))
    similar = _nearest_neighbours(centroids, _SIMILAR_CATEGORIES)
    # The categories are laid out first, so that similar ones end up near each other.
    centroid_positions = _force_layout(_complex_noise(random, len(centroids)), similar, random)
    initial = 2 * centroid_positions[assignments] + 0.3 * _complex_noise(random, len(points))
    # With more neighbours than it has images, a category would be pulled into the next one.
    count = min(_MAX_NEIGHBOURS, max(len(points) // len(centroids) - 1, 4))
    blended = _l2_normalise(points + _CENTROID_WEIGHT * centroids[assignments])
    positions = _force_layout(initial, _nearest_neighbours(blended, count), random)
    xy = _scale_to_unit_square(np.stack([positions.real, positions.imag], 1))
    return Map(_scale_to_unit_square(_remove_overlaps(xy)), similar)


def _force_layout(
    positions: np.ndarray, neighbours: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Move complex `positions` [N] towards their `neighbours` [N, S], with a decaying step size."""
    for rate in np.linspace(1, 0, _STEPS, endpoint=False).tolist():
        near = positions[neighbours.T] - positions
        negatives = random.integers(len(positions), size=(_NEGATIVE_SAMPLES, len(positions)))
        far = positions[negatives] - positions
        near_squared, far_squared = (gap.real**2 + gap.imag**2 for gap in (near, far))
        # The gradients of UMAP's loss for the kernel 1 / (1 + d²). 0.05 bounds the repulsion.
        pull = near * (0.25 / (1 + near_squared))
        push = far * (1 / ((0.05 + far_squared) * (1 + far_squared)))
        positions = positions + rate * (pull.sum(0) - push.sum(0))
    return positions


def _remove_overlaps(xy: np.ndarray) -> np.ndarray:
    """Push overlapping points [N, 2] apart, so that each can be seen and clicked."""
    # Grow the spacing slowly, or points of one cluster would jump over those of the next.
    for spacing in np.linspace(0, min(_MIN_SPACING / len(xy) ** 0.5, 0.02), _SPACING_STEPS):
        distances, others = KDTree(xy).query(xy, range(1, min(len(xy), 7) + 1))
        overlaps = (spacing / distances.clip(min=1e-9) - 1).clip(min=0)
        xy = xy + 0.4 * np.einsum("ns,nsd->nd", overlaps, xy[:, None] - xy[others])
    return xy


def _scale_to_unit_square(xy: np.ndarray) -> np.ndarray:
    return (xy - xy.min(0)) / np.ptp(xy, axis=0).clip(min=1e-6)


def _nearest_neighbours(points: np.ndarray, count: int) -> np.ndarray:
    """Return the indices [N, count] of each unit vector's nearest neighbours, excluding itself."""
    quantised = torch.from_numpy((points * _QUANTISATION_SCALE).round())
    found = []
    for rows in torch.arange(len(quantised)).split(1024):
        similarity = (quantised[rows] @ quantised.T).scatter_(1, rows[:, None], -torch.inf)
        found.append(similarity.topk(min(count, len(quantised) - 1)).indices)
    return torch.cat(found).numpy()


def _l2_normalise(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)


def _complex_noise(random: np.random.Generator, count: int) -> np.ndarray:
    return random.standard_normal(2 * count, np.float32).view(np.complex64)
