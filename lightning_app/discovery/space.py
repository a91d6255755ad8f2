"""The space in which the default method clusters, fitted to the collection itself."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.problem import Problem, best_matches
from lightning_app.discovery.rows import PART, UnitRows
from lightning_app.discovery.tuning import Tuning

_SAMPLE, _PER_CATEGORY = 5000, 10  # The hierarchy takes quadratic time and memory.
_DIMENSIONS = 128
_NEIGHBOURS = 4
_SMOOTHING_TEMPERATURE = 0.1
_NAME_TEMPERATURE = 0.01


class Space(NamedTuple):
    """Both models' features, with what varies inside a category damped.

    Near neighbours mostly share a category, so their differences show pose, light and background.
    Whitening by those differences needs no labels.
    """

    image_mean: Tensor  # [D]
    feature_mean: Tensor  # [F]
    projection: Tensor  # [D + F, R]

    @classmethod
    def fit(cls, problem: Problem, sample: Tensor, tuning: Tuning) -> "Space":
        images, features = problem.embeddings[sample], problem.features[sample]
        means = images.mean(0), features.mean(0)
        weights = images.new_ones(images.shape[1] + features.shape[1])
        weights[: images.shape[1]] = tuning.vision_language
        joint = _joint(images - means[0], features - means[1]) * weights
        axes = _principal_axes(joint)
        points = F.normalize(joint @ axes)
        neighbours = points[best_matches(points, points, _NEIGHBOURS + 1)]
        differences = (points[:, None] - neighbours).flatten(0, 1)
        spread, directions = torch.linalg.eigh(differences.T @ differences)
        damping = (1 + tuning.whitening * spread / spread.mean().clamp(min=1e-12)).rsqrt()
        return cls(*means, weights[:, None] * axes @ directions * damping)

    def __call__(self, images: UnitRows, features: UnitRows) -> Tensor:
        """[N, R], of unit length."""
        points = self.projection.new_empty(len(images), self.projection.shape[1])
        for own, one, other in zip(
            points.split(PART), images.split(), features.split(), strict=True
        ):
            joint = _joint(one - self.image_mean, other - self.feature_mean)
            F.normalize(joint @ self.projection, out=own)
        return points


def choose_sample(problem: Problem, k: int, seed: int) -> Tensor:
    """All the images of a small collection. Of a large one, some, with each labelled class."""
    n = len(problem.labels)
    order = torch.randperm(n, generator=torch.Generator().manual_seed(seed)).to(problem.labels)
    places = torch.arange(n, device=order.device)
    first = places.new_full((problem.known + 1,), n)
    first.scatter_reduce_(0, problem.labels[order] + 1, places, "amin")
    spare = order[problem.unlabelled[order]][:k]
    chosen = torch.cat([order[: max(_SAMPLE, _PER_CATEGORY * k)], order[first[1:]], spare])
    return chosen.unique()


def with_names(points: Tensor, affinities: Tensor, weight: float) -> Tensor:
    """Append what each image is likely to be called, from its affinities [N, C] to some names."""
    likely = (affinities / _NAME_TEMPERATURE).softmax(1).sqrt()
    likely = likely - likely.mean(0)
    return F.normalize(
        torch.cat([points, weight * F.normalize(likely @ _principal_axes(likely))], 1)
    )


def smooth(points: Tensor, neighbours: int) -> Tensor:
    """Move each point towards its neighbours, the nearest most, so that tiny groups stay apart."""
    nearest = points[best_matches(points, points, neighbours + 1)]
    similarities = torch.einsum("nd,nkd->nk", points, nearest)
    similarities[:, 0] = similarities[:, :2].amin(1)  # Itself counts as much as its nearest.
    weights = (similarities / _SMOOTHING_TEMPERATURE).softmax(1)
    return F.normalize(torch.einsum("nk,nkd->nd", weights, nearest))


def _joint(images: Tensor, features: Tensor) -> Tensor:
    return torch.cat([F.normalize(images), F.normalize(features)], 1)


def _principal_axes(centred: Tensor) -> Tensor:
    """[D, R], by seeded subspace iteration. Few images support few axes."""
    count = min(_DIMENSIONS, centred.shape[1], max(len(centred) // 3, 8), len(centred))
    generator = torch.Generator().manual_seed(0)
    axes = torch.randn(centred.shape[1], count, generator=generator).to(centred)
    for _ in range(5):
        axes = torch.linalg.qr(centred.T @ (centred @ axes)).Q
    return axes
