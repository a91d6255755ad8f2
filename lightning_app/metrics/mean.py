"""The base class of the metrics that average a score over the images."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric


class MeanOverImages(Metric):
    """A subclass's `update` passes its batch's scores to `add`, which sums them in `sum_dtype`."""

    full_state_update = False
    is_differentiable = False
    higher_is_better = True
    sum_dtype = torch.float32
    images: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Give each class its own state name. A MetricCollection permanently merges metrics whose
        # states have equal names and values after one batch, as Jaccard and precision do when no
        # true tag is missed.
        self._total = f"total_{type(self).__name__}"
        self.add_state(self._total, torch.tensor(0, dtype=self.sum_dtype), dist_reduce_fx="sum")
        self.add_state("images", torch.tensor(0), dist_reduce_fx="sum")

    def add(self, scores: Tensor | list[float]) -> None:
        total = torch.as_tensor(scores, dtype=self.sum_dtype).sum()
        setattr(self, self._total, getattr(self, self._total) + total)
        self.images = self.images + len(scores)

    def compute(self) -> Tensor:
        """Return the mean score as a scalar."""
        return getattr(self, self._total) / self.images
