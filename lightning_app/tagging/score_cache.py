"""The scores of images that were tagged before, which take longer to compute than to look up."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.sparse import csr_array

from lightning_app.data.cache_table import CacheTable
from lightning_app.data.digests import unchanged_files
from lightning_app.data.sources import Source
from lightning_app.files import fingerprint, installation_fingerprint
from lightning_app.results.labels import Label
from lightning_app.results.run import Run
from lightning_app.strings import Strings

FORMAT_VERSION = 1
_TABLE = "scores (digest BLOB PRIMARY KEY, identity TEXT, tags BLOB, scores BLOB, embedding BLOB)"
_DTYPES = np.int32, np.float32, np.float16  # of the last three columns
_PART_SIZE = 10_000  # images, whose embeddings are in memory at a time


class ScoreCache:
    """Stores each image's latest scores and whole-image embedding, by its digest.

    `inputs` are the model and settings. An entry is valid only while their `repr` and the installed
    code are unchanged.
    """

    def __init__(self, *inputs: object) -> None:
        self._table = CacheTable(f"scores-v{FORMAT_VERSION}.sqlite", _TABLE)
        self._identity = fingerprint(inputs, installation_fingerprint())

    def get(self, folder: Source, labels: Sequence[Label]) -> Iterator[Run]:
        """Yield the results of a folder's unchanged files, in parts. No file is read."""
        for start in range(0, len(folder), _PART_SIZE):
            files = unchanged_files(folder.root, folder.keys[start : start + _PART_SIZE])
            rows = self._table.get(hashes.digest for hashes in files.values())
            valid = {
                digest: blobs
                for digest, (stamp, *blobs) in rows.items()
                if stamp == self._stamp(blobs)
            }
            if keys := [key for key, hashes in files.items() if hashes.digest in valid]:
                pictures = Strings(files[key].picture for key in keys)
                entries = [valid[files[key].digest] for key in keys]
                columns = (bytearray().join(blobs) for blobs in zip(*entries, strict=True))
                tags, values, vectors = map(np.frombuffer, columns, _DTYPES)
                tag_counts = [len(tag_blob) // tags.itemsize for tag_blob, _, _ in entries]
                indptr = np.cumsum([0, *tag_counts])
                scores = csr_array((values, tags, indptr), (len(keys), len(labels)))
                embeddings = torch.from_numpy(vectors).view(len(keys), -1)
                yield Run("tag", Strings(keys), pictures, labels, scores, embeddings=embeddings)

    def put(self, digests: Sequence[bytes], run: Run) -> None:
        """Store a run that has embeddings. `digests` are those of its images."""
        assert run.embeddings is not None
        rows = []
        for row, digest in enumerate(digests):
            span = slice(*run.scores.indptr[row : row + 2])
            arrays = run.scores.indices[span], run.scores.data[span], run.embeddings[row].numpy()
            blobs = [array.tobytes() for array in map(np.asarray, arrays, _DTYPES)]
            rows.append((digest, self._stamp(blobs), *blobs))
        self._table.put(rows)

    def _stamp(self, blobs: Sequence[bytes]) -> str:
        """Return the identity with a checksum, so that a damaged entry is not valid."""
        return f"{self._identity}-{zlib.crc32(b''.join(blobs))}"
