"""The embedding cache: one SQLite file for each encoder, from a content digest to an array.

SQLite's transactions make it safe against interruption and concurrent processes. No connection is
kept open, so a cache can be passed to forked or spawned workers.
"""

import io
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lightning_app.files import cache_database, cache_folder

FORMAT_VERSION = 1
_TABLE = "embeddings (digest BLOB PRIMARY KEY, array BLOB)"


class EmbeddingCache:
    """Stores float16 tensors by the digest of the input that they were computed from.

    Args:
        identity: A hash of everything else that affects them, such as the model and the dtype.
    """

    def __init__(self, identity: str) -> None:
        self.path = cache_folder() / f"embeddings-v{FORMAT_VERSION}" / f"{identity}.sqlite"

    def get(self, digests: Sequence[bytes]) -> list[Tensor | None]:
        """Return the stored tensor for each digest, or None where there is none."""
        with cache_database(self.path, _TABLE) as db:
            db.execute("BEGIN")  # Take the lock once for all the queries.
            query = "SELECT array FROM embeddings WHERE digest = ?"
            rows = [db.execute(query, (digest,)).fetchone() for digest in digests]
        found = iter(_from_npy([row[0] for row in rows if row]))
        return [next(found) if row else None for row in rows]

    def put(self, digests: Sequence[bytes], embeddings: Tensor) -> Tensor:
        """Store a row for each digest, and return the rows in float16, as `get` will."""
        embeddings = embeddings.to("cpu", torch.float16)
        rows = zip(digests, _to_npy(embeddings), strict=True)
        with cache_database(self.path, _TABLE) as db:
            db.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)
        return embeddings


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
    np.save(buffer := io.BytesIO(), np.empty(arrays.shape[1:], arrays.dtype))
    header = buffer.getvalue()[: -2 * math.prod(arrays.shape[1:])]
    return [header + array.tobytes() for array in arrays]


def _from_npy(files: list[bytes]) -> Sequence[Tensor]:
    """Parse float16 .npy files that all have the same shape."""
    if not files:
        return []
    first = np.load(io.BytesIO(files[0]))
    data = bytearray().join(memoryview(file)[-first.nbytes :] for file in files)
    return torch.frombuffer(data, dtype=torch.float16).view(-1, *first.shape).unbind()
