"""Spreading the user's answers to a run's other images, by weighted ridge regression.

Its input is `embed_graph`'s points, so labels also spread along chains of similar images. The
user's examples weigh 1 each. The images of each found category are weak examples of it, so that
one corrected image does not rename its whole category.
"""

from typing import NamedTuple

import numpy as np

from lightning_app.results.run import one_hot

# benchmarks/quality/review.py measures these.
RIDGE = 0.3
_TRUSTED_WEIGHT = 2.0  # the total of a found category's images, if the user adds no new names
_UNSEEN_WEIGHT = 0.1  # the least that is added for a category that has no example yet
_SLOPE, _INTERCEPT = 7.2, -1.1  # Platt scaling, from a margin to the log-odds of being right
_MARGIN_SCALE = 0.2  # An image's doubt falls by a factor of e with this margin between two classes.


class Prediction(NamedTuple):
    """The learner's results for N images and C classes."""

    classes: np.ndarray  # [N]
    fits: np.ndarray  # [N, C], the regression's outputs


def predict(
    points: np.ndarray, categories: np.ndarray, examples: np.ndarray, count: int
) -> Prediction:
    """Give each image either its own category or a class of which the user gave an example.

    Args:
        points: [N, R], from `embed_graph`. An image that could not be read has zeros.
        categories: [N], the class that was found for each image, or that the user renamed it to.
        examples: [N], the class that the user gave each image itself, or -1.
        count: The number of classes, C.
    """
    points, is_example = points.astype(np.float32), examples >= 0
    answered, counts = np.unique(examples[is_example], return_counts=True)
    # The smoothed share of the user's classes that discovery also found.
    trust = (np.isin(answered, categories).sum() + 1) / (len(answered) + 1)
    # The Good-Turing chance of a new name. While it is high, other categories must not be absorbed.
    novelty = ((counts == 1).sum() + 1) / (counts.sum() + 1)
    is_unseen = ~np.isin(categories, categories[is_example])
    category_weights = _TRUSTED_WEIGHT * trust**2 + (_UNSEEN_WEIGHT + novelty**2) * is_unseen
    category_sizes = np.bincount(categories)[categories]
    weights = np.where(is_example, 1, category_weights / category_sizes).astype(np.float32)

    targets = one_hot(np.where(is_example, examples, categories), weights, count)
    gram = _ridge_gram(points * np.sqrt(weights)[:, None])
    coefficients = np.linalg.solve(gram, (targets.T @ points).T)  # (XᵀWX + λI)⁻¹ XᵀWY
    fits = points @ coefficients

    rows, classes = np.arange(len(points)), categories
    if len(answered):
        best = answered[fits[:, answered].argmax(1)]
        classes = np.where(fits[rows, best] > fits[rows, categories], best, categories)
    return Prediction(classes, fits)


def chances(fits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the probability [N] that each of `classes` [N] is right, given `fits` [N, C]."""
    is_own = np.arange(fits.shape[1]) == classes[:, None]
    margins = fits[is_own] - fits.max(1, where=~is_own, initial=0)
    return 1 / (1 + np.exp(-_SLOPE * margins - _INTERCEPT))


def usefulness(points: np.ndarray, fits: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Return how much an answer about each image would teach, [N].

    Ridge regression is the mean of a Gaussian process. The best question removes the most of that
    process's variance, summed over the images and weighted by the doubt about each. So the first
    questions are typical images of large groups that have no answer, including groups that
    discovery merged or missed. Later ones lie between classes.

    `points` [N, R] and `examples` [N] are as for `predict`, which gives `fits` [N, C].
    """
    points, is_example = points.astype(np.float32), examples >= 0
    answered = fits[:, np.unique(examples[is_example])]
    padded = np.pad(answered, ((0, 0), (0, 2)))  # Fewer than two classes may have an answer.
    second, first = np.partition(padded, -2)[:, -2:].T
    doubt = np.exp((second - first) / _MARGIN_SCALE)

    covariance = RIDGE * np.linalg.inv(_ridge_gram(points[is_example]))  # of the coefficients
    doubtful = points * np.sqrt(doubt)[:, None]
    # Σ over images i of doubt(i) × covariance(i, question)², without forming an N × N matrix
    removed = _quadratic_forms(points, covariance @ (doubtful.T @ doubtful) @ covariance)
    return removed / (_quadratic_forms(points, covariance) + RIDGE)


def _ridge_gram(points: np.ndarray) -> np.ndarray:
    return points.T @ points + RIDGE * np.eye(points.shape[1], dtype=np.float32)


def _quadratic_forms(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.einsum("nr,nr->n", points @ matrix, points)
