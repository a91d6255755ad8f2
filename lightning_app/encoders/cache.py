"""The embedding cache: one SQLite file for each encoder, from a content digest to an array.

SQLite's transactions make it safe under interruption and between processes. No connection is
kept open, so a cache can be handed to forked or spawned workers.
"""

import io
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
            query = "SELECT array FROM embeddings WHERE digest = ?"
            rows = [db.execute(query, (digest,)).fetchone() for digest in digests]
        return [torch.from_numpy(np.load(io.BytesIO(row[0]))) if row else None for row in rows]

    def put(self, digests: Sequence[bytes], embeddings: Tensor) -> Tensor:
        """Store a row for each digest. Returns the rows rounded as `get` will return them."""
        embeddings = embeddings.to("cpu", torch.float16)
        rows = zip(digests, map(_to_npy, embeddings), strict=True)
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


def _to_npy(tensor: Tensor) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, tensor.numpy())
    return buffer.getvalue()
