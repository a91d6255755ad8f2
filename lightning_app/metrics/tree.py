"""HiTag's four tree metrics (appendix B.2 of the paper).

Predicted and true tags are bool [B, T], for B images and the tree's T tags. Each tag's ancestors
and the implicit root are added first, so no set is empty. The functions return a score [B] for each
image, and the classes average over the images.
"""

from typing import Any

import torch
from torch import Tensor

from lightning_app.metrics.edit_distance import edit_distance, zss_edit_distance
from lightning_app.metrics.mean import MeanOverImages
from lightning_app.taxonomy.tree import Tree


def tree_edit_distance(tree: Tree, predicted: Tensor, true: Tensor, fast: bool = True) -> Tensor:
    """Count the insertions, deletions and renames [B] that turn the predicted into the true tree.

    `fast=False` computes the same values with the zss library.
    """
    distance = edit_distance if fast else zss_edit_distance
    rows = (tags.cpu() for tags in _with_ancestors(tree, predicted, true))
    distances = [distance(tree, _indices(p), _indices(t)) for p, t in zip(*rows, strict=True)]
    return torch.tensor(distances, dtype=torch.float32, device=predicted.device)


def tree_jaccard(tree: Tree, predicted: Tensor, true: Tensor) -> Tensor:
    """Compute |predicted ∩ true| / |predicted ∪ true| for each image (equation 12)."""
    predicted, true = _with_ancestors(tree, predicted, true)
    return _count_nodes(predicted & true) / _count_nodes(predicted | true)


def hierarchical_precision(tree: Tree, predicted: Tensor, true: Tensor) -> Tensor:
    """Compute |predicted ∩ true| / |predicted| for each image (equation 13)."""
    predicted, true = _with_ancestors(tree, predicted, true)
    return _count_nodes(predicted & true) / _count_nodes(predicted)


def hierarchical_recall(tree: Tree, predicted: Tensor, true: Tensor) -> Tensor:
    """Compute |predicted ∩ true| / |true| for each image (equation 14)."""
    predicted, true = _with_ancestors(tree, predicted, true)
    return _count_nodes(predicted & true) / _count_nodes(true)


class _TreeMetric(MeanOverImages):
    """Its `update` takes the predicted and the true tags, as bool [B, T] over `tree`."""

    def __init__(self, tree: Tree, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tree = tree


class TreeEditDistance(_TreeMetric):
    """TED: the mean number of node edits between an image's predicted and true trees of tags.

    Each insertion, deletion and rename costs 1, and the count is not normalised. Lower is better.
    `fast=False` uses the zss library instead of the vectorised algorithm, and gives equal values.
    """

    higher_is_better = False

    def __init__(self, tree: Tree, fast: bool = True, **kwargs: Any) -> None:
        super().__init__(tree, **kwargs)
        self.fast = fast

    def update(self, predicted: Tensor, true: Tensor) -> None:
        self.add(tree_edit_distance(self.tree, predicted, true, self.fast))


class TreeJaccard(_TreeMetric):
    """The mean Jaccard index of an image's predicted and true tags (HiTag, equation 12)."""

    def update(self, predicted: Tensor, true: Tensor) -> None:
        self.add(tree_jaccard(self.tree, predicted, true))


class HierarchicalPrecision(_TreeMetric):
    """P_H: the mean share of an image's predicted tags that are true (HiTag, equation 13)."""

    def update(self, predicted: Tensor, true: Tensor) -> None:
        self.add(hierarchical_precision(self.tree, predicted, true))


class HierarchicalRecall(_TreeMetric):
    """R_H: the mean share of an image's true tags that are predicted (HiTag, equation 14)."""

    def update(self, predicted: Tensor, true: Tensor) -> None:
        self.add(hierarchical_recall(self.tree, predicted, true))


def _with_ancestors(tree: Tree, predicted: Tensor, true: Tensor) -> tuple[Tensor, Tensor]:
    """Validate both masks, and add each tag's ancestors to them."""
    if predicted.ndim != 2 or predicted.shape != true.shape:
        raise ValueError(f"expected two [B, T] tensors, got {predicted.shape} and {true.shape}")
    if predicted.is_floating_point():
        raise ValueError("predicted tags must be bool: compare the scores with a threshold")
    return tree.close(predicted.bool()), tree.close(true.bool())


def _count_nodes(tags: Tensor) -> Tensor:
    return tags.sum(-1) + 1  # including the root


def _indices(tags: Tensor) -> list[int]:
    return tags.nonzero().flatten().tolist()
