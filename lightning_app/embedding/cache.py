"""The embedding cache: one SQLite file for each encoder, from a content digest to an array."""

import io
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from lightning_app.data.cache_table import CacheTable

FORMAT_VERSION = 1
_TABLE = "embeddings (digest BLOB PRIMARY KEY, array BLOB)"


class EmbeddingCache:
    """Stores float16 tensors by the digest of the input that they were computed from.

    `identity` is a hash of everything else that affects them, such as the model and the dtype.
    """

    def __init__(self, identity: str) -> None:
        self._table = CacheTable(f"embeddings-v{FORMAT_VERSION}/{identity}.sqlite", _TABLE)
        self.path = self._table.path

    def get(self, digests: Sequence[bytes]) -> list[Tensor | None]:
        """Return the stored tensor for each digest, or None where it is missing or damaged."""
        rows = self._table.get(digests)
        return [_from_npy(*rows[digest]) if digest in rows else None for digest in digests]

    def put(self, digests: Sequence[bytes], embeddings: Tensor) -> Tensor:
        """Store a row for each digest, and return the rows in float16, as `get` will."""
        embeddings = embeddings.to("cpu", torch.float16)
        self._table.put(list(zip(digests, _to_npy(embeddings), strict=True)))
        return embeddings


class ApproximateCache(EmbeddingCache):
    """Stores approximate embeddings in a file of their own, and prefers any that `exact` holds."""

    def __init__(self, identity: str, exact: EmbeddingCache) -> None:
        super().__init__(identity)
        self.exact = exact

    def get(self, digests: Sequence[bytes]) -> list[Tensor | None]:
        found = self.exact.get(digests) if self.exact.path.exists() else [None] * len(digests)
        missing = [digest for digest, row in zip(digests, found, strict=True) if row is None]
        approximate = iter(super().get(missing) if missing else [])
        return [next(approximate) if row is None else row for row in found]


class NoCache(EmbeddingCache):
    """A cache that stores nothing."""

    def __init__(self) -> None:
        super().__init__("none")

    def get(self, digests: Sequence[bytes]) -> list[Tensor | None]:
        return [None] * len(digests)

    def put(self, digests: Sequence[bytes], embeddings: Tensor) -> Tensor:
        return embeddings.to("cpu", torch.float16)


def _to_npy(tensors: Tensor) -> list[bytes]:
    """Serialise each row as a .npy file. The header is slow to make, so it is made once."""
    arrays = tensors.numpy()
    np.save(buffer := io.BytesIO(), row := np.empty(arrays.shape[1:], arrays.dtype))
    header = buffer.getvalue()[: -row.nbytes]
    return [header + array.tobytes() for array in arrays]


def _from_npy(file: bytes) -> Tensor | None:
    """Parse a float16 .npy file. Return None if it is damaged."""
    try:
        start = file.index(b"\n", 10) + 1  # A newline ends the header's text.
        array = np.frombuffer(file, np.float16, offset=start).reshape(_shape(file[:start]))
    except Exception:  # NumPy's header parser raises many unrelated types.
        return None
    return torch.from_numpy(array.copy()) if np.isfinite(array).all() else None


@lru_cache(maxsize=16)
def _shape(header: bytes) -> tuple[int, ...]:
    """Return the shape in a .npy header. Parsing is slow, and all of a cache's rows share one."""
    np.lib.format.read_magic(buffer := io.BytesIO(header))
    return np.lib.format.read_array_header_1_0(buffer)[0]
