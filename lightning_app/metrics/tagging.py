"""The five metrics that `test` reports for tagging."""

import torch
from torch import Tensor

from lightning_app.metrics.average_precision import MeanAveragePrecision
from lightning_app.metrics.tree import (
    HierarchicalPrecision,
    HierarchicalRecall,
    TreeEditDistance,
    TreeJaccard,
)
from lightning_app.taxonomy.tree import Tree


class TaggingMetrics:
    """mAP on the scores, and TED, Jaccard, P_H and R_H on the thresholded tags."""

    def __init__(self, tree: Tree, threshold: float, device: torch.device) -> None:
        self.threshold = threshold
        self.mean_ap = MeanAveragePrecision(len(tree)).to(device)
        self.tree_metrics = {
            "TED": TreeEditDistance(tree).to(device),
            "Jaccard": TreeJaccard(tree).to(device),
            "P_H": HierarchicalPrecision(tree).to(device),
            "R_H": HierarchicalRecall(tree).to(device),
        }

    def update(self, scores: Tensor, true: Tensor) -> None:
        """Add a batch of scores [B, T] and boolean targets [B, T]."""
        self.mean_ap.update(scores, true)
        for metric in self.tree_metrics.values():
            metric.update(scores >= self.threshold, true)

    def compute(self) -> dict[str, float]:
        """Return each metric by name. mAP is NaN if no image had a tag of the tree.

        In distributed runs, every rank must call it.
        """
        metrics = {"mAP": self.mean_ap, **self.tree_metrics}
        return {name: metric.compute().item() for name, metric in metrics.items()}
