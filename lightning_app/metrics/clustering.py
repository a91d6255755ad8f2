"""Clustering accuracy, ACC (eq. 5)."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchmetrics import Metric


def contingency(clusters: Tensor, classes: Tensor, shape: tuple[int, int]) -> Tensor:
    """[clusters, classes]: how many images each pair shares."""
    return (clusters * shape[1] + classes).bincount(minlength=shape[0] * shape[1]).view(shape)


def clustering_accuracy(table: Tensor, among: Tensor | None = None) -> Tensor:
    """The share of images that the best one-to-one match of clusters to classes gets right.

    The mask `among` [classes] narrows the share to some classes. The match is still made on all
    of them, as GCD's All, Old and New require.
    """
    rows, columns = linear_sum_assignment(table.cpu().numpy(), maximize=True)
    hits = table.new_zeros(table.shape[1])
    hits[columns] = table[rows, columns]
    chosen = slice(None) if among is None else among.to(table.device)
    return hits[chosen].sum() / table[:, chosen].sum()


class ClusteringAccuracy(Metric):
    higher_is_better = True
    full_state_update = False
    table: Tensor

    def __init__(self, num_clusters: int, num_classes: int, among: Tensor | None = None) -> None:
        super().__init__()
        self.among = among
        self.add_state("table", torch.zeros(num_clusters, num_classes, dtype=torch.long), "sum")

    def update(self, clusters: Tensor, classes: Tensor) -> None:
        self.table += contingency(clusters, classes, (len(self.table), self.table.shape[1]))

    def compute(self) -> Tensor:
        return clustering_accuracy(self.table, self.among)
