"""Results as DataFrames, and the exports."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_app.api.errors import as_input_errors
from lightning_app.api.inputs import File
from lightning_app.data.listed import Listed
from lightning_app.data.sources import Source
from lightning_app.discovery.describe import Findings
from lightning_app.errors import InputError
from lightning_app.outputs.category_paths import category_path
from lightning_app.outputs.exports.datasets import Originals, write_fiftyone, write_image_folder
from lightning_app.outputs.exports.originals import originals_of, require_files
from lightning_app.outputs.runs import Label, Run
from lightning_app.outputs.xmp.sidecars import Outcome, write_sidecars
from lightning_app.tagging.pipeline import Tagged


class _Results(ABC):
    def __init__(
        self, keys: Iterable[str], skipped: Iterable[tuple[str, str]], source: Source | None
    ) -> None:
        self._keys, self._source = list(keys), source
        self.skipped = _skipped(skipped)

    @as_input_errors()
    def to_fiftyone(self, out: File) -> pd.DataFrame:
        """Write a FiftyOne data set in a new folder. Returns the images left out, and why."""
        return _skipped(write_fiftyone(self._run(), self._originals(), Path(out).expanduser()))

    @as_input_errors()
    def to_imagefolder(self, out: File) -> pd.DataFrame:
        """Write a folder of links for each name. Returns the images left out, and why."""
        return _skipped(write_image_folder(self._run(), self._originals(), Path(out).expanduser()))

    @as_input_errors()
    def to_xmp(self, *, dry_run: bool = False) -> pd.DataFrame:
        """Write keywords in sidecars beside the images. Returns what became of each sidecar."""
        outcomes = write_sidecars(self._run(), require_files(self._images()), dry_run)
        return pd.DataFrame(outcomes, columns=Outcome._fields, dtype=object)

    @abstractmethod
    def _run(self) -> Run: ...

    def _originals(self) -> Originals:
        return originals_of(self._images())

    def _images(self) -> Source:
        if self._source is None:
            raise InputError("Embeddings have no images to export: run on the images themselves.")
        return self._source

    def _order(self) -> list[int]:
        """The modules sort by key, but a list or an array comes back in its own order."""
        rows = {key: row for row, key in enumerate(self._keys)}
        if isinstance(self._source, Listed):
            return [rows[key] for key in self._source.images if key in rows]
        return [rows[key] for key in (sorted(rows, key=int) if self._source is None else rows)]

    def _key_column(self, rows: Sequence[int]) -> pd.Series:
        # Arrow's strings would refuse a file name that is not UTF-8.
        return pd.Series([self._keys[row] for row in rows], dtype=object)


class Categories(_Results):
    """What `discover` found.

    Attributes:
        images: A row for each image: key, name, synset, score, outlier.
        categories: A row for each, the largest first: name, synset, definition, size,
            runners_up, confidence.
        skipped: A row for each image that could not be read: key, reason.
    """

    def __init__(
        self, findings: Findings, skipped: Iterable[tuple[str, str]], source: Source | None
    ) -> None:
        super().__init__(findings.keys, skipped, source)
        self._findings, rows = findings, self._order()
        self.categories = pd.DataFrame(
            [
                (it.name, it.synset, it.definition, len(it.rows), it.runners_up, it.confidence)
                for it in findings.categories
            ],
            columns=["name", "synset", "definition", "size", "runners_up", "confidence"],
        )
        assignments = self.categories.iloc[findings.assignments[rows]].reset_index()
        self.images = pd.DataFrame(
            {
                "key": self._key_column(rows),
                "name": assignments["name"],
                "synset": assignments["synset"],
                "score": findings.scores[rows],
                "outlier": findings.outliers[rows],
            }
        )

    def __repr__(self) -> str:
        images = f"{len(self._keys):,} images ({len(self.skipped):,} skipped)"
        return f"<{len(self.categories):,} categories in {images}>"

    def _run(self) -> Run:
        found = self._findings
        paths = [category_path(category.name, category.synset) for category in found.categories]
        images = zip(self._keys, found.assignments, found.scores.tolist(), strict=True)
        return Run(
            "discover", {key: [Label(paths[category], score)] for key, category, score in images}
        )


class Tags(_Results):
    """What `tag` found.

    Attributes:
        tags: A row for each tag of each image, its best first: key, name, path, score.
        skipped: A row for each image that could not be read: key, reason.
    """

    def __init__(self, tagged: Tagged, source: Source | None) -> None:
        super().__init__(tagged.keys, tagged.skipped, source)
        rows = np.array(self._order())
        found = tagged.scores[rows].tocoo()
        best_first = np.lexsort((found.col, -found.data, found.row))
        path = cache(lambda tag: tuple(tagged.tree.path(tag)))
        tags = found.col[best_first].tolist()
        self._tags = pd.DataFrame(
            {
                "key": self._key_column(rows[found.row[best_first]].tolist()),
                "name": pd.Series([tagged.tree.names[tag] for tag in tags], dtype=str),
                "path": pd.Series(list(map(path, tags)), dtype=object),
                "score": found.data[best_first],
            }
        )
        self.tags = self._tags.copy()

    def __repr__(self) -> str:
        images = f"{len(self._keys):,} images ({len(self.skipped):,} skipped)"
        return f"<{len(self._tags):,} tags on {images}>"

    def _run(self) -> Run:
        labels: dict[str, list[Label]] = {key: [] for key in self._keys}
        for key, _, path, score in self._tags.itertuples(index=False):
            labels[key].append(Label(path, score))
        return Run("tag", labels)


def _skipped(pairs: Iterable[tuple[str, str]]) -> pd.DataFrame:
    return pd.DataFrame(sorted(pairs), columns=["key", "reason"], dtype=object)
