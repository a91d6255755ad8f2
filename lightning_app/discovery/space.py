"""The space in which the default method clusters, fitted to the collection itself."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.problem import Problem, best_matches
from lightning_app.discovery.tuning import Tuning

_DIMENSIONS = 128
_NEIGHBOURS = 4
_SMOOTHING_TEMPERATURE = 0.1
_NAME_TEMPERATURE = 0.01


def visual_space(problem: Problem, sample: Tensor, tuning: Tuning) -> Tensor:
    """[N, R]: both models' features, with what varies inside a category damped.

    Near neighbours mostly share a category, so their differences show pose, light and background.
    Whitening by those differences needs no labels. The map is fitted on the images in `sample`.
    """
    centres = problem.images[sample].mean(0), problem.features[sample].mean(0)

    def joint(rows: Tensor) -> Tensor:
        images = F.normalize(problem.images[rows] - centres[0]) * tuning.vision_language
        return torch.cat([images, F.normalize(problem.features[rows] - centres[1])], 1)

    axes = _principal_axes(joint(sample))
    points = F.normalize(joint(sample) @ axes)
    differences = (points[:, None] - points[best_matches(points, points, _NEIGHBOURS + 1)]).flatten(
        0, 1
    )
    spread, directions = torch.linalg.eigh(differences.T @ differences)
    damping = (1 + tuning.whitening * spread / spread.mean().clamp(min=1e-12)).rsqrt()
    projection = axes @ directions * damping
    everything = torch.arange(len(problem.images), device=sample.device)
    return torch.cat([F.normalize(joint(rows) @ projection) for rows in everything.split(8192)])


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


def _principal_axes(centred: Tensor) -> Tensor:
    """[D, R], by seeded subspace iteration. Few images support few axes."""
    count = min(_DIMENSIONS, centred.shape[1], max(len(centred) // 3, 8), len(centred))
    generator = torch.Generator().manual_seed(0)
    axes = torch.randn(centred.shape[1], count, generator=generator).to(centred)
    for _ in range(5):
        axes = torch.linalg.qr(centred.T @ (centred @ axes)).Q
    return axes
