"""The API's results, as DataFrames with methods to export them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_app.api.errors import as_input_errors
from lightning_app.api.inputs import File
from lightning_app.data.listed import Listed
from lightning_app.data.sources import Source
from lightning_app.discovery.catalogue import Catalogue
from lightning_app.discovery.describe import Findings
from lightning_app.errors import InputError
from lightning_app.outputs.exports.datasets import Originals, write_fiftyone, write_image_folder
from lightning_app.outputs.exports.originals import originals_of, require_files
from lightning_app.outputs.runs import Run, run_of_findings, run_of_tagged
from lightning_app.outputs.xmp.sidecars import Outcome, warn_of_first_write, write_sidecars
from lightning_app.tagging.pipeline import Tagged


class _Results(ABC):
    """What `Categories` and `Tags` share: the skipped images, the row order and the exports."""

    def __init__(
        self, keys: Iterable[str], skipped: Iterable[tuple[str, str]], source: Source | None
    ) -> None:
        self._keys, self._source = list(keys), source
        self.skipped = _skipped(skipped)

    @as_input_errors()
    def to_fiftyone(self, out: File) -> pd.DataFrame:
        """Export the results as a `FiftyOneImageClassificationDataset`.

        Args:
            out: A new or empty folder.

        Returns:
            A row for each image that was left out: `key`, `reason`.

        Raises:
            InputError: If the results came from embeddings, or `out` cannot be used.
        """
        return _skipped(write_fiftyone(self._run(), self._originals(), Path(out).expanduser()))

    @as_input_errors()
    def to_imagefolder(self, out: File) -> pd.DataFrame:
        """Export the results for torchvision's `ImageFolder`, with a folder for each name.

        Image files in common formats are linked, and other images are written out. A tagged image
        appears under each of its most specific tags.

        Args:
            out: A new or empty folder.

        Returns:
            A row for each image that was left out: `key`, `reason`.

        Raises:
            InputError: If the results came from embeddings, or `out` cannot be used.
        """
        return _skipped(write_image_folder(self._run(), self._originals(), Path(out).expanduser()))

    @as_input_errors()
    def to_xmp(self, *, dry_run: bool = False) -> pd.DataFrame:
        """Write the names as keywords in XMP sidecar files beside the images, for photo managers.

        Args:
            dry_run: Report the changes, but write nothing.

        Returns:
            A row for each sidecar: `path`, `action` ("created", "updated", "removed", "unchanged"
            or "failed") and `detail` (the keywords added and removed, or the cause of the failure).

        Raises:
            InputError: If the images are not files on disk.
        """
        files = require_files(self._images())
        warn_of_first_write(files.values())
        outcomes = write_sidecars(self._run(), files, dry_run)
        return pd.DataFrame(outcomes, columns=Outcome._fields, dtype=object)

    @abstractmethod
    def _run(self) -> Run:
        """Return the results in the form that the exporters take."""

    def _originals(self) -> Originals:
        return originals_of(self._images())

    def _images(self) -> Source:
        if self._source is None:
            raise InputError("Results of embeddings have no images to export: pass the images.")
        return self._source

    def _order(self) -> list[int]:
        """Return the rows in output order: as given for a list or an array, else sorted by key."""
        rows = {key: row for row, key in enumerate(self._keys)}
        if isinstance(self._source, Listed):
            return [rows[key] for key in self._source.images if key in rows]
        return [rows[key] for key in (sorted(rows, key=int) if self._source is None else rows)]

    def _key_column(self, rows: Sequence[int]) -> pd.Series:
        # Arrow-backed strings reject a file name that is not valid UTF-8.
        return pd.Series([self._keys[row] for row in rows], dtype=object)


class Categories(_Results):
    """The result of `discover`, as pandas DataFrames.

    The `to_*` methods export the results as they were found, ignoring edits to the DataFrames.

    Attributes:
        categories: A row for each category, the largest first. The columns are `name`, `synset` and
            `definition` (from WordNet, or empty), `size` (the number of images), `runners_up` (the
            next best names) and `confidence` (how likely the name is to be right, from 0 to 1).
        images: A row for each readable image. The columns are `key`, its category's `name` and
            `synset`, `score` (how well it matches that category, from 0 to 1) and `outlier` (true
            if it is unlike every category, in which case it keeps the nearest).
        skipped: A row for each image that could not be read: `key`, `reason`.
    """

    def __init__(
        self,
        findings: Findings,
        skipped: Iterable[tuple[str, str]],
        source: Source | None,
        origin: tuple[Catalogue, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(findings.keys, skipped, source)
        self._origin = origin  # the catalogue, and the settings that name the models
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
        return run_of_findings(self._findings)


class Tags(_Results):
    """The result of `tag`, as pandas DataFrames.

    The `to_*` methods export the results as they were found, ignoring edits to the DataFrames.

    Attributes:
        tags: A row for each tag of each image, with an image's best tag first. The columns are
            `key`, `name`, `path` (a tuple of names from the top of the tree down to the tag) and
            `score` (from 0 to 1). An image with no tag has no row.
        skipped: A row for each image that could not be read: `key`, `reason`.
    """

    def __init__(self, tagged: Tagged, source: Source | None) -> None:
        super().__init__(tagged.keys, tagged.skipped, source)
        self._tagged, rows = tagged, np.array(self._order())
        found = tagged.scores[rows].tocoo()
        best_first = np.lexsort((found.col, -found.data, found.row))
        path = cache(lambda tag: tuple(tagged.tree.path(tag)))
        tags = found.col[best_first].tolist()
        self.tags = pd.DataFrame(
            {
                "key": self._key_column(rows[found.row[best_first]].tolist()),
                "name": pd.Series([tagged.tree.names[tag] for tag in tags], dtype=str),
                "path": pd.Series(list(map(path, tags)), dtype=object),
                "score": found.data[best_first],
            }
        )

    def __repr__(self) -> str:
        images = f"{len(self._keys):,} images ({len(self.skipped):,} skipped)"
        return f"<{self._tagged.scores.nnz:,} tags on {images}>"

    def _run(self) -> Run:
        return run_of_tagged(self._tagged)


def _skipped(pairs: Iterable[tuple[str, str]]) -> pd.DataFrame:
    return pd.DataFrame(sorted(pairs), columns=["key", "reason"], dtype=object)
