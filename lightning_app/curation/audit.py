"""An audit of embedded images, and its findings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lightning_app.curation.classes import Classes, classes_and_splits
from lightning_app.curation.duplicates import DuplicateFinder
from lightning_app.curation.label_errors import LabelErrors, find_label_errors
from lightning_app.curation.outliers import Outliers
from lightning_app.data.images.contents import FileInfo
from lightning_app.data.sources import Source
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.text import TextEncoder
from lightning_app.taxonomy.words.vocabulary import prompt
from lightning_app.vectors.kmeans import UNLABELLED


class Finding(NamedTuple):
    """A row of findings.csv."""

    key: str
    kind: str  # "duplicate", "label" or "outlier"
    other: str  # the key of the image to keep, the likelier name, or ""
    score: float


class Copy(NamedTuple):
    """An image in a group of copies."""

    row: int
    score: float  # the similarity to the image to keep
    size: FileInfo


@dataclass(frozen=True)
class AuditResult:
    """What an audit found among N images."""

    images: EmbeddedImages
    classes: Classes
    splits: Sequence[str]  # each image's: "train", "validation", "test" or ""
    copies: list[list[Copy]]  # groups of copies, each starting with the image to keep
    label_errors: LabelErrors
    outliers: Outliers

    def findings(self) -> Iterator[Finding]:
        """Yield the duplicates by group, then the labels and the outliers, the surest first."""
        keys, errors = self.images.keys, self.label_errors
        for kept, *others in self.copies:
            for copy in others:
                yield Finding(keys[copy.row], "duplicate", keys[kept.row], copy.score)
        for row in flagged_rows(errors):
            likelier = self.classes.names[errors.likelier[row]]
            yield Finding(keys[row], "label", likelier, float(errors.scores[row]))
        for row in flagged_rows(self.outliers):
            yield Finding(keys[row], "outlier", "", float(self.outliers.scores[row]))

    def counts(self) -> dict[str, int]:
        """Return the number of findings of each kind."""
        return {
            "duplicate": sum(len(group) - 1 for group in self.copies),
            "label": int(self.label_errors.flags.sum()),
            "outlier": int(self.outliers.flags.sum()),
        }

    def summary(self) -> str:
        """Return the numbers of findings and of images, as a phrase."""
        images = f"{len(self.images.keys):,} images ({len(self.images.skipped):,} skipped)"
        return f"{sum(self.counts().values()):,} findings in {images}"

    def label_coverage(self) -> str:
        """Return a sentence that says how many labels were checked, and why any were not."""
        labelled, checked = (self.classes.labels >= 0).sum(), self.label_errors.checked.sum()
        if not labelled:
            return "No labels to check: put the images in class folders, or give a labels file."
        if not checked:
            return "No labels were checked: that needs two classes with two different images each."
        sentence = f"Checked {checked:,} labels in {len(self.classes.names):,} classes"
        if alone := labelled - checked:
            sentence += f", but not {alone:,} whose class has no different image to compare with"
        return f"{sentence}."


def run_audit(
    images: EmbeddedImages, source: Source, labels: Mapping[str, str] | None, encoder: TextEncoder
) -> AuditResult:
    """Find duplicates, label errors and outliers. Given `labels`, they replace the source's.

    The copies of an image count once, and are no evidence for its label.
    """
    keys, embeddings, features = images.keys, images.embeddings, images.features
    classes, splits = classes_and_splits(source, keys, images.truth, labels)
    finder = DuplicateFinder(images.views, source, keys)
    prompts = list(map(prompt, classes.names))
    texts = embed_texts(encoder, prompts) if len(prompts) > 1 else None
    errors = find_label_errors(classes.labels, embeddings, features, texts, finder.groups())
    # Of equally good copies, one with a good label is kept, then one with none.
    copies = _list_copies(finder, 2 * errors.flags + (classes.labels == UNLABELLED))
    return AuditResult(images, classes, splits, copies, errors, finder.outliers())


def _list_copies(finder: DuplicateFinder, penalties: np.ndarray) -> list[list[Copy]]:
    """List each group of copies, starting with the image to keep."""
    groups: dict[int, list[Copy]] = {}
    for row, kept in finder.find(penalties=penalties).items():
        copy = Copy(row, max(1 - finder.similar.distance(kept, row), 0), finder.info(row))
        groups.setdefault(kept, [Copy(kept, 1, finder.info(kept))]).append(copy)
    return sorted(groups.values(), key=lambda group: min(copy.row for copy in group))


def flagged_rows(found: LabelErrors | Outliers) -> list[int]:
    """Return the rows of the flagged images, the highest score first."""
    rows = np.flatnonzero(found.flags)
    return rows[np.argsort(-found.scores[rows], stable=True)].tolist()
