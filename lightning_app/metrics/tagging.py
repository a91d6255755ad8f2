"""The five metrics that `test` reports for tagging."""

import logging
import math
from collections.abc import Collection

import torch
from torch import Tensor

from lightning_app.data.tags import HOW_TO_TAG
from lightning_app.errors import InputError, first_few
from lightning_app.metrics import tree as tree_metrics
from lightning_app.metrics.average_precision import MeanAveragePrecision
from lightning_app.taxonomy.tree import Tree

log = logging.getLogger(__name__)

NOTHING_TO_SCORE = f"No image to score has a tag of the tree: {HOW_TO_TAG}"


class TaggingMetrics:
    """mAP on the scores, and TED, Jaccard, P_H and R_H on the thresholded tags."""

    def __init__(self, tree: Tree, threshold: float, device: torch.device) -> None:
        self.threshold = threshold
        self.mean_ap = MeanAveragePrecision(len(tree)).to(device)
        self.set_metrics = {
            "TED": tree_metrics.TreeEditDistance(tree).to(device),
            "Jaccard": tree_metrics.TreeJaccard(tree).to(device),
            "P_H": tree_metrics.HierarchicalPrecision(tree).to(device),
            "R_H": tree_metrics.HierarchicalRecall(tree).to(device),
        }

    def update(self, scores: Tensor, true: Tensor) -> None:
        """Add a batch of scores [B, T] and boolean targets [B, T]."""
        self.mean_ap.update(scores, true)
        for metric in self.set_metrics.values():
            metric.update(scores >= self.threshold, true)

    def compute(self) -> dict[str, float]:
        """Return each metric by name. In distributed runs, every rank must call it."""
        metrics = {"mAP": self.mean_ap, **self.set_metrics}
        values = {name: metric.compute().item() for name, metric in metrics.items()}
        if math.isnan(values["mAP"]):
            raise InputError(NOTHING_TO_SCORE)
        return values


def warn_of_ignored(kind: str, names: Collection[str]) -> None:
    """Warn of any tags that the tree lacks. `kind` is "true" or "predicted"."""
    if names:
        shown = first_few(map(repr, sorted(names)))
        log.warning(f"{len(names):,} {kind} tags were ignored, as the tree lacks them: {shown}.")
