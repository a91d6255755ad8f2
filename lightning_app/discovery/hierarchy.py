"""Ward's hierarchy of clusters, and the number of clusters at which it is best cut."""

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

from lightning_app.discovery.kmeans import UNLABELLED, cluster_means, cluster_sums
from lightning_app.discovery.refine import move_to_nearest

_STEP = 1.08  # between the numbers of clusters that are tried
_SMALLEST_MEAN_SIZE = 2.5
_WEIGHTS = 0.4, 0.6  # of the two silhouettes
_DISAGREEMENT = 0.01  # in units of the cosine between an image and a text
_TOLERANCE = 0.02  # Cuts within about this share of the best score all have a say.


class Hierarchy:
    """Images of one label are always together, and those of different labels never are."""

    def __init__(self, points: Tensor, labels: Tensor) -> None:
        self.labels = labels
        self.known = int(labels.max()) + 1
        labelled = labels != UNLABELLED
        if self.known:
            means = cluster_means(points[labelled], labels[labelled], self.known)
            points = torch.where(labelled[:, None], means[labels], points)
        self.merges = _merges(points.cpu(), labels.tolist())

    def cut(self, k: int) -> Tensor:
        """[N]: k clusters, of which the first are the labelled classes."""
        n = len(self.labels)
        edges = self.merges[: n - k].T
        graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(n, n))
        clusters = self.labels.new_tensor(connected_components(graph, directed=False)[1])
        labelled = self.labels != UNLABELLED
        order = torch.arange(k, device=clusters.device) + self.known
        order[clusters[labelled]] = self.labels[labelled]
        return order.argsort().argsort()[clusters]


def choose_k(hierarchy: Hierarchy, points: Tensor, smoothed: Tensor) -> int:
    """The number of clusters that stand apart best, by two silhouettes whose errors differ.

    One is on the smoothed points, and tends to split. The other is on the logarithm of how many
    images lie nearer, which treats tight and loose categories alike, and tends to drop small ones.
    """
    least, most = max(hierarchy.known, 2), int(len(points) / _SMALLEST_MEAN_SIZE)
    most = min(most, hierarchy.known + int((hierarchy.labels == UNLABELLED).sum()))
    if most <= least:  # too few images to tell
        return max(hierarchy.known + 1, min(len(points), 4))
    ranks = (points @ points.T).argsort(dim=1, descending=True, stable=True).argsort(1)
    distances = (1 - smoothed @ smoothed.T).clamp(min=0), torch.minimum(ranks, ranks.T).log1p()
    steps = range(int(math.log(most / least, _STEP)) + 1)
    tried = sorted({round(least * _STEP**step) for step in steps})
    counts = tqdm(tried, "Choosing K", delay=5, leave=False)
    cuts = (move_to_nearest(points, hierarchy.cut(k), hierarchy.labels).clusters for k in counts)
    scores = torch.tensor([[silhouette(kind, cut) for kind in distances] for cut in cuts])
    score = (scores / scores.amax(0).clamp(min=1e-6)) @ torch.tensor(_WEIGHTS)
    weights = F.softmax(score / _TOLERANCE, 0)
    return round(float((weights @ torch.tensor(tried).log()).exp()))


def fewest_agreeing(hierarchy: Hierarchy, fits: Tensor, most: int) -> int:
    """The fewest clusters, up to `most`, whose images lose little by sharing their best word.

    `fits` [N, W] are the images' cosines to the words. Unrelated photos need a cluster each.
    """

    def agree(k: int) -> bool:
        clusters = hierarchy.cut(k)
        shared = cluster_means(fits, clusters, k).amax(1)[clusters]
        return float((fits.amax(1) - shared).mean()) <= _DISAGREEMENT

    least = max(hierarchy.known, 1)
    return least + bisect_left(range(least, most), True, key=agree)


def silhouette(distances: Tensor, clusters: Tensor) -> float:
    """The mean silhouette, for symmetric distances [N, N]. A point on its own scores 0."""
    sizes = clusters.bincount()
    sums = cluster_sums(distances, clusters, len(sizes)).T
    inside = sums.gather(1, clusters[:, None])[:, 0] / (sizes[clusters] - 1)
    means = (sums / sizes).masked_fill(sizes == 0, torch.inf)
    outside = means.scatter(1, clusters[:, None], torch.inf).amin(1)
    widths = (outside - inside) / torch.maximum(outside, inside)
    return float(widths.where(sizes[clusters] > 1, 0).nan_to_num().mean())


def _merges(points: Tensor, labels: list[int]) -> np.ndarray:
    """[M, 2]: the pairs of points to join, in order. Ward's merges, as far as the labels allow."""
    first: dict[int, int] = {}
    merges = [
        (first[label], point)
        for point, label in enumerate(labels)
        if label != UNLABELLED and first.setdefault(label, point) != point
    ]
    # Each node of the hierarchy is stood for by one point, a labelled one if it has any.
    leaders = list(range(len(points)))
    steps = linkage(F.pdist(points).numpy(), "ward")[:, :2] if len(points) > 1 else np.empty((0, 2))
    for left, right in steps.astype(int).tolist():
        other, leader = sorted((leaders[left], leaders[right]), key=labels.__getitem__)
        if labels[other] == UNLABELLED:
            merges.append((leader, other))
        leaders.append(leader)
    return np.array(merges, dtype=np.int32).reshape(-1, 2)
