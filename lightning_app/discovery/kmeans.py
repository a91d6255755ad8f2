"""k-means (§3.2.1), which is semi-supervised k-means (§3.3.1) when some images have labels."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from lightning_app.discovery.rows import PART, UnitRows

UNLABELLED = -1
_MAX_ITERATIONS = 100

Assign = Callable[[Tensor, Tensor], Tensor]  # points [N, D], centres [K, D] → clusters [N]


class Clustering(NamedTuple):
    assignments: Tensor  # [N]
    centres: Tensor  # [K, D]
    inertia: float


def nearest(points: Tensor, centres: Tensor) -> Tensor:
    offsets = centres.square().sum(1)
    distances = (torch.addmm(offsets, part, centres.T, alpha=-2) for part in points.split(PART))
    return torch.cat([part.argmin(1) for part in distances])


def cluster_sums(values: Tensor | UnitRows, assignments: Tensor, k: int) -> Tensor:
    """[K, D]. Summed in float64, so the order of a GPU's atomic additions does not show."""
    like = values[:0]
    sums = like.new_zeros(k, like.shape[1], dtype=torch.float64)
    for rows, clusters in zip(values.split(PART), assignments.split(PART), strict=True):
        sums.index_add_(0, clusters, rows.double())
    return sums.to(like.dtype)


def cluster_means(values: Tensor | UnitRows, assignments: Tensor, k: int) -> Tensor:
    """[K, D], with zeros for an empty cluster."""
    return (
        cluster_sums(values, assignments, k) / assignments.bincount(minlength=k).clamp(1)[:, None]
    )


def kmeans(
    points: Tensor,
    k: int,
    seed: int,
    labels: Tensor | None = None,
    assign: Assign = nearest,
    restarts: int = 10,
) -> Clustering:
    """The best of several runs of Lloyd's algorithm on points [N, D].

    `labels` [N] holds the classes 0 … L − 1, or UNLABELLED. A labelled point stays in the cluster
    of its class, and `assign` places the others.
    """
    if labels is None:
        labels = torch.full((len(points),), UNLABELLED, device=points.device)
    generator = torch.Generator().manual_seed(seed)
    tries = tqdm(range(restarts), f"k-means, K = {k}", delay=5, leave=False)
    starts = (_first_centres(points, k, labels, generator) for _ in tries)
    runs = (lloyd(points, centres, labels, assign) for centres in starts)
    return min(runs, key=lambda run: run.inertia)


def lloyd(points: Tensor, centres: Tensor, labels: Tensor, assign: Assign = nearest) -> Clustering:
    free, k = labels == UNLABELLED, len(centres)
    free_points = points if free.all() else points[free]
    assignments = labels
    for _ in range(_MAX_ITERATIONS):
        previous = assignments
        assignments = labels.masked_scatter(free, assign(free_points, centres))
        sizes = assignments.bincount(minlength=k)
        centres = torch.where(sizes[:, None] > 0, cluster_means(points, assignments, k), centres)
        if assignments.equal(previous):
            break
    total = torch.linalg.vector_norm(points, dim=1).double().square().sum()
    inertia = total - (sizes * centres.double().square().sum(1)).sum()
    return Clustering(assignments, centres, float(inertia))


def _first_centres(points: Tensor, k: int, labels: Tensor, generator: torch.Generator) -> Tensor:
    """The labelled classes' means, then greedy k-means++ over the unlabelled points."""
    known = labels != UNLABELLED
    if known.any():
        centres = cluster_means(points[known], labels[known], int(labels.max()) + 1)
        points = points[~known]
    else:
        centres = points[torch.randint(len(points), (1,), generator=generator)]
    norms = points.square().sum(1, keepdim=True)
    gaps = (points - centres[nearest(points, centres)]).square().sum(1)
    chosen = [centres]
    for _ in range(k - len(centres)):
        draws = torch.rand(2 + int(math.log(k)), generator=generator, dtype=torch.float64)
        weights = gaps.cpu().double().cumsum(0)
        picks = torch.searchsorted(weights, draws * weights[-1]).to(points.device)
        distances = torch.addmm(norms + norms[picks].T, points, points[picks].T, alpha=-2)
        outcomes = torch.minimum(gaps[:, None], distances.clamp(min=0))
        best = outcomes.sum(0).argmin()
        gaps = outcomes[:, best]
        chosen.append(points[picks[best]][None])
    return torch.cat(chosen)
