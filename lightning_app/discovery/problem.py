"""What every discovery method takes and gives."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_app.discovery.kmeans import UNLABELLED


@dataclass(frozen=True)
class Problem:
    """N images and V names. All vectors have unit length.

    The names that the user gave to labelled images are the first of the vocabulary, so a label is
    both a class and a name.
    """

    images: Tensor  # [N, D], from the vision-language model
    features: Tensor  # [N, F], from the self-supervised model
    names: Tensor  # [V, D]
    labels: Tensor  # [N], a name or UNLABELLED
    priors: Tensor  # [V], the log of how likely each name is before any image is seen

    @property
    def free(self) -> Tensor:
        """[N], which images have no label."""
        return self.labels == UNLABELLED

    @property
    def known(self) -> int:
        """The number of labelled classes."""
        return int(self.labels.max()) + 1


class Discovery(NamedTuple):
    names: Tensor  # [K], all different
    assignment: Tensor  # [N], each image's category
    scores: Tensor  # [N], in [0, 1]


class Matches(NamedTuple):
    scores: Tensor  # [Q, m], best first
    indices: Tensor  # [Q, m]


def best_matches(queries: Tensor, keys: Tensor, m: int, bias: Tensor | None = None) -> Matches:
    """Each query's m keys of the highest dot product plus bias, without the whole Q × V matrix."""
    bias = keys.new_zeros(len(keys)) if bias is None else bias
    parts = queries.split(max(1, 2**25 // len(keys)))
    found = [torch.addmm(bias, part, keys.T).topk(min(m, len(keys))) for part in parts]
    return Matches(*map(torch.cat, zip(*found, strict=True)))
