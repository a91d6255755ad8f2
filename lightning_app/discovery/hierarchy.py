"""Ward's hierarchical clustering with label constraints, and the choice of where to cut it."""

import math
from bisect import bisect_left

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from tqdm import tqdm

from lightning_app.discovery.refine import move_to_nearest
from lightning_app.vectors.kmeans import UNLABELLED, cluster_means, cluster_sums

_K_RATIO = 1.08  # the ratio between successive candidates for K
_MIN_MEAN_SIZE = 2.5  # images per cluster, which limits the largest candidate
_SILHOUETTE_WEIGHTS = 0.4, 0.6  # for the smoothed distance and the rank distance
_MAX_DISAGREEMENT = 0.01  # in units of the cosine similarity between an image and a text
_SCORE_TEMPERATURE = 0.02  # Candidates within about this share of the best score affect the result.


class Hierarchy:
    """A Ward dendrogram that keeps each labelled class together, and apart from the others.

    Args:
        points: [N, R].
        labels: [N], each point's class, or `UNLABELLED`.
    """

    def __init__(self, points: Tensor, labels: Tensor) -> None:
        self.labels = labels
        self.known = int(labels.max()) + 1
        labelled = labels != UNLABELLED
        if self.known:
            means = cluster_means(points[labelled], labels[labelled], self.known)
            points = torch.where(labelled[:, None], means[labels], points)
        self.merges = _merges(points.cpu(), labels.tolist())

    def cut(self, k: int) -> Tensor:
        """Return the assignments [N] to `k` clusters. Labelled class c is cluster c."""
        n = len(self.labels)
        edges = self.merges[: n - k].T
        graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(n, n))
        clusters = self.labels.new_tensor(connected_components(graph, directed=False)[1])
        labelled = self.labels != UNLABELLED
        order = torch.arange(k, device=clusters.device) + self.known
        order[clusters[labelled]] = self.labels[labelled]
        return order.argsort().argsort()[clusters]


def choose_k(hierarchy: Hierarchy, points: Tensor, smoothed: Tensor) -> int:
    """Estimate the number of clusters from two silhouette scores, which have different biases.

    One uses cosine distances between the smoothed points, and tends to split categories. The other
    uses the logarithm of the neighbour rank. It treats tight and loose categories alike, but tends
    to miss small ones.

    Args:
        hierarchy: The dendrogram to cut.
        points: [N, R], unit vectors.
        smoothed: [N, R], the same points after averaging each with its neighbours.

    Returns:
        The geometric mean of the candidates for K, weighted by a softmax of their scores.
    """
    min_k, max_k = max(hierarchy.known, 2), int(len(points) / _MIN_MEAN_SIZE)
    max_k = min(max_k, hierarchy.known + int((hierarchy.labels == UNLABELLED).sum()))
    if max_k <= min_k:  # too few images for an estimate
        return max(hierarchy.known + 1, min(len(points), 4))
    ranks = (points @ points.T).argsort(dim=1, descending=True, stable=True).argsort(1)
    distances = (1 - smoothed @ smoothed.T).clamp(min=0), torch.minimum(ranks, ranks.T).log1p()
    steps = range(int(math.log(max_k / min_k, _K_RATIO)) + 1)
    candidates = sorted({round(min_k * _K_RATIO**step) for step in steps})
    progress = tqdm(candidates, "Choosing K", delay=5, leave=False)
    cuts = (move_to_nearest(points, hierarchy.cut(k), hierarchy.labels).clusters for k in progress)
    scores = torch.tensor([[silhouette(kind, cut) for kind in distances] for cut in cuts])
    score = (scores / scores.amax(0).clamp(min=1e-6)) @ torch.tensor(_SILHOUETTE_WEIGHTS)
    weights = F.softmax(score / _SCORE_TEMPERATURE, 0)
    return round(float((weights @ torch.tensor(candidates).log()).exp()))


def min_coherent_k(hierarchy: Hierarchy, similarities: Tensor, max_k: int) -> int:
    """Find the smallest K at which one word describes each cluster's images well.

    That holds if, on average, an image matches its cluster's best word almost as well as its own
    best word. Unrelated photos need a cluster each.

    Args:
        hierarchy: The dendrogram to cut.
        similarities: [N, W], the images' cosine similarities to W words.
        max_k: The largest K to return.
    """

    def is_coherent(k: int) -> bool:
        clusters = hierarchy.cut(k)
        shared = cluster_means(similarities, clusters, k).amax(1)[clusters]
        return float((similarities.amax(1) - shared).mean()) <= _MAX_DISAGREEMENT

    min_k = max(hierarchy.known, 1)
    return min_k + bisect_left(range(min_k, max_k), True, key=is_coherent)


def silhouette(distances: Tensor, clusters: Tensor) -> float:
    """Compute the mean silhouette from symmetric distances [N, N]. Singletons score 0."""
    sizes = clusters.bincount()
    sums = cluster_sums(distances, clusters, len(sizes)).T
    inside = sums.gather(1, clusters[:, None])[:, 0] / (sizes[clusters] - 1)
    means = (sums / sizes).masked_fill(sizes == 0, torch.inf)
    outside = means.scatter(1, clusters[:, None], torch.inf).amin(1)
    widths = (outside - inside) / torch.maximum(outside, inside)
    return float(widths.where(sizes[clusters] > 1, 0).nan_to_num().mean())


def _merges(points: Tensor, labels: list[int]) -> np.ndarray:
    """Return the pairs of points [M, 2] to join, in order.

    Points of one label are joined first. Ward's merges follow, except those of two labelled groups.
    """
    first: dict[int, int] = {}
    merges = [
        (first[label], point)
        for point, label in enumerate(labels)
        if label != UNLABELLED and first.setdefault(label, point) != point
    ]
    # Each node of the dendrogram is represented by one point, a labelled one if it has any.
    representatives = list(range(len(points)))
    steps = linkage(F.pdist(points).numpy(), "ward")[:, :2] if len(points) > 1 else np.empty((0, 2))
    for left, right in steps.astype(int).tolist():
        pair = representatives[left], representatives[right]
        other, kept = sorted(pair, key=labels.__getitem__)
        if labels[other] == UNLABELLED:
            merges.append((kept, other))
        representatives.append(kept)
    return np.array(merges, dtype=np.int32).reshape(-1, 2)
