"""The five figures that a tagger is judged by."""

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
    """mAP ranks the scores. The tree metrics judge the tags that reach the threshold."""

    def __init__(self, tree: Tree, threshold: float, device: torch.device) -> None:
        self.threshold = threshold
        self.ranking = MeanAveragePrecision(len(tree)).to(device)
        self.trees = {
            "TED": TreeEditDistance(tree).to(device),
            "Jaccard": TreeJaccard(tree).to(device),
            "P_H": HierarchicalPrecision(tree).to(device),
            "R_H": HierarchicalRecall(tree).to(device),
        }

    def update(self, scores: Tensor, true: Tensor) -> None:
        self.ranking.update(scores, true)
        for metric in self.trees.values():
            metric.update(scores >= self.threshold, true)

    def compute(self) -> dict[str, float]:
        """Every rank must call it. mAP is NaN if no image had a tag of the tree."""
        metrics = {"mAP": self.ranking, **self.trees}
        return {name: metric.compute().item() for name, metric in metrics.items()}
