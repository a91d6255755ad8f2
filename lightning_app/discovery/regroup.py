"""Splits and merges that correct the clusters when their number is estimated.

Unlike Ward's criterion, the tests on names do not depend on cluster sizes. `points` [N, R] are unit
vectors, `affinities` [N, C] are the images' scores for C candidate names, and `clusters` [N] are
their assignments. The first `known` clusters are the labelled classes. Each function returns new
assignments [N], numbered without gaps.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.refine import cosine_to_own_cluster
from lightning_app.vectors.kmeans import UNLABELLED, cluster_means, cluster_sums

# In units of the cosine similarity between an image and a name.
_MAX_MERGE_LOSS = 0.003  # the affinity that clusters with equal centres may lose by sharing a name
_MIN_SPLIT_GAIN = 0.07  # the affinity that a group must gain from its own name to be split off

_MIN_GAIN_RATIO = 0.25  # A cluster with less than this share of the median gain is dissolved.
_MIN_SPLIT_SIZE = 3  # images in a group that is split off
_MIN_SIMILARITY_RATIO = 0.3  # See `split_dissimilar`.


def split_misnamed(affinities: Tensor, clusters: Tensor, groups: Tensor, known: int) -> Tensor:
    """Split off each group that another name matches much better than its cluster's name.

    `groups` [N] is a finer clustering of the same images. Its labelled groups are never split off.
    """
    k, count = int(clusters.max()) + 1, int(groups.max()) + 1
    best = cluster_means(affinities, groups, count).amax(1)
    names = cluster_means(affinities, clusters, k).argmax(1)
    current = cluster_means(affinities.gather(1, names[clusters, None]), groups, count)[:, 0]
    split = (best - current > _MIN_SPLIT_GAIN) & (groups.bincount() >= _MIN_SPLIT_SIZE)
    split[:known] = False
    return clusters.where(~split[groups], groups + k).unique(return_inverse=True)[1]


def split_dissimilar(points: Tensor, clusters: Tensor, labels: Tensor) -> Tensor:
    """Split dissimilar unlabelled images out of labelled clusters.

    A cluster's unlabelled images become a new cluster if their mean similarity to its labelled
    images is below `_MIN_SIMILARITY_RATIO` of their mean similarity to each other.
    """
    k, unlabelled = int(clusters.max()) + 1, labels == UNLABELLED
    labelled_mean = cluster_means(points[~unlabelled], clusters[~unlabelled], k)
    unlabelled_mean = cluster_means(points[unlabelled], clusters[unlabelled], k)
    between, within = (labelled_mean * unlabelled_mean).sum(1), unlabelled_mean.square().sum(1)
    dissimilar = between < _MIN_SIMILARITY_RATIO * within
    dissimilar[int(labels.max()) + 1 :] = False
    split = unlabelled & dissimilar[clusters]
    return clusters.where(~split, clusters + k).unique(return_inverse=True)[1]


def dissolve_fragments(points: Tensor, clusters: Tensor, known: int) -> Tensor:
    """Remove clusters of low gain, and move their images to their next nearest clusters.

    A cluster's gain is how much nearer its images are to it than to any other, summed over them.
    """
    k = int(clusters.max()) + 1
    sums = cluster_sums(points, clusters, k)
    cosines = (points @ F.normalize(sums).T).scatter(1, clusters[:, None], -1)
    own = cosine_to_own_cluster(points, clusters, sums)
    removed = torch.zeros_like(sums[:, 0], dtype=torch.bool)
    min_gain = None
    while True:
        next_best, nearest = cosines.masked_fill(removed, -1).max(1)
        gains = cluster_sums((own - next_best).clamp(min=0)[:, None], clusters, k)[:, 0]
        min_gain = _MIN_GAIN_RATIO * gains.median() if min_gain is None else min_gain
        gains[removed] = gains[:known] = torch.inf
        if gains.min() >= min_gain:
            return clusters.where(~removed[clusters], nearest).unique(return_inverse=True)[1]
        removed[gains.argmin()] = True


def merge_synonyms(points: Tensor, affinities: Tensor, clusters: Tensor, known: int) -> Tensor:
    """Merge neighbouring clusters if one name matches both almost as well as their own names.

    The more similar their centres are, the more affinity they may lose.
    """
    k = int(clusters.max()) + 1
    point_sums = cluster_sums(points, clusters, k)
    affinity_sums = cluster_sums(affinities, clusters, k)
    sizes, numbers = clusters.bincount(), torch.arange(k, device=clusters.device)
    while len(sizes) > max(known, 1):
        centres, means = F.normalize(point_sums), affinity_sums / sizes[:, None]
        similarity, neighbour = (centres @ centres.T).fill_diagonal_(-torch.inf).max(1)
        best = means.amax(1)
        loss = (best + best[neighbour] - (means + means[neighbour]).amax(1)) / 2
        # Clusters with the same best name always merge, or one would be given a worse name.
        gain = similarity.clamp(min=1e-3) - loss / _MAX_MERGE_LOSS
        gain[:known] = -1  # A labelled cluster can absorb others, but is never absorbed.
        if gain.max() <= 0:
            break
        removed = gain.argmax()
        kept = numbers[: len(sizes)] != removed
        for totals in (point_sums, affinity_sums, sizes):
            totals[neighbour[removed]] += totals[removed]
        point_sums, affinity_sums, sizes = point_sums[kept], affinity_sums[kept], sizes[kept]
        clusters = clusters.where(clusters != removed, neighbour[removed])
        clusters = clusters - (clusters > removed).long()
    return clusters
