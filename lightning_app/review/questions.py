"""Choosing the image whose answer would teach the most.

Ridge regression is the mean of a Gaussian process. The best question removes the most of that
process's variance, summed over the images and weighted by the doubt about each. So the first
questions are typical images of large groups that have no answer, including groups that discovery
merged or missed. Later ones lie between classes.
"""

import numpy as np

from lightning_app.results.following import RIDGE

_MARGIN_SCALE = 0.2  # An image's doubt falls by a factor of e with this margin between two classes.


def usefulness(points: np.ndarray, fits: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Return how much an answer about each image would teach, [N].

    Args:
        points: [N, R], as for `predict`.
        fits: [N, C], from `predict`.
        examples: [N], as for `predict`.
    """
    points, is_example = points.astype(np.float32), examples >= 0
    taught = np.pad(fits[:, np.unique(examples[is_example])], ((0, 0), (0, 2)))
    second, first = np.partition(taught, -2)[:, -2:].T
    doubt = np.exp((second - first) / _MARGIN_SCALE)

    known = points[is_example]
    gram = known.T @ known + RIDGE * np.eye(points.shape[1], dtype=np.float32)
    covariance = RIDGE * np.linalg.inv(gram)  # of the regression's weights
    doubtful = points * np.sqrt(doubt)[:, None]
    # Σ over images i of doubt(i) × covariance(i, question)², without forming an N × N matrix
    removed = _quadratic_forms(points, covariance @ (doubtful.T @ doubtful) @ covariance)
    return removed / (_quadratic_forms(points, covariance) + RIDGE)


def _quadratic_forms(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.einsum("nr,nr->n", points @ matrix, points)
