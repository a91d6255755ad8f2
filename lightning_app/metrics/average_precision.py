"""Exact, non-interpolated average precision for each tag, and its macro mean."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


def average_precision(scores: Tensor, true: Tensor) -> Tensor:
    """scores[N, T], true[N, T] → [T]. A tag with no positive image has none, and gets NaN."""
    images, tags = true.nonzero(as_tuple=True)
    return _from_positives(scores, scores[images, tags], tags)


class MeanAveragePrecision(Metric):
    """The mean over the tags that have a positive image. It keeps every score, in fp32."""

    full_state_update = False
    is_differentiable = False
    higher_is_better = True
    scores: list[Tensor]
    positive_scores: list[Tensor]
    positive_tags: list[Tensor]

    def __init__(self, num_tags: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_tags = num_tags
        # All flat and fp32: a rank with no updates sends such a tensor, and any other aborts.
        for name in ("scores", "positive_scores", "positive_tags"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, scores: Tensor, true: Tensor) -> None:
        if scores.shape != true.shape or scores.shape[1:] != (self.num_tags,):
            shapes = f"{scores.shape} and {true.shape}"
            raise ValueError(f"expected two [B, {self.num_tags}] tensors, not {shapes}")
        scores = scores.detach().to(torch.float32, copy=True)
        images, tags = true.nonzero(as_tuple=True)
        self.scores.append(scores.flatten())
        self.positive_scores.append(scores[images, tags])
        self.positive_tags.append(tags.float())

    def compute(self) -> Tensor:
        return self._per_tag().nanmean()

    def per_tag(self) -> Tensor:
        """[T], with NaN where a tag has no positive. Like `compute`, every rank must call it."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self.sync_on_compute):
            return self._per_tag()

    def _per_tag(self) -> Tensor:
        scores, positives, tags = (
            dim_zero_cat(state) if len(state) else torch.empty(0, device=self.device)
            for state in (self.scores, self.positive_scores, self.positive_tags)
        )
        return _from_positives(scores.view(-1, self.num_tags), positives, tags.long())


def _from_positives(scores: Tensor, positives: Tensor, tags: Tensor) -> Tensor:
    """The mean, over a tag's positives, of the precision among images that score at least as high.

    So tied images count together, and the order of the images does not matter.
    """
    result = torch.full(scores.shape[1:], torch.nan, device=scores.device)
    present, counts = tags.unique(return_counts=True)
    groups = positives[tags.argsort()].split(counts.tolist())
    for tag, own in zip(present.tolist(), groups, strict=True):
        result[tag] = (_at_least(own, own) / _at_least(scores[:, tag], own)).mean()
    return result


def _at_least(values: Tensor, thresholds: Tensor) -> Tensor:
    return len(values) - torch.searchsorted(values.contiguous().sort().values, thresholds)
