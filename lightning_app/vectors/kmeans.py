"""k-means (SCD paper §3.2.1), and semi-supervised k-means when some images have labels (§3.3.1)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from lightning_app.vectors.rows import CHUNK_ROWS, UnitRows

UNLABELLED = -1
_MAX_ITERATIONS = 100

Assign = Callable[[Tensor, Tensor], Tensor]  # points [N, D], centres [K, D] → clusters [N]


class Clustering(NamedTuple):
    """The result of k-means on N points."""

    assignments: Tensor  # [N]
    centres: Tensor  # [K, D]
    inertia: float  # the sum of squared distances to the centres


def nearest(points: Tensor, centres: Tensor) -> Tensor:
    """Return the index [N] of the nearest of `centres` [K, D] to each of `points` [N, D]."""
    offsets = centres.square().sum(1)  # |x − c|² is |c|² − 2 x·c, plus a constant for each x.
    chunks = points.split(CHUNK_ROWS)
    distances = (torch.addmm(offsets, chunk, centres.T, alpha=-2) for chunk in chunks)
    return torch.cat([part.argmin(1) for part in distances])


def cluster_members(assignments: Tensor, k: int = 0) -> tuple[Tensor, ...]:
    """Return the rows of each cluster, in order. Give `k` if the last clusters may be empty."""
    return assignments.argsort(stable=True).split(assignments.bincount(minlength=k).tolist())


def cluster_sums(values: Tensor | UnitRows, assignments: Tensor, k: int = 0) -> Tensor:
    """Sum `values` [N, D] by cluster, giving [K, D]. Give `k` if the last clusters may be empty.

    The sums use float64, so that the order of a GPU's atomic additions does not affect the result.
    """
    empty, k = values[:0], k or int(assignments.max()) + 1
    sums = torch.zeros(k, empty.shape[1], dtype=torch.float64, device=empty.device)
    for rows, clusters in zip(values.split(CHUNK_ROWS), assignments.split(CHUNK_ROWS), strict=True):
        sums.index_add_(0, clusters, rows.double())
    return sums.to(empty.dtype)


def cluster_means(values: Tensor | UnitRows, assignments: Tensor, k: int = 0) -> Tensor:
    """Return the means [K, D] of what `cluster_sums` adds up. Empty clusters get zeros."""
    sizes = assignments.bincount(minlength=k).clamp(min=1)
    return cluster_sums(values, assignments, k) / sizes[:, None]


def kmeans(
    points: Tensor,
    k: int,
    seed: int,
    labels: Tensor | None = None,
    assign: Assign = nearest,
    restarts: int = 10,
) -> Clustering:
    """Run k-means `restarts` times on `points` [N, D], and return the run of the lowest inertia.

    `labels` [N] are the classes 0 … L − 1, or `UNLABELLED`. A labelled point always stays in the
    cluster of its class. `assign` is the assignment step for the other points.
    """
    if labels is None:
        labels = torch.full((len(points),), UNLABELLED, device=points.device)
    generator = torch.Generator().manual_seed(seed)
    tries = tqdm(range(restarts), f"k-means, K = {k}", delay=5, leave=False)
    starts = (_initial_centres(points, k, labels, generator) for _ in tries)
    runs = (lloyd(points, centres, labels, assign) for centres in starts)
    return min(runs, key=lambda run: run.inertia)


def lloyd(points: Tensor, centres: Tensor, labels: Tensor, assign: Assign = nearest) -> Clustering:
    """Run Lloyd's algorithm from the initial `centres` [K, D]. See `kmeans` for the arguments."""
    unlabelled, k = labels == UNLABELLED, len(centres)
    unlabelled_points = points if unlabelled.all() else points[unlabelled]
    assignments = labels
    for _ in range(_MAX_ITERATIONS):
        previous = assignments
        assignments = labels.masked_scatter(unlabelled, assign(unlabelled_points, centres))
        sizes = assignments.bincount(minlength=k)
        centres = torch.where(sizes[:, None] > 0, cluster_means(points, assignments, k), centres)
        if assignments.equal(previous):
            break
    squared_norms = torch.linalg.vector_norm(points, dim=1).double().square()
    # In a cluster of n points with the mean c, Σ |x − c|² = Σ |x|² − n |c|².
    inertia = squared_norms.sum() - (sizes * centres.double().square().sum(1)).sum()
    return Clustering(assignments, centres, float(inertia))


def _initial_centres(points: Tensor, k: int, labels: Tensor, generator: torch.Generator) -> Tensor:
    """Return centres [K, D]: the labelled classes' means, then greedy k-means++ on the rest."""
    labelled = labels != UNLABELLED
    if labelled.any():
        centres = cluster_means(points[labelled], labels[labelled])
        points = points[~labelled]
    else:
        centres = points[torch.randint(len(points), (1,), generator=generator)]
    norms = points.square().sum(1, keepdim=True)
    min_distances = (points - centres[nearest(points, centres)]).square().sum(1)
    chosen = [centres]
    for _ in range(k - len(centres)):
        draws = torch.rand(2 + int(math.log(k)), generator=generator, dtype=torch.float64)
        weights = min_distances.cpu().double().cumsum(0)
        picks = torch.searchsorted(weights, draws * weights[-1]).to(points.device)
        distances = torch.addmm(norms + norms[picks].T, points, points[picks].T, alpha=-2)
        outcomes = torch.minimum(min_distances[:, None], distances.clamp(min=0))
        best = outcomes.sum(0).argmin()
        min_distances = outcomes[:, best]
        chosen.append(points[picks[best]][None])
    return torch.cat(chosen)
