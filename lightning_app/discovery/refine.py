"""Moving images between clusters, each judged as if it were not a member of its own."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.kmeans import UNLABELLED, cluster_sums
from lightning_app.discovery.problem import in_parts
from lightning_app.discovery.rows import PART

TEMPERATURE = 0.1


class Moved(NamedTuple):
    clusters: Tensor  # [N]
    scores: Tensor  # [N], the softmax of the cluster that each point is now in


def fit_to_own(points: Tensor, clusters: Tensor, sums: Tensor) -> Tensor:
    """[N]: each point's cosine to the rest of its cluster, given the clusters' sums [K, D]."""
    parts = zip(points.split(PART), clusters.split(PART), strict=True)
    return torch.cat(
        [(part * F.normalize(sums[own] - part, eps=1e-4)).sum(1) for part, own in parts]
    )


def move_to_nearest(
    points: Tensor,
    clusters: Tensor,
    labels: Tensor,
    evidence: Callable[[Tensor], Tensor] | None = None,
) -> Moved:
    """One round, in which no cluster is emptied.

    `evidence` gives, for some rows [R], what else speaks for each cluster [R, K].
    """
    sizes = clusters.bincount()
    sums = cluster_sums(points, clusters, len(sizes))
    centres = F.normalize(sums)
    own, scores = points.new_empty(2, len(points))
    nearest = torch.empty_like(clusters)
    for rows in in_parts(torch.arange(len(points), device=points.device), centres):
        home = clusters[rows, None]
        cosines = points[rows] @ centres.T
        # Counted in its own centre, a point would hold itself in place.
        cosines.scatter_(1, home, fit_to_own(points[rows], clusters[rows], sums)[:, None])
        if evidence:
            cosines += evidence(rows)
        chances = (cosines / TEMPERATURE).softmax(1)
        own[rows] = chances.gather(1, home)[:, 0]
        scores[rows], nearest[rows] = chances.max(1)
    stays = (labels != UNLABELLED) | (sizes[clusters] <= 2) | (nearest == clusters)
    stays |= (clusters[stays].bincount(minlength=len(sizes)) == 0)[clusters]
    scores = torch.where(stays, own, scores).where(labels == UNLABELLED, 1)
    return Moved(torch.where(stays, clusters, nearest), scores)
