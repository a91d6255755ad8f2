"""Ward's hierarchical clustering, with label constraints."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from lightning_app.vectors.kmeans import UNLABELLED, cluster_means


class Hierarchy:
    """A Ward dendrogram of `points` [N, R] that keeps each class in `labels` [N] together.

    Two labelled classes are never merged.

    Attributes:
        merges: [M, 2], in order. The first point of a pair then represents both clusters.
        forced: The number of merges, at the start, that join points of one label.
    """

    def __init__(self, points: Tensor, labels: Tensor) -> None:
        self.labels = labels
        self.known = int(labels.max()) + 1
        labelled = labels != UNLABELLED
        if self.known:
            means = cluster_means(points[labelled], labels[labelled])
            points = torch.where(labelled[:, None], means[labels], points)
        self.merges = _merges(points.cpu(), labels.tolist())
        self.forced = int(labelled.sum()) - self.known

    def cut(self, k: int) -> Tensor:
        """Return the assignments [N] to `k` clusters. Labelled class c is cluster c."""
        return self.join(slice(len(self.labels) - k))

    def join(self, chosen: slice | list[bool]) -> Tensor:
        """Return the assignments [N] after the chosen merges, numbered as by `cut`."""
        n, edges = len(self.labels), self.merges[chosen].T
        graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(n, n))
        clusters = self.labels.new_tensor(connected_components(graph, directed=False)[1])
        labelled = self.labels != UNLABELLED
        order = torch.arange(int(clusters.max()) + 1, device=clusters.device) + self.known
        order[clusters[labelled]] = self.labels[labelled]
        return order.argsort().argsort()[clusters]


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
    representatives = [first.get(label, point) for point, label in enumerate(labels)]
    steps = linkage(F.pdist(points).numpy(), "ward")[:, :2] if len(points) > 1 else np.empty((0, 2))
    for left, right in steps.astype(int).tolist():
        pair = representatives[left], representatives[right]
        other, kept = sorted(pair, key=labels.__getitem__)
        if labels[other] == UNLABELLED:
            merges.append((kept, other))
        representatives.append(kept)
    return np.array(merges, dtype=np.int32).reshape(-1, 2)
