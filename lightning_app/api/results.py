"""The API's results, as DataFrames with methods to export them."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

import numpy as np
import pandas as pd
import torch

from lightning_app.api.calls import public_call
from lightning_app.api.edits import edited_categories, edited_tags
from lightning_app.api.inputs import File, absolute
from lightning_app.curation.audit import AuditResult, Finding
from lightning_app.data.digests import pictures_in
from lightning_app.data.embedding_rows import EmbeddingRows
from lightning_app.data.listed import Listed
from lightning_app.data.sources import Source
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.errors import InputError
from lightning_app.files import user_path
from lightning_app.jobs.discover import DiscoveryJob
from lightning_app.jobs.settings import DiscoverySettings
from lightning_app.jobs.stored_runs import embed_all, embed_run
from lightning_app.outputs.exports.datasets import write_fiftyone, write_image_folder
from lightning_app.outputs.exports.embeddings import RunVectors, unit_array
from lightning_app.outputs.exports.parquet import write_parquet
from lightning_app.outputs.exports.selection import Selection, select
from lightning_app.outputs.exports.staging import DataSet, check_new_folder
from lightning_app.outputs.keywords import write_saved_keywords
from lightning_app.outputs.locating import relocated
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.outputs.xmp.sidecars import Outcome
from lightning_app.results.run import Run, Skipped, best_first

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MODEL_SETTINGS = ("vision_language", "self_supervised", "checkpoint")

log = logging.getLogger(__name__)


class ExportOptions(TypedDict, total=False):
    """The keyword arguments of the methods that export a data set. By default, all are off.

    Attributes:
        min_score: Leave out the labels that score less, and the images that then have none.
        drop_outliers: Leave out the images that are unlike the others.
        drop_duplicates: Leave out the copies of images that are exported.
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

    def __init__(self, run: Run, source: Source | None, folder: Path | None = None) -> None:
        self._found, self._source, self._folder = run, source, folder
        self.skipped = _skipped_frame(run.skipped)

    @cached_property
    def keys(self) -> list[str]:
        """The keys of the N readable images, in the order of `embeddings`."""
        return list(self._found.keys[self._order])

    @cached_property
    def embeddings(self) -> np.ndarray:
        """The images' embeddings, as float32 [N, D] of unit length. Edits do not change them."""
        rows = {key: row for row, key in enumerate(self._embedded.keys)}
        return unit_array(self._embedded.embeddings, [rows[key] for key in self.keys], np.float32)

    @public_call()
    def show(
        self, names: str | Sequence[str] | None = None, columns: int = 8, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw a contact sheet, with a row of the best images for each name.

        Args:
            names: The categories or tags to show. By default, the 20 most common.
            columns: The number of images in a row.
            ax: The matplotlib axes to draw on, and to return. By default, a new figure's.
        """
        from lightning_app.api.plots import contact_sheet

        names = [names] if isinstance(names, str) else None if names is None else list(names)
        return contact_sheet(self._as_edited(), self._images(), names, columns, ax)

    @public_call()
    def plot_map(self, ax: "Axes | None" = None) -> "Axes":
        """Plot up to 6,000 images as points, with similar ones close. `ax` is as for `show`."""
        from lightning_app.api.plots import plot_map

        return plot_map(self._as_edited(), self._embedded, ax)

    def to_fiftyone(self, out: File, **options: Unpack[ExportOptions]) -> pd.DataFrame:
        """Export the results as a `FiftyOneImageClassificationDataset`.

        Args:
            out: A new or empty folder.
            options: The filters, the split and `keep_metadata`, as described in `ExportOptions`.

        Returns:
            A row for each image that was left out: `key`, `reason`.

        Raises:
            InputError: If the results came from embeddings, or an argument cannot be used.
        """
        return self._export(write_fiftyone, out, options)

    def to_imagefolder(self, out: File, **options: Unpack[ExportOptions]) -> pd.DataFrame:
        """Export the results for torchvision's `ImageFolder`, with a folder for each name.

        Image files in common formats are linked, and other images are written out. A tagged image
        appears under each of its most specific tags. The arguments and the result are as for
        `to_fiftyone`.
        """
        return self._export(write_image_folder, out, options)

    def to_parquet(self, out: File, **options: Unpack[ExportOptions]) -> pd.DataFrame:
        """Export the images and their labels as a folder that `datasets.load_dataset` opens.

        The arguments and the result are as for `to_fiftyone`.
        """
        return self._export(write_parquet, out, options)

    @public_call()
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
        outcomes = write_saved_keywords(self._to_export(), self._images(), dry_run)
        return pd.DataFrame(outcomes, columns=Outcome._fields, dtype=object)

    @abstractmethod
    def _edited(self, run: Run) -> Run:
        """Return the results as the DataFrames now describe them."""

    @cached_property
    def _embedded(self) -> RunVectors:
        if self._folder:
            return embed_run(RunFolder(self._folder), set(self._found.keys), self._source)
        if isinstance(given := self._source, EmbeddingRows):
            return RunVectors(given.keys, torch.from_numpy(given.embeddings))
        assert self._found.embeddings is not None
        return RunVectors(self._found.keys, self._found.embeddings, source=self._source)

    def _as_edited(self) -> Run:
        return self._edited(replace(self._found, skipped=(), embeddings=None))

    def _to_export(self) -> Run:
        """Return the edited results, without the images that have changed since."""
        return relocated(self._as_edited(), pictures_in(self._images()))

    @public_call()
    def _export(
        self,
        write: Callable[[DataSet, Source, Path], Skipped],
        out: File,
        options: ExportOptions,
    ) -> pd.DataFrame:
        selection, source = Selection(**options), self._images()
        check_new_folder(folder := user_path(out))
        data = select(self._to_export(), selection, lambda: self._embedded)
        return _skipped_frame(write(data, source, folder))

    def _images(self) -> Source:
        if self._source is None:
            raise InputError(
                "The run's images were not found: give `load` their place as `images`."
            )
        if isinstance(self._source, EmbeddingRows):
            raise InputError("Results of embeddings have no images to export: pass the images.")
        return self._source

    @cached_property
    def _order(self) -> np.ndarray:
        """The rows in output order: as given for a list or an array, else sorted by key."""
        rows = {key: row for row, key in enumerate(self._found.keys)}
        given = self._source.keys if isinstance(self._source, Listed | EmbeddingRows) else rows
        return np.array([rows[key] for key in given if key in rows])

    def _key_column(self, rows: np.ndarray) -> pd.Series:
        # Arrow-backed strings reject a file name that is not valid UTF-8.
        return pd.Series(list(self._found.keys[rows]), dtype=object)

    def _count_images(self) -> str:
        return f"{len(self._found.keys):,} images ({len(self.skipped):,} skipped)"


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

    _sample: EmbeddedImages  # the embeddings that the job had in memory

    def __init__(self, run: Run, source: Source | None, folder: Path | None = None) -> None:
        super().__init__(run, source, folder)
        assert run.outliers is not None
        rows = self._order
        # The settings for `discover(into=self)`. The job is not kept, as it holds loaded models.
        self._into_settings: dict[str, Any] = {}
        self.categories = _categories_frame(run)
        assignments = self.categories.iloc[run.assignments[rows]].reset_index()
        self.images = pd.DataFrame(
            {
                "key": self._key_column(rows),
                "name": assignments["name"],
                "synset": assignments["synset"],
                "score": run.scores.data[rows],
                "outlier": run.outliers[rows],
            }
        )

    @classmethod
    def of(cls, job: DiscoveryJob) -> Self:
        """Return a finished job's results."""
        found = cls(job.results(), job.source)
        found._sample = job.images
        if job.earlier or not isinstance(job.source, EmbeddingRows):
            found._into_settings = {name: getattr(job.settings, name) for name in MODEL_SETTINGS}
            found._into_settings |= {"into": job.catalogue(), "precision": job.settings.precision}
        return found

    def __repr__(self) -> str:
        return f"<{len(self._found.labels):,} categories in {self._count_images()}>"

    @cached_property
    def _embedded(self) -> RunVectors:
        """The embeddings. Those of a large collection are read from the cache when first needed."""
        if self._folder or isinstance(self._source, EmbeddingRows):
            return super()._embedded
        images = self._sample
        if len(images.keys) < len(self._found.keys):
            job = DiscoveryJob.create(DiscoverySettings(**self._into_settings))
            images = embed_all(self._images(), job.encoders())
        features = None if torch.equal(images.features, images.embeddings) else images.features
        return RunVectors(images.keys, images.embeddings, features, self._source)

    def _edited(self, run: Run) -> Run:
        return edited_categories(run, _categories_frame(run), self.categories, self.images)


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

    def __init__(self, run: Run, source: Source | None, folder: Path | None = None) -> None:
        super().__init__(run, source, folder)
        ordered = run.scores[self._order]
        tags, scores = best_first(ordered)
        labels = [run.labels[tag] for tag in tags.tolist()]
        self.tags = pd.DataFrame(
            {
                "key": self._key_column(self._order.repeat(np.diff(ordered.indptr))),
                "name": pd.Series([label.name for label in labels], dtype=str),
                "path": pd.Series([label.path for label in labels], dtype=object),
                "score": scores,
            }
        )

    def __repr__(self) -> str:
        return f"<{self._found.scores.nnz:,} tags on {self._count_images()}>"

    def _edited(self, run: Run) -> Run:
        return edited_tags(run, self.tags)


class Audit:
    """The result of `audit`, as pandas DataFrames.

    Attributes:
        findings: The rows of findings.csv: `key`, `kind`, `other` and `score` (from 0 to 1). `kind`
            is "duplicate" (`other` is the key of the image to keep), "label" (`other` is the
            likelier name) or "outlier" (`other` is empty). An image may have a row of each kind.
        skipped: A row for each image that could not be read: `key`, `reason`.
    """

    def __init__(self, result: AuditResult) -> None:
        # Arrow-backed strings reject a file name that is not valid UTF-8.
        findings = pd.DataFrame(list(result.findings()), columns=Finding._fields, dtype=object)
        self.findings = findings.astype({"score": float})
        self.skipped = _skipped_frame(result.images.skipped)
        self._summary = f"{result.summary()}. {result.label_coverage()}"

    def __repr__(self) -> str:
        return f"<{self._summary}>"


@public_call()
def load(run: File, images: File | None = None) -> Categories | Tags:
    """Read the folder that the command `discover` or `tag` wrote, with your corrections.

    Args:
        run: The folder.
        images: Where its images are, if they have moved. Without them, only the DataFrames work.

    Raises:
        InputError: If the folder holds no such run, or `images` holds none of its images.
    """
    path = user_path(run).absolute()
    folder, source = RunFolder(path, absolute(images) if images else None), None
    if folder.state.command == "audit":
        raise InputError(f"{run} is an audit: read its findings.csv.")
    try:
        results, source = folder.results(), folder.source
        results = replace(results, skipped=[*folder.found.skipped, *results.skipped])
    except InputError as error:
        if images:
            raise
        log.warning("Reading only the run's tables. %s", error)
        results = folder.tables()
    return (Tags if results.command == "tag" else Categories)(results, source, path)


def _categories_frame(run: Run) -> pd.DataFrame:
    return pd.DataFrame(
        [
            (it.name, it.synset, it.definition, size, list(it.runners_up), it.confidence)
            for it, size in zip(run.labels, run.sizes.tolist(), strict=True)
        ],
        columns=["name", "synset", "definition", "size", "runners_up", "confidence"],
    )


def _skipped_frame(pairs: Iterable[tuple[str, str]]) -> pd.DataFrame:
    """Return (key, reason) pairs as a DataFrame."""
    return pd.DataFrame(sorted(pairs), columns=["key", "reason"], dtype=object)
