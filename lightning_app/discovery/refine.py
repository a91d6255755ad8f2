"""Reassignment of points to their nearest clusters, with leave-one-out centres.

`points` [N, D] are unit vectors, and `clusters` [N] has each one's cluster.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.tuning import Tuning
from lightning_app.vectors.kmeans import UNLABELLED, cluster_sums
from lightning_app.vectors.rows import CHUNK_ROWS, in_chunks


def cosine_to_own_cluster(points: Tensor, clusters: Tensor, sums: Tensor) -> Tensor:
    """Return each point's cosine [N] to the rest of its cluster, given cluster `sums` [K, D]."""
    parts = zip(points.split(CHUNK_ROWS), clusters.split(CHUNK_ROWS), strict=True)
    return torch.cat(
        [(part * F.normalize(sums[own] - part, eps=1e-4)).sum(1) for part, own in parts]
    )


def move_to_nearest(
    points: Tensor,
    clusters: Tensor,
    labels: Tensor,
    extra_scores: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Move each point to its most similar cluster, once. No cluster becomes empty.

    A point with a class in `labels` [N] stays, and scores 1. Clusters of one or two keep their
    points. `extra_scores` maps rows [R] to scores [R, K], which are added to their cosines.

    Returns:
        Each point's new cluster [N], and that cluster's softmax probability [N].
    """
    sizes, sums = clusters.bincount(), cluster_sums(points, clusters)
    centres = F.normalize(sums)
    current_scores, scores = points.new_empty(2, len(points))
    nearest = torch.empty_like(clusters)
    for rows in in_chunks(torch.arange(len(points), device=points.device), centres):
        current = clusters[rows, None]
        cosines = points[rows] @ centres.T
        # Leave each point out of its own centre, or it would be biased towards staying.
        left_out = cosine_to_own_cluster(points[rows], clusters[rows], sums)
        cosines.scatter_(1, current, left_out[:, None])
        if extra_scores:
            cosines += extra_scores(rows)
        probabilities = (cosines / Tuning.temperature).softmax(1)
        current_scores[rows] = probabilities.gather(1, current)[:, 0]
        scores[rows], nearest[rows] = probabilities.max(1)
    stays = (labels != UNLABELLED) | (sizes[clusters] <= 2) | (nearest == clusters)
    would_be_empty = clusters[stays].bincount(minlength=len(sizes)) == 0
    stays |= would_be_empty[clusters]
    scores = torch.where(stays, current_scores, scores).where(labels == UNLABELLED, 1)
    return torch.where(stays, clusters, nearest), scores
