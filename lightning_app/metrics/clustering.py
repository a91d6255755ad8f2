"""Clustering accuracy, ACC (equation 5 of the Semantic Category Discovery paper)."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchmetrics import Metric


def clustering_accuracy(table: Tensor, among: Tensor | None = None) -> Tensor:
    """Compute `ClusteringAccuracy` from a contingency table [clusters, classes]."""
    rows, columns = linear_sum_assignment(table.cpu().numpy(), maximize=True)
    hits = table.new_zeros(table.shape[1])
    hits[columns] = table[rows, columns]
    chosen = slice(None) if among is None else among.to(table.device)
    return hits[chosen].sum() / table[:, chosen].sum()


class ClusteringAccuracy(Metric):
    """ACC: the accuracy under the best one-to-one (Hungarian) matching of clusters to classes.

    With `among`, bool [num_classes], only images of those classes are scored. The matching still
    uses all classes, as GCD's All, Old and New figures require.
    """

    higher_is_better = True
    full_state_update = False
    table: Tensor

    def __init__(self, num_clusters: int, num_classes: int, among: Tensor | None = None) -> None:
        super().__init__()
        self.among = among
        self.add_state("table", torch.zeros(num_clusters, num_classes, dtype=torch.long), "sum")

    def update(self, clusters: Tensor, classes: Tensor) -> None:
        """Add a batch of predicted cluster indices [B] and true class indices [B]."""
        for indices, count in zip((clusters, classes), self.table.shape, strict=True):
            if ((indices < 0) | (indices.long() >= count)).any():
                raise ValueError(f"expected indices from 0 to {count - 1}, got {indices.unique()}")
        cells = clusters.long() * self.table.shape[1] + classes
        self.table += cells.bincount(minlength=self.table.numel()).view_as(self.table)

    def compute(self) -> Tensor:
        """Return the accuracy as a scalar from 0 to 1."""
        return clustering_accuracy(self.table, self.among)
