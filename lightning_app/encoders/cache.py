"""The embedding cache: one SQLite file for each encoder, from a content digest to an array.

SQLite's transactions make it safe under interruption and between processes. No connection is
kept open, so a cache can be handed to forked or spawned workers.
"""

import io
import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np
import torch
from torch import Tensor

from lightning_app.errors import InputError
from lightning_app.files import cache_folder

FORMAT_VERSION = 1
_LOCK_TIMEOUT_S = 600


class EmbeddingCache:
    """Holds float16 tensors. `identity` covers everything but the input that shapes them."""

    def __init__(self, identity: str) -> None:
        self.path = cache_folder() / f"embeddings-v{FORMAT_VERSION}" / f"{identity}.sqlite"

    def get(self, digests: Sequence[bytes]) -> list[Tensor | None]:
        with self._transaction() as db:
            db.execute("BEGIN")  # One lock serves all the queries.
            query = "SELECT array FROM embeddings WHERE digest = ?"
            rows = [db.execute(query, (digest,)).fetchone() for digest in digests]
        found = iter(_from_npy([row[0] for row in rows if row]))
        return [next(found) if row else None for row in rows]

    def put(self, digests: Sequence[bytes], embeddings: Tensor) -> Tensor:
        """Store a row for each digest. Returns the rows rounded as `get` will return them."""
        embeddings = embeddings.to("cpu", torch.float16)
        rows = zip(digests, _to_npy(embeddings), strict=True)
        with self._transaction() as db:
            db.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)
        return embeddings

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_S)) as db, db:
                db.execute(
                    "CREATE TABLE IF NOT EXISTS embeddings (digest BLOB PRIMARY KEY, array BLOB)"
                )
                yield db
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"Cannot use the cache {self.path} ({error}): free some space, delete that "
                "file, or set IMAGETAXA_CACHE to another folder."
            ) from error


def _to_npy(tensors: Tensor) -> list[bytes]:
    """A .npy file for each row. They share their header, which costs more than their data."""
    arrays = tensors.numpy()
    np.save(buffer := io.BytesIO(), np.empty(arrays.shape[1:], arrays.dtype))
    header = buffer.getvalue()[: -2 * math.prod(arrays.shape[1:])]
    return [header + array.tobytes() for array in arrays]


def _from_npy(files: list[bytes]) -> Sequence[Tensor]:
    if not files:
        return []
    first = np.load(io.BytesIO(files[0]))
    data = bytearray().join(memoryview(file)[-first.nbytes :] for file in files)
    return torch.frombuffer(data, dtype=torch.float16).view(-1, *first.shape).unbind()
