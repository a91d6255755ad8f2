"""Exact, non-interpolated average precision for each tag, and its macro mean."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


def average_precision(scores: Tensor, true: Tensor) -> Tensor:
    """Compute each tag's average precision [T] from scores and bool targets [N, T].

    It is NaN for a tag that has no positive image.
    """
    images, tags = true.nonzero(as_tuple=True)
    return _from_positives(scores, scores[images, tags], tags)


class MeanAveragePrecision(Metric):
    """mAP: the macro mean of average precision, over the tags that have a positive image.

    It is exact, so it stores every score, at four bytes each.
    """

    full_state_update = False
    is_differentiable = False
    higher_is_better = True
    scores: list[Tensor]
    positive_scores: list[Tensor]
    positive_tags: list[Tensor]

    def __init__(self, num_tags: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_tags = num_tags
        # All states are flat and float32. A rank with no updates sends an empty tensor of that
        # kind, and gathering aborts if the ranks' tensors differ in kind.
        for name in ("scores", "positive_scores", "positive_tags"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, scores: Tensor, true: Tensor) -> None:
        """Add a batch of scores [B, T] and boolean targets [B, T]."""
        if scores.shape != true.shape or scores.shape[1:] != (self.num_tags,):
            shapes = f"{scores.shape} and {true.shape}"
            raise ValueError(f"expected two [B, {self.num_tags}] tensors, got {shapes}")
        scores = scores.detach().to(torch.float32, copy=True)
        images, tags = true.nonzero(as_tuple=True)
        self.scores.append(scores.flatten())
        self.positive_scores.append(scores[images, tags])
        self.positive_tags.append(tags.float())

    def compute(self) -> Tensor:
        """Return the mAP as a scalar, or NaN if no tag has a positive image."""
        scores, positives, tags = (
            dim_zero_cat(state) if len(state) else torch.empty(0, device=self.device)
            for state in (self.scores, self.positive_scores, self.positive_tags)
        )
        return _from_positives(scores.view(-1, self.num_tags), positives, tags.long()).nanmean()


def _from_positives(scores: Tensor, positives: Tensor, tags: Tensor) -> Tensor:
    """Compute average precision [T] from all scores [N, T], and the positives' scores and tags.

    Each positive contributes the precision among the images that score at least as high. So ties
    count together, and the order of the images does not matter.
    """
    result = torch.full(scores.shape[1:], torch.nan, device=scores.device)
    present, counts = tags.unique(return_counts=True)
    groups = positives[tags.argsort()].split(counts.tolist())
    for tag, tag_positives in zip(present.tolist(), groups, strict=True):
        true_positives = _count_at_least(tag_positives, tag_positives)
        result[tag] = (true_positives / _count_at_least(scores[:, tag], tag_positives)).mean()
    return result


def _count_at_least(values: Tensor, thresholds: Tensor) -> Tensor:
    return len(values) - torch.searchsorted(values.contiguous().sort().values, thresholds)
