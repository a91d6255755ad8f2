"""A collection's embeddings, read as unit vectors without a second copy of them all."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

PART = 8192  # rows at a time


class UnitRows:
    """[N, D], kept in the type that they came in. Rows come out in float32, of unit length."""

    def __init__(self, embeddings: Tensor) -> None:
        self.raw = embeddings

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, rows: Tensor | np.ndarray | slice) -> Tensor:
        part = self.raw[rows].to(torch.float32, copy=True)
        return F.normalize(part, out=part)

    def split(self, size: int = PART) -> Iterator[Tensor]:
        return (self[start : start + size] for start in range(0, len(self), size))

    @cached_property
    def mean(self) -> Tensor:
        """[D]."""
        return torch.stack([part.sum(0) for part in self.split()]).sum(0) / len(self)
