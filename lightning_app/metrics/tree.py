"""HiTag's four tree metrics (its appendix B.2).

Predicted and true tags are bool[B, T]. Both are closed under ancestors and given the implicit
root, so no set is empty. The functions score each image, and the classes average over images.
"""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_app.metrics.edit_distance import edit_distance, zss_edit_distance
from lightning_app.taxonomy.tree import Tree


def tree_edit_distance(tree: Tree, predicted: Tensor, true: Tensor, fast: bool = True) -> Tensor:
    """Unnormalised, with unit costs. `fast=False` gets the same values from zss."""
    distance = edit_distance if fast else zss_edit_distance
    rows = (closed.cpu() for closed in _closed(tree, predicted, true))
    distances = [distance(tree, _indices(p), _indices(t)) for p, t in zip(*rows, strict=True)]
    return torch.tensor(distances, dtype=torch.float32, device=predicted.device)


def tree_jaccard(tree: Tree, predicted: Tensor, true: Tensor) -> Tensor:
    """Equation 12."""
    predicted, true = _closed(tree, predicted, true)
    return _nodes(predicted & true) / _nodes(predicted | true)


def hierarchical_precision(tree: Tree, predicted: Tensor, true: Tensor) -> Tensor:
    """Equation 13."""
    predicted, true = _closed(tree, predicted, true)
    return _nodes(predicted & true) / _nodes(predicted)


def hierarchical_recall(tree: Tree, predicted: Tensor, true: Tensor) -> Tensor:
    """Equation 14."""
    predicted, true = _closed(tree, predicted, true)
    return _nodes(predicted & true) / _nodes(true)


class _MeanOverImages(Metric):
    full_state_update = False
    is_differentiable = False
    higher_is_better = True
    images: Tensor

    def __init__(self, tree: Tree, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tree = tree
        # A MetricCollection merges for good any metrics whose states have equal names and are
        # equal after one batch, as Jaccard and precision are when no true tag is missed.
        self._total = f"total_{type(self).__name__}"
        self.add_state(self._total, torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("images", torch.tensor(0), dist_reduce_fx="sum")

    def compute(self) -> Tensor:
        return getattr(self, self._total) / self.images

    def _add(self, scores: Tensor) -> None:
        setattr(self, self._total, getattr(self, self._total) + scores.sum())
        self.images = self.images + len(scores)


class TreeEditDistance(_MeanOverImages):
    higher_is_better = False

    def __init__(self, tree: Tree, fast: bool = True, **kwargs: Any) -> None:
        super().__init__(tree, **kwargs)
        self.fast = fast

    def update(self, predicted: Tensor, true: Tensor) -> None:
        self._add(tree_edit_distance(self.tree, predicted, true, self.fast))


class TreeJaccard(_MeanOverImages):
    def update(self, predicted: Tensor, true: Tensor) -> None:
        self._add(tree_jaccard(self.tree, predicted, true))


class HierarchicalPrecision(_MeanOverImages):
    def update(self, predicted: Tensor, true: Tensor) -> None:
        self._add(hierarchical_precision(self.tree, predicted, true))


class HierarchicalRecall(_MeanOverImages):
    def update(self, predicted: Tensor, true: Tensor) -> None:
        self._add(hierarchical_recall(self.tree, predicted, true))


def _closed(tree: Tree, predicted: Tensor, true: Tensor) -> tuple[Tensor, Tensor]:
    if predicted.ndim != 2 or predicted.shape != true.shape:
        raise ValueError(f"expected two [B, T] tensors, not {predicted.shape} and {true.shape}")
    if predicted.is_floating_point():
        raise ValueError("predicted tags must be bool: compare the scores with a threshold")
    return tree.close(predicted.bool()), tree.close(true.bool())


def _nodes(tags: Tensor) -> Tensor:
    return tags.sum(-1) + 1  # and the root


def _indices(tags: Tensor) -> list[int]:
    return tags.nonzero().flatten().tolist()
