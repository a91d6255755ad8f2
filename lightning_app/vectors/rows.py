"""Access to a collection's embeddings as unit vectors, without a second copy of them all."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

CHUNK_ROWS = 8192  # rows processed at a time, to bound the memory
_MIN_ONEDNN_PRODUCTS = 10**8


class UnitRows:
    """A lazy view of embeddings [N, D], or of `chosen` rows. Indexing gives float32 unit vectors.

    `raw` has all the embeddings as they were given, usually in float16.
    """

    def __init__(self, embeddings: Tensor, chosen: Tensor | None = None) -> None:
        self.raw = embeddings
        self._chosen = chosen

    def __len__(self) -> int:
        return len(self.raw if self._chosen is None else self._chosen)

    def __getitem__(self, rows: Tensor | np.ndarray | slice) -> Tensor:
        part = self.raw[rows if self._chosen is None else self._chosen[rows]]
        part = part.to(torch.float32, copy=True)
        return F.normalize(part, out=part)

    def subset(self, rows: Tensor | np.ndarray) -> "UnitRows":
        """Return a view of some rows, which shares this one's storage."""
        rows = torch.as_tensor(rows)
        return UnitRows(self.raw, rows if self._chosen is None else self._chosen[rows])

    def split(self, size: int = CHUNK_ROWS) -> Iterator[Tensor]:
        """Yield the unit vectors in chunks of `size` rows."""
        return (self[start : start + size] for start in range(0, len(self), size))

    @cached_property
    def mean(self) -> Tensor:
        """The mean [D] of the unit vectors."""
        return torch.stack([part.sum(0) for part in self.split()]).sum(0) / len(self)


def dot_products(queries: Tensor, keys: Tensor) -> Tensor:
    """Return `queries @ keys.T`, for queries [..., D] and keys [V, D].

    With AMD's AVX-512, oneDNN takes half the time of torch's default, once the product is large.
    """
    is_large = queries.numel() * len(keys) > _MIN_ONEDNN_PRODUCTS
    has_kernel = queries.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX512"
    if not torch.compiler.is_exporting() and is_large and has_kernel:
        return F.linear(queries.to_mkldnn(), keys).to_dense()
    return queries @ keys.T


def in_chunks(queries: Tensor | UnitRows, keys: Tensor) -> Iterable[Tensor]:
    """Split `queries` into chunks whose products with `keys` take at most 128 MB."""
    return queries.split(min(max(1, 2**25 // len(keys)), CHUNK_ROWS))


def shuffled_rows(count: int, seed: int = 0) -> Tensor:
    """Return the rows 0 to `count` − 1 in a random order, which depends only on the seed."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed))
