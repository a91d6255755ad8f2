"""An audit from the user's settings to its findings. The command and the Python API both run it."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from lightning_app.curation.classes import Classes, own_labels
from lightning_app.curation.duplicates import find_duplicates
from lightning_app.curation.label_errors import LabelErrors, find_label_errors
from lightning_app.curation.outliers import Outliers, find_outliers
from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.labels import keep_matching, read_labels
from lightning_app.data.sources import Source
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.embedding.hub import DEFAULT_SELF_SUPERVISED, DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.regions import MAX_IMAGES_WITH_REGIONS, RegionCachingEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.taxonomy.words.vocabulary import prompt


@dataclass(frozen=True, kw_only=True)
class AuditSettings:
    """The settings of an audit, which `AuditModule` documents. `labels` may also be a mapping."""

    labels: str | Mapping[str, str] | None = None
    vision_language: str = DEFAULT_VISION_LANGUAGE
    self_supervised: str = DEFAULT_SELF_SUPERVISED
    cache_regions: bool | None = None


class Finding(NamedTuple):
    """A row of findings.csv."""

    key: str
    kind: str  # "duplicate", "label" or "outlier"
    other: str  # the key of the image to keep, the likelier name, or ""
    score: float


class Copy(NamedTuple):
    """An image in a group of copies."""

    row: int
    score: float  # the similarity to its nearest copy
    width: int  # 0 if the file can no longer be read
    height: int
    file_size: int


@dataclass(frozen=True)
class AuditResult:
    """What an audit found among N images."""

    images: EmbeddedImages
    classes: Classes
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
            sentence += f", but not {alone:,} whose class has no other image to compare with"
        return f"{sentence}."


class Auditor:
    """Finds duplicates, label errors and outliers among embedded images.

    The constructor reads and checks the labels file, to report mistakes before embedding starts.

    Args:
        settings: The models and the user's labels.
        runtime: Where and how the models run.
        source: The images. Copies are read again, to choose the largest.
    """

    def __init__(self, settings: AuditSettings, runtime: Runtime, source: Source) -> None:
        self.settings, self.runtime, self._source = settings, runtime, source
        labels = settings.labels
        self._labels = read_labels(Path(labels)) if isinstance(labels, str) else labels
        self._text_encoder = TextEncoder(settings.vision_language, runtime)

    def encoders(self) -> dict[str, ImageEncoder]:
        """Return the image encoders to pass to `embed`. They share their caches with discovery."""
        cache_regions = self.settings.cache_regions
        if cache_regions is None:
            cache_regions = len(self._source) <= MAX_IMAGES_WITH_REGIONS
        encoder_class = RegionCachingEncoder if cache_regions else ImageEncoder
        return {
            "embeddings": encoder_class(self.settings.vision_language, self.runtime),
            "features": ImageEncoder(self.settings.self_supervised, self.runtime),
        }

    def __call__(self, images: EmbeddedImages) -> AuditResult:
        """Run the three checks. The copies of an image count once, and cannot vouch for it."""
        classes = Classes.of(self._labels_of(images))
        embeddings, features = images.embeddings, images.features
        groups, similarities = find_duplicates(embeddings, features, self._source, images.keys)
        texts = self._embed_names(classes.names) if len(classes.names) > 1 else None
        errors = find_label_errors(classes.labels, embeddings, features, texts, groups)
        outliers = find_outliers(embeddings, features, groups)
        copies = self._rank_copies(images.keys, groups, similarities, errors.flags)
        return AuditResult(images, classes, copies, errors, outliers)

    def _labels_of(self, images: EmbeddedImages) -> list[str]:
        """Return each image's label or "": from the user if they gave any, else from the source."""
        if not self._labels:
            return own_labels(images.keys, images.truth)
        labels = keep_matching(self._labels, set(images.keys))
        return [labels.get(key, "") for key in images.keys]

    def _embed_names(self, names: Sequence[str]) -> torch.Tensor:
        return embed_texts(self._text_encoder, list(map(prompt, names)))

    def _rank_copies(
        self, keys: Sequence[str], groups: np.ndarray, scores: np.ndarray, mislabelled: np.ndarray
    ) -> list[list[Copy]]:
        """List each group of copies, starting with the image to keep.

        That has the most pixels. Ties go to a label that is not flagged, then to the larger file,
        and then to the shorter key, which prefers `a.jpg` to `a copy.jpg`.
        """
        rows = {keys[row]: row for row in np.flatnonzero(np.bincount(groups)[groups] > 1).tolist()}
        samples = tqdm(self._source.fetch(rows), "Measuring copies", len(rows), delay=2)
        sizes = {sample.key: (*_dimensions(sample), len(sample.data)) for sample in samples}
        by_group: dict[int, list[Copy]] = {}
        for key, row in rows.items():
            copy = Copy(row, float(scores[row]), *sizes.get(key, (0, 0, 0)))
            by_group.setdefault(groups[row], []).append(copy)

        def rank(copy: Copy) -> tuple[int, ...]:
            pixels = copy.width * copy.height
            return -pixels, mislabelled[copy.row], -copy.file_size, len(keys[copy.row])

        return [sorted(group, key=rank) for group in by_group.values()]


def flagged_rows(found: LabelErrors | Outliers) -> list[int]:
    """Return the rows of the flagged images, the highest score first."""
    rows = np.flatnonzero(found.flags)
    return rows[np.argsort(-found.scores[rows], stable=True)].tolist()


def _dimensions(sample: Sample) -> tuple[int, int]:
    """Return an image's width and height, from its header if the format is a common one."""
    try:
        return Image.open(io.BytesIO(sample.data), formats=["JPEG", "PNG", "WEBP"]).size
    except (OSError, ValueError):
        try:
            return sample.decode().size
        except UnreadableImageError:
            return 0, 0
