"""Embeddings that the user gives in place of images, as arrays or in a NumPy file."""

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from lightning_app.data.base import Source
from lightning_app.data.images import Sample
from lightning_app.errors import InputError, check_version

FORMAT_VERSION = 1  # of embeddings.npz
SUFFIXES = (".npz", ".npy")


class EmbeddingRows(Source):
    """Samples that have embeddings and no pixels. The user's arrays are validated and normalised.

    Attributes:
        embeddings: float32 [N, D] of unit length, from the vision-language model.
        features: [N, F] likewise, from a self-supervised model, or None.
        rows: The row of each key, in the order given. By default, a row's number is its key.
        model: The name of the vision-language model, if it is known.
    """

    def __init__(self, embeddings: Any, features: Any = None, keys: Any = None, model: str = ""):
        self.root, self.model = None, model
        self.embeddings = _unit_rows(embeddings)
        self.features = None if features is None else _unit_rows(features)
        count = len(self.embeddings)
        if self.features is not None and len(self.features) != count:
            raise InputError(f"`features` needs a row for each of the {count:,} embeddings.")
        keys = range(count) if keys is None else keys
        keys = keys.tolist() if hasattr(keys, "tolist") else keys  # an array, tensor or Series
        if isinstance(keys, str) or not isinstance(keys, Iterable):
            keys = [keys]
        keys = [key.decode() if isinstance(key, bytes) else str(key) for key in keys]
        if len(keys) != count or not all(keys):
            raise InputError(f"`keys` needs a key for each of the {count:,} embeddings.")
        self.keys, self.rows = keys, {key: row for row, key in enumerate(keys)}
        if len(self.rows) < count:
            raise InputError(f"`keys` repeats {Counter(keys).most_common(1)[0][0]!r}: rename one.")

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a .npy file, or a .npz file with `embeddings` and perhaps `features` and `keys`."""
        try:
            with path.open("rb") as file:
                arrays = np.load(file)
                if isinstance(arrays, np.ndarray):
                    return cls(arrays)
                header = json.loads(arrays["header"].item()) if "header" in arrays else {}
                check_version(path, header.get("version", 0), FORMAT_VERSION)
                model = header.get("models", {}).get("embeddings", "")
                return cls(arrays["embeddings"], arrays.get("features"), arrays.get("keys"), model)
        except (BadZipFile, EOFError, KeyError, ValueError, zlib.error):
            raise InputError(
                f"Cannot read embeddings from {path}: write it with np.savez(file, "
                "embeddings=array, keys=np.array(keys, str))."
            ) from None

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        for key in keys:
            picture = hashlib.sha256(self.embeddings[self.rows[key]]).hexdigest()[:32]
            yield Sample(key, error="it is an embedding, not an image", picture=picture)


def _unit_rows(array: Any) -> np.ndarray:
    is_numeric = isinstance(array, np.ndarray) and array.dtype.kind in "biuf"
    if not is_numeric or array.ndim != 2 or 0 in array.shape:
        raise InputError(
            "An array must hold embeddings of shape [N, D], with a row for each image. "
            "To pass one grey image, put it in a list."
        )
    rows = array.astype(np.float32, order="C")
    if len(bad := np.flatnonzero(~np.isfinite(rows).all(1) | ~rows.any(1))):
        raise InputError(f"Row {bad[0]} is all zeros or is not finite: leave it out.")
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)
    return rows
