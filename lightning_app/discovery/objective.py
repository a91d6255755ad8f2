"""The default method's objective, which decides the number of categories.

A category's value is the sum, over its images, of the cosine to its centre plus `name_weight` times
the score of its name. The objective is the sum of the values, less a cost for each category.

`points` [N, R] are unit vectors, and `scores` [N, C] are the images' scores for C candidate names.
`clusters` and `labels` are [N]. The first `known` clusters and names are the labelled classes'.
"""

import math

import numpy as np
import torch
from torch import Tensor

from lightning_app.discovery.hierarchy import Hierarchy
from lightning_app.discovery.tuning import Tuning
from lightning_app.vectors.kmeans import UNLABELLED, cluster_means, cluster_sums


def category_cost(images: int, categories: int, tuning: Tuning) -> float:
    """Return the cost of a category. It rises with their size, as the gain of any split does."""
    groups = images / (tuning.neighbours + 1)
    return tuning.cost * math.log1p(groups) + tuning.cost_per_image * images / categories


def best_cut(hierarchy: Hierarchy, points: Tensor, scores: Tensor, tuning: Tuning) -> Tensor:
    """Return the clusters [N] of the highest objective, among all cuts of the dendrogram."""
    centre_sums, score_sums = points.cpu().numpy().copy(), scores.cpu().numpy().copy()
    singles = 1 + tuning.name_weight * score_sums.max(1)
    values = []
    for kept, other in hierarchy.merges:
        centre_sums[kept] += centre_sums[other]
        score_sums[kept] += score_sums[other]
        visual = np.linalg.norm(centre_sums[kept])  # equals the sum of the cosines to the centre
        values.append(float(visual + tuning.name_weight * score_sums[kept].max()))
    # The cost depends on K. As it rises K falls, until the two agree.
    k = len(points)
    while True:
        cost = category_cost(len(points), k, tuning)
        clusters = hierarchy.join(_best_merges(hierarchy, singles - cost, np.array(values) - cost))
        if (found := int(clusters.max()) + 1) >= k:
            return clusters
        k = found


def merge_same_names(
    points: Tensor, scores: Tensor, clusters: Tensor, known: int, tuning: Tuning, always: Tensor
) -> Tensor:
    """Merge clusters of the same best name, for as long as that improves the objective.

    If two such clusters stay apart, one must take its best unused name, and loses the difference.
    The clusters of a name in `always`, bool [C], merge in any case. So do all, while there are more
    clusters than names. Two labelled classes never merge.
    """
    k = int(clusters.max()) + 1
    centre_sums, score_sums = cluster_sums(points, clusters), cluster_sums(scores, clusters)
    while True:
        best, names = score_sums.max(1)
        names[:known] = torch.arange(known, device=names.device)
        name_losses = best - score_sums.index_fill(1, names, -torch.inf).amax(1)
        name_losses[:known] = torch.inf
        first, second = (names[:, None] == names).triu(1).nonzero().T
        lengths = centre_sums.norm(dim=1)
        joined = (centre_sums[first] + centre_sums[second]).norm(dim=1)
        gains = joined - lengths[first] - lengths[second] + category_cost(len(points), k, tuning)
        gains += tuning.name_weight * name_losses[first].minimum(name_losses[second])
        gains[always[names[first]]] = torch.inf
        if not len(gains) or (gains.max() <= 0 and k <= scores.shape[1]):
            return clusters
        kept, removed = first[gains.argmax()], second[gains.argmax()]
        centre_sums[kept] += centre_sums[removed]
        score_sums[kept] += score_sums[removed]
        remaining = torch.arange(k, device=clusters.device) != removed
        centre_sums, score_sums, k = centre_sums[remaining], score_sums[remaining], k - 1
        clusters = clusters.where(clusters != removed, kept) - (clusters > removed).long()


def split_dissimilar(points: Tensor, clusters: Tensor, labels: Tensor, tuning: Tuning) -> Tensor:
    """Split dissimilar unlabelled images out of labelled clusters.

    Name scores cannot find them, since a label may be any word. They become a new cluster if their
    mean similarity to the labelled images is below `tuning.dissimilar` times that to each other.
    """
    k, unlabelled = int(clusters.max()) + 1, labels == UNLABELLED
    labelled_mean = cluster_means(points[~unlabelled], clusters[~unlabelled], k)
    unlabelled_mean = cluster_means(points[unlabelled], clusters[unlabelled], k)
    between, within = (labelled_mean * unlabelled_mean).sum(1), unlabelled_mean.square().sum(1)
    dissimilar = between < tuning.dissimilar * within
    dissimilar[int(labels.max()) + 1 :] = False
    split = unlabelled & dissimilar[clusters]
    return clusters.where(~split, clusters + k).unique(return_inverse=True)[1]


def shared_name(scores: Tensor, names: Tensor, clusters: Tensor, tuning: Tuning) -> int | None:
    """Return the one of `names` [C] that describes the whole collection, or None.

    It does if giving each cluster its own name gains less than the cost of one category. The space
    is fitted to each collection, so it shows clusters even in the photos of one subject.
    """
    sums = cluster_sums(scores, clusters)
    shared, best = sums.sum(0).max(0)
    gain = tuning.name_weight * (sums.amax(1).sum() - shared)
    return int(names[best]) if gain < category_cost(len(scores), 1, tuning) else None


def _best_merges(hierarchy: Hierarchy, singles: np.ndarray, values: np.ndarray) -> list[bool]:
    """Choose which of the M merges to make, by dynamic programming from the leaves up.

    `singles` [N] is the objective of each point alone, and `values` [M] of each merged cluster.
    """
    best, merges, is_made = singles.tolist(), hierarchy.merges.tolist(), []
    for step, ((kept, other), value) in enumerate(zip(merges, values.tolist(), strict=True)):
        is_made.append(step < hierarchy.forced or value >= best[kept] + best[other])
        best[kept] = value if is_made[-1] else best[kept] + best[other]
    # From the root down, a merge that is made also makes all the merges below it.
    is_whole = [False] * len(best)
    for step, (kept, other) in reversed(list(enumerate(merges))):
        is_made[step] = is_whole[kept] = is_whole[other] = is_made[step] or is_whole[kept]
    return is_made
