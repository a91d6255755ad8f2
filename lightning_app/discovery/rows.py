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

    def __init__(self, embeddings: Tensor, chosen: Tensor | None = None) -> None:
        self.raw = embeddings
        self._chosen = chosen  # the rows of `raw` that this stands for, if not all

    def __len__(self) -> int:
        return len(self.raw if self._chosen is None else self._chosen)

    def __getitem__(self, rows: Tensor | np.ndarray | slice) -> Tensor:
        part = self.raw[rows if self._chosen is None else self._chosen[rows]]
        part = part.to(torch.float32, copy=True)
        return F.normalize(part, out=part)

    def subset(self, rows: Tensor) -> "UnitRows":
        return UnitRows(self.raw, rows if self._chosen is None else self._chosen[rows])

    def split(self, size: int = PART) -> Iterator[Tensor]:
        return (self[start : start + size] for start in range(0, len(self), size))

    @cached_property
    def mean(self) -> Tensor:
        """[D]."""
        return torch.stack([part.sum(0) for part in self.split()]).sum(0) / len(self)
