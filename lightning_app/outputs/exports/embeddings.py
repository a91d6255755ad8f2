"""A run's embeddings: the duplicates and outliers that they show, and their export as a file."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_app.curation.duplicates import DuplicateFinder
from lightning_app.data.embedding_rows import FORMAT_VERSION
from lightning_app.data.sources import Source
from lightning_app.outputs.exports.staging import DataSet, staged_export
from lightning_app.outputs.locating import GONE
from lightning_app.results.run import Skipped
from lightning_app.vectors.rows import CHUNK_ROWS, UnitRows


@dataclass(frozen=True)
class RunVectors:
    """The float16 embeddings of N images, which need not be normalised."""

    keys: Sequence[str]
    embeddings: Tensor  # [N, D]
    features: Tensor | None = None  # [N, F], from the self-supervised model if the run used one
    source: Source | None = None  # the images, to check likely duplicates by their pixels
    models: Mapping[str, str] = field(default_factory=dict)  # the names of the models, if known

    def similar_groups(self) -> dict[str, str]:
        """Map each image in a group of very similar images to the group's first image, by key."""
        groups = self._finder.similar.groups
        rows = np.flatnonzero(np.bincount(groups)[groups] > 1).tolist()
        return {self.keys[row]: self.keys[int(groups[row])] for row in rows}

    def duplicates(self, keys: Collection[str], unlabelled: Collection[str]) -> dict[str, str]:
        """Return the image to keep for each duplicate among `keys`, by key."""
        among = [row for row, key in enumerate(self.keys) if key in keys]
        found = self._finder.find(among, np.array([key in unlabelled for key in self.keys]))
        return {self.keys[row]: self.keys[kept] for row, kept in found.items()}

    def outliers(self) -> set[str]:
        """Return the keys of the images that are blank, or unlike the others."""
        return {self.keys[row] for row in np.flatnonzero(self._finder.outliers().flags).tolist()}

    @cached_property
    def _finder(self) -> DuplicateFinder:
        assert self.source is not None
        views = [UnitRows(it.cpu()) for it in (self.embeddings, self.features) if it is not None]
        return DuplicateFinder(views, self.source, self.keys)


def unit_array(embeddings: Tensor, rows: Sequence[int], dtype: type[np.floating]) -> np.ndarray:
    """Return some rows of `embeddings` [N, D] at unit length, without an intermediate copy."""
    array = np.empty((len(rows), embeddings.shape[1]), dtype)
    unit = UnitRows(embeddings, torch.tensor(rows, dtype=torch.long))
    for start in range(0, len(rows), CHUNK_ROWS):
        array[start : start + CHUNK_ROWS] = unit[start : start + CHUNK_ROWS].cpu().numpy()
    return array


def write_embeddings(data: DataSet, embedded: RunVectors, out: Path) -> Skipped:
    """Export the embeddings of a data set's images to the new folder `out`."""
    rows = {key: row for row, key in enumerate(embedded.keys) if key in data.labels}
    with staged_export(out, data.left_out) as (folder, skipped):
        skipped += [(key, GONE) for key in data.labels if key not in rows]
        arrays: dict[str, Any] = {"keys": np.array(list(rows), str)}
        arrays["embeddings"] = unit_array(embedded.embeddings, list(rows.values()), np.float16)
        if embedded.features is not None:
            arrays["features"] = unit_array(embedded.features, list(rows.values()), np.float16)
        if data.splits:
            arrays["splits"] = np.array([data.splits[key] for key in rows], str)
        header = {"version": FORMAT_VERSION, "models": dict(embedded.models)}
        arrays["header"] = np.array(json.dumps(header))
        np.savez(folder / "embeddings.npz", **arrays)
    return skipped
