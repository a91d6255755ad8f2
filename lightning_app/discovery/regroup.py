"""Correcting an estimated set of clusters by their names. Sizes play no part, unlike in Ward's."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.kmeans import UNLABELLED, cluster_means, cluster_sums
from lightning_app.discovery.refine import fit_to_own

# In units of the cosine between an image and a name.
_SYNONYM_LOSS = 0.003  # the most that two clusters of the same look may lose by sharing a name
_MISNAMED = 0.07  # what a group must gain from a name of its own

_FRAGMENT = 0.25  # of the median cluster's gain
_SMALLEST = 3  # images in a group that is set free
_UNLIKE = 0.3  # of the likeness that the unlabelled images have to each other


def free_small(affinities: Tensor, clusters: Tensor, groups: Tensor, known: int) -> Tensor:
    """Make a cluster of each finer group that its cluster's name plainly does not fit.

    `affinities` [N, C] are to the candidate names. The first `known` groups are labelled.
    """
    k, count = int(clusters.max()) + 1, int(groups.max()) + 1
    best = cluster_means(affinities, groups, count).amax(1)
    names = cluster_means(affinities, clusters, k).argmax(1)
    given = cluster_means(affinities.gather(1, names[clusters, None]), groups, count)[:, 0]
    freed = (best - given > _MISNAMED) & (groups.bincount() >= _SMALLEST)
    freed[:known] = False
    return clusters.where(~freed[groups], groups + k).unique(return_inverse=True)[1]


def free_unlike(points: Tensor, clusters: Tensor, labels: Tensor) -> Tensor:
    """Take from a labelled class the images that it holds only for want of anything like it."""
    k, free = int(clusters.max()) + 1, labels == UNLABELLED
    given, held = (cluster_means(points[rows], clusters[rows], k) for rows in (~free, free))
    unlike = (given * held).sum(1) < _UNLIKE * held.square().sum(1)
    unlike[int(labels.max()) + 1 :] = False
    return clusters.where(~(free & unlike[clusters]), clusters + k).unique(return_inverse=True)[1]


def dissolve_fragments(points: Tensor, clusters: Tensor, known: int) -> Tensor:
    """Give the images of each cluster that adds little to their next nearest clusters.

    A cluster's gain is how much nearer its images are to it than to any other, summed over them.
    """
    k = int(clusters.max()) + 1
    sums = cluster_sums(points, clusters, k)
    cosines = (points @ F.normalize(sums).T).scatter(1, clusters[:, None], -1)
    own, gone = fit_to_own(points, clusters, sums), torch.zeros_like(sums[:, 0], dtype=torch.bool)
    least = None
    while True:
        rivals, nearest = cosines.masked_fill(gone, -1).max(1)
        gains = cluster_sums((own - rivals).clamp(min=0)[:, None], clusters, k)[:, 0]
        least = _FRAGMENT * gains.median() if least is None else least
        gains[gone] = gains[:known] = torch.inf
        if gains.min() >= least:
            return clusters.where(~gone[clusters], nearest).unique(return_inverse=True)[1]
        gone[gains.argmin()] = True


def merge_synonyms(points: Tensor, affinities: Tensor, clusters: Tensor, known: int) -> Tensor:
    """Join neighbouring clusters that one name fits almost as well as their own two.

    The more alike they look, the more of that fit they may lose.
    """
    k = int(clusters.max()) + 1
    looks, fits = cluster_sums(points, clusters, k), cluster_sums(affinities, clusters, k)
    sizes, numbers = clusters.bincount(), torch.arange(k, device=clusters.device)
    while len(sizes) > max(known, 1):
        centres, means = F.normalize(looks), fits / sizes[:, None]
        likeness, neighbour = (centres @ centres.T).fill_diagonal_(-torch.inf).max(1)
        best = means.amax(1)
        loss = (best + best[neighbour] - (means + means[neighbour]).amax(1)) / 2
        # Clusters of one best name always merge, or one of them would be given a worse name.
        gain = likeness.clamp(min=1e-3) - loss / _SYNONYM_LOSS
        gain[:known] = -1  # A labelled cluster takes others in, but joins none.
        if gain.max() <= 0:
            break
        gone = gain.argmax()
        kept = numbers[: len(sizes)] != gone
        for totals in (looks, fits, sizes):
            totals[neighbour[gone]] += totals[gone]
        looks, fits, sizes = looks[kept], fits[kept], sizes[kept]
        clusters = clusters.where(clusters != gone, neighbour[gone])
        clusters = clusters - (clusters > gone).long()
    return clusters
