"""The API's results, as DataFrames with methods to export them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd
import torch

from lightning_app.api.edits import edited_categories, edited_tags
from lightning_app.api.errors import as_input_errors
from lightning_app.api.inputs import File
from lightning_app.data.listed import Listed
from lightning_app.data.sources import Source
from lightning_app.discovery.catalogue import Catalogue
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.describe import Findings
from lightning_app.errors import InputError
from lightning_app.outputs.exports.datasets import write_fiftyone, write_image_folder
from lightning_app.outputs.exports.embeddings import Embedded, unit_array
from lightning_app.outputs.exports.originals import Originals, originals_of, require_files
from lightning_app.outputs.exports.parquet import write_parquet
from lightning_app.outputs.exports.selection import DataSet, Selection, Skipped, select
from lightning_app.outputs.exports.staging import check_new_folder
from lightning_app.outputs.run_sidecars import write_run
from lightning_app.outputs.runs import Run, run_of_findings, run_of_tagged
from lightning_app.outputs.xmp.sidecars import Outcome, warn_of_first_write
from lightning_app.tagging.pipeline import Tagged


class Options(TypedDict, total=False):
    """The keyword arguments of the methods that export a data set. By default, all are off.

    Attributes:
        min_score: Leave out the labels that score less, and the images that then have none.
        drop_outliers: Leave out the images that are unlike the others.
        drop_duplicates: Keep only one of each group of duplicates: the one with most pixels.
        validation: The fraction of each class to put in a validation split, such as 0.2.
            Duplicates stay on one side.
        seed: The seed for the split.
        keep_metadata: Keep the GPS position, owner's name and other metadata in copied images.
    """

    min_score: float
    drop_outliers: bool
    drop_duplicates: bool
    validation: float
    seed: int
    keep_metadata: bool


class _Results(ABC):
    """What `Categories` and `Tags` share: skipped images, row order, embeddings and exports."""

    def __init__(self, embedded: Embedded, skipped: Iterable[tuple[str, str]]) -> None:
        self._keys, self._embedded, self._source = list(embedded.keys), embedded, embedded.source
        self.skipped = _skipped(skipped)

    @cached_property
    def keys(self) -> list[str]:
        """The keys of the N readable images, in the order of `embeddings`."""
        return [self._keys[row] for row in self._order()]

    @cached_property
    def embeddings(self) -> np.ndarray:
        """The images' embeddings, as float32 [N, D] of unit length. Edits do not change them."""
        return unit_array(self._embedded.embeddings, self._order(), np.float32)

    def to_fiftyone(self, out: File, **options: Unpack[Options]) -> pd.DataFrame:
        """Export the results as a `FiftyOneImageClassificationDataset`.

        Args:
            out: A new or empty folder.
            options: The filters, the split and `keep_metadata`, as described in `Options`.

        Returns:
            A row for each image that was left out: `key`, `reason`.

        Raises:
            InputError: If the results came from embeddings, or an argument cannot be used.
        """
        return self._export(write_fiftyone, out, options)

    def to_imagefolder(self, out: File, **options: Unpack[Options]) -> pd.DataFrame:
        """Export the results for torchvision's `ImageFolder`, with a folder for each name.

        Image files in common formats are linked, and other images are written out. A tagged image
        appears under each of its most specific tags. The arguments and the result are as for
        `to_fiftyone`.
        """
        return self._export(write_image_folder, out, options)

    def to_parquet(self, out: File, **options: Unpack[Options]) -> pd.DataFrame:
        """Export the images and their labels as a folder that `datasets.load_dataset` opens.

        The arguments and the result are as for `to_fiftyone`.
        """
        return self._export(write_parquet, out, options)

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
        outcomes = write_run(self._run(), files, dry_run)
        return pd.DataFrame(outcomes, columns=Outcome._fields, dtype=object)

    @abstractmethod
    def _run(self) -> Run:
        """Return the results as the DataFrames now are, in the form that the exporters take."""

    @as_input_errors()
    def _export(
        self, write: Callable[[DataSet, Originals, Path], Skipped], out: File, options: Options
    ) -> pd.DataFrame:
        selection, originals = Selection(**options), originals_of(self._images())
        check_new_folder(folder := Path(out).expanduser())
        data = select(self._run(), selection, lambda: self._embedded)
        return _skipped(write(data, originals, folder))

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

    The `to_*` methods export the results as the DataFrames now are, if you dropped or renamed rows.

    Attributes:
        categories: A row for each category, the largest first. The columns are `name`, `synset` and
            `definition` (from WordNet, or empty), `size` (the number of images), `runners_up` (the
            next best names) and `confidence` (how likely the name is to be right, from 0 to 1).
        images: A row for each readable image. The columns are `key`, its category's `name` and
            `synset`, `score` (how well it matches that category, from 0 to 1) and `outlier` (true
            if it is unlike every category, in which case it keeps the nearest).
        skipped: A row for each image that could not be read: `key`, `reason`.
        keys: The keys of the N readable images.
        embeddings: Their embeddings, as a float32 array [N, D] of unit length.
    """

    def __init__(
        self,
        findings: Findings,
        images: EmbeddedImages,
        source: Source | None,
        origin: tuple[Catalogue, dict[str, Any]] | None = None,
    ) -> None:
        features = None if torch.equal(images.features, images.embeddings) else images.features
        super().__init__(Embedded(images.keys, images.embeddings, features, source), images.skipped)
        self._origin = origin  # the catalogue, and the settings that name the models
        self._findings, rows = findings, self._order()
        self.categories = _categories_frame(findings)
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
        return f"<{len(self._findings.categories):,} categories in {images}>"

    def _run(self) -> Run:
        run, found = run_of_findings(self._findings), _categories_frame(self._findings)
        return edited_categories(
            run, self._findings.assignments, found, self.categories, self.images
        )


class Tags(_Results):
    """The result of `tag`, as pandas DataFrames.

    The `to_*` methods export the results as the DataFrames now are, if you dropped or renamed rows.

    Attributes:
        tags: A row for each tag of each image, with an image's best tag first. The columns are
            `key`, `name`, `path` (a tuple of names from the top of the tree down to the tag) and
            `score` (from 0 to 1). An image with no tag has no row.
        skipped: A row for each image that could not be read: `key`, `reason`.
        keys: The keys of the N readable images.
        embeddings: Their embeddings, as a float32 array [N, D] of unit length.
    """

    def __init__(self, tagged: Tagged, source: Source | None) -> None:
        assert tagged.embeddings is not None
        super().__init__(Embedded(tagged.keys, tagged.embeddings, source=source), tagged.skipped)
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
        return edited_tags(run_of_tagged(self._tagged), self._tagged.tree, self.tags)


def _categories_frame(findings: Findings) -> pd.DataFrame:
    return pd.DataFrame(
        [
            (it.name, it.synset, it.definition, len(it.rows), it.runners_up, it.confidence)
            for it in findings.categories
        ],
        columns=["name", "synset", "definition", "size", "runners_up", "confidence"],
    )


def _skipped(pairs: Iterable[tuple[str, str]]) -> pd.DataFrame:
    return pd.DataFrame(sorted(pairs), columns=["key", "reason"], dtype=object)
