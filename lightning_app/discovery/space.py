"""The feature space in which the default method clusters, fitted to each collection."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.problem import Problem
from lightning_app.discovery.tuning import Tuning
from lightning_app.vectors.kmeans import cluster_members
from lightning_app.vectors.neighbours import best_matches
from lightning_app.vectors.rows import CHUNK_ROWS, UnitRows, shuffled_rows
from lightning_app.vectors.whitening import Whitening

# Ward's method takes quadratic time and memory, so it runs on a sample.
_SAMPLE_SIZE = 5000
_SAMPLES_PER_CATEGORY = 10  # if that gives a larger sample
_MAX_DIMENSIONS = 128  # kept by PCA


class Space(NamedTuple):
    """A linear projection of both models' embeddings that reduces variation within categories.

    It is PCA, followed by whitening with the covariance of the differences between nearest
    neighbours. Neighbours mostly share a category, so their differences come from pose, light and
    background. This needs no labels.
    """

    image_mean: Tensor  # [D]
    feature_mean: Tensor  # [F]
    projection: Tensor  # [D + F, R]

    @classmethod
    def fit(cls, views: Sequence[UnitRows], rows: Tensor | slice, tuning: Tuning) -> "Space":
        """Fit the projection on some `rows` of `views`, the embeddings and the features."""
        embeddings, features = (view[rows] for view in views)
        means = embeddings.mean(0), features.mean(0)
        weights = embeddings.new_ones(embeddings.shape[1] + features.shape[1])
        weights[: embeddings.shape[1]] = tuning.vision_language
        joint = _joint(embeddings - means[0], features - means[1]) * weights
        axes = _principal_axes(joint)
        points = F.normalize(joint @ axes)
        neighbours = points[best_matches(points, points, tuning.neighbours + 1)]
        differences = (points[:, None] - neighbours).flatten(0, 1)
        whitening = Whitening.fit(points.mean(0), differences, tuning.whitening)
        return cls(*means, whitening.shrink(weights[:, None] * axes))

    def __call__(self, embeddings: UnitRows, features: UnitRows) -> Tensor:
        """Project embeddings [N, D] and features [N, F] to unit vectors [N, R]."""
        points = self.projection.new_empty(len(embeddings), self.projection.shape[1])
        for start in range(0, len(points), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            centred = self.centred(embeddings[rows], features[rows])
            points[rows] = F.normalize(centred @ self.projection)
        return points

    def centred(self, embeddings: Tensor, features: Tensor) -> Tensor:
        """Return the projection's input [N, D + F], for unit embeddings and features."""
        return _joint(embeddings - self.image_mean, features - self.feature_mean)


def choose_sample(problem: Problem, k: int, seed: int) -> Tensor:
    """Return the sorted rows of a random sample, or all the rows of a small collection.

    The sample includes an image of each labelled class and, if there are that many, at least `k`
    unlabelled images.
    """
    order = shuffled_rows(len(problem.labels), seed).to(problem.labels)
    unlabelled, *classes = cluster_members(problem.labels[order] + 1)  # `UNLABELLED` is -1.
    size = max(_SAMPLE_SIZE, _SAMPLES_PER_CATEGORY * k)
    positions = torch.cat([unlabelled[:k], *(members[:1] for members in classes)])
    chosen = torch.cat([order[:size], order[positions]])
    return chosen.unique()


def append_name_features(points: Tensor, scores: Tensor, tuning: Tuning) -> Tensor:
    """Append each image's likely names to its unit vector in `points` [N, R], and normalise.

    They are the principal components of the square root of a softmax of its `scores` [N, C].
    """
    names = (scores / tuning.name_temperature).softmax(1).sqrt()
    names = names - names.mean(0)
    names = tuning.semantic * F.normalize(names @ _principal_axes(names))
    return F.normalize(torch.cat([points, names], 1))


def smooth(points: Tensor, tuning: Tuning) -> Tensor:
    """Replace each of `points` [N, R] with a weighted mean of itself and its nearest neighbours.

    Nearer neighbours weigh more, so that very small groups stay separate.
    """
    nearest = points[best_matches(points, points, tuning.neighbours + 1)]
    similarities = torch.einsum("nd,nkd->nk", points, nearest)
    similarities[:, 0] = similarities[:, :2].amin(1)  # Its own weight is its nearest neighbour's.
    weights = (similarities / tuning.temperature).softmax(1)
    return F.normalize(torch.einsum("nk,nkd->nd", weights, nearest))


def _joint(embeddings: Tensor, features: Tensor) -> Tensor:
    return torch.cat([F.normalize(embeddings), F.normalize(features)], 1)


def _principal_axes(centred: Tensor) -> Tensor:
    """Return principal axes [D, R], by seeded subspace iteration. Fewer rows give fewer axes."""
    count = min(_MAX_DIMENSIONS, centred.shape[1], max(len(centred) // 3, 8), len(centred))
    generator = torch.Generator().manual_seed(0)
    axes = torch.randn(centred.shape[1], count, generator=generator).to(centred)
    for _ in range(5):
        axes = torch.linalg.qr(centred.T @ (centred @ axes)).Q
    return axes
