"""Clustering accuracy, ACC (equation 5 of the Semantic Category Discovery paper)."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchmetrics import Metric


def contingency(clusters: Tensor, classes: Tensor, shape: tuple[int, int]) -> Tensor:
    """Count the images in each (cluster, class) pair, given their clusters [N] and classes [N]."""
    return (clusters * shape[1] + classes).bincount(minlength=shape[0] * shape[1]).view(shape)


def clustering_accuracy(table: Tensor, among: Tensor | None = None) -> Tensor:
    """Compute the accuracy under the best one-to-one matching of clusters to classes.

    Args:
        table: [clusters, classes], the contingency table.
        among: Bool [classes]. If given, only images of these classes are scored. The matching still
            uses all classes, as GCD's All, Old and New figures require.

    Returns:
        A scalar from 0 to 1.
    """
    rows, columns = linear_sum_assignment(table.cpu().numpy(), maximize=True)
    hits = table.new_zeros(table.shape[1])
    hits[columns] = table[rows, columns]
    chosen = slice(None) if among is None else among.to(table.device)
    return hits[chosen].sum() / table[:, chosen].sum()


class ClusteringAccuracy(Metric):
    """ACC: the accuracy under the best one-to-one (Hungarian) matching of clusters to classes.

    Args:
        num_clusters: The number of predicted clusters.
        num_classes: The number of true classes.
        among: Bool [num_classes]. If given, only images of these classes are scored. The matching
            still uses all classes.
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
        self.table += contingency(clusters, classes, (len(self.table), self.table.shape[1]))

    def compute(self) -> Tensor:
        """Return the accuracy as a scalar from 0 to 1."""
        return clustering_accuracy(self.table, self.among)
