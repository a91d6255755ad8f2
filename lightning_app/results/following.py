"""The learner with which all of a run's images follow the user's answers."""

from typing import NamedTuple

import numpy as np


class Graph(NamedTuple):
    """What the learner knows about N images."""

    points: np.ndarray  # float16 [N, R], unit vectors. An image that could not be read has zeros.
    neighbours: np.ndarray  # [N, k], the rows of each image's nearest others


def class_probabilities(
    graph: Graph, groups: np.ndarray, is_example: np.ndarray, classes: np.ndarray, count: int
) -> np.ndarray:
    """Return the probabilities [N, `count`] of the images' classes."""
    points = graph.points.astype(np.float32)
    weights = np.where(is_example, 1, 0.05 * ~np.isin(groups, groups[is_example]))
    weighted = points * weights[:, None].astype(np.float32)
    targets = np.eye(count, dtype=np.float32)[classes]
    gram = weighted.T @ points + 0.3 * np.eye(points.shape[1], dtype=np.float32)
    odds = np.exp(15 * points @ np.linalg.solve(gram, weighted.T @ targets))
    return odds / odds.sum(1, keepdims=True)
