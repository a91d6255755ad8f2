"""The embeddings of a whole collection, joined from its batches."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lightning_app.data.images import no_readable_images_error
from lightning_app.data.labels import require_truth
from lightning_app.data.metadata import HOW_TO_NAME_CLASSES
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.results.labels import Label
from lightning_app.results.run import Run, as_categories
from lightning_app.strings import Strings
from lightning_app.vectors.rows import UnitRows


class EmbeddedImages(NamedTuple):
    """The float16 embeddings of N readable images."""

    keys: Strings
    truth: Strings  # each image's true label from its source, or an empty string
    embeddings: Tensor  # [N, D], from the vision-language model
    features: Tensor  # [N, F], from the self-supervised model
    pictures: Strings  # each image's `picture_id`
    skipped: Sequence[tuple[str, str]] = ()  # the key of each unreadable image, and the reason
    truth_has_indices: bool = False  # whether any true label is only a class's number

    @classmethod
    def from_batch(cls, batch: Batch) -> Self:
        """Convert a batch of `embeddings` and `features`. A single model fills both fields."""
        keys = Strings(sample.key for sample in batch.samples)
        truth = Strings(sample.label or "" for sample in batch.samples)
        only = next(iter(batch.embeddings.values()))
        embeddings, features = (batch.embeddings.get(it, only) for it in ("embeddings", "features"))
        has_indices = any(sample.label_is_index for sample in batch.samples)
        pictures = Strings(sample.picture for sample in batch.samples)
        return cls(keys, truth, embeddings, features, pictures, batch.skipped, has_indices)

    @property
    def views(self) -> tuple[UnitRows, UnitRows]:
        """The embeddings and the features, as unit vectors."""
        return UnitRows(self.embeddings), UnitRows(self.features)

    def true_labels(self) -> dict[str, str]:
        """Return each image's true name, by key."""
        return true_labels(zip(self.keys, self.truth, strict=True), self.truth_has_indices)

    def subset(self, rows: np.ndarray | slice) -> Self:
        """Return some of the readable images, and all the skipped ones."""
        return self._replace(
            keys=self.keys[rows],
            truth=self.truth[rows],
            embeddings=self.embeddings[rows],
            features=self.features[rows],
            pictures=self.pictures[rows],
        )

    def as_run(self, labels: Sequence[Label], *columns: Tensor) -> Run:
        """Return these images as a run, given [N] categories, scores, outliers and typicality."""
        assignments, scores, outliers, typicality = (it.cpu().numpy() for it in columns)
        return Run(
            "discover",
            self.keys,
            self.pictures,
            **as_categories(labels, assignments, scores),
            outliers=outliers,
            typicality=typicality,
            embeddings=self.embeddings,
            skipped=self.skipped,
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the parts and sort them by key, so that no result depends on the batching."""
        skipped = [pair for part in parts for pair in part.skipped]
        if not (parts := [part for part in parts if part.keys]):
            raise no_readable_images_error(skipped)
        keys = Strings.concatenate(part.keys for part in parts)
        order = keys.argsort()
        return cls(
            keys[order],
            Strings.concatenate(part.truth for part in parts)[order],
            _cat_in_order([part.embeddings for part in parts], order),
            _cat_in_order([part.features for part in parts], order),
            Strings.concatenate(part.pictures for part in parts)[order],
            skipped,
            any(part.truth_has_indices for part in parts),
        )


def true_labels(pairs: Iterable[tuple[str, str | None]], has_indices: bool) -> dict[str, str]:
    """Check (key, true label) pairs, and sort them. A class's number cannot serve as a name."""
    if has_indices:
        raise InputError(f"The true labels are class indices, not names: {HOW_TO_NAME_CLASSES}")
    return require_truth(dict(sorted(pairs)))


def _cat_in_order(parts: list[Tensor], order: np.ndarray) -> Tensor:
    """Return `torch.cat(parts)[order]`, without making the intermediate copy."""
    joined = parts[0].new_empty(len(order), parts[0].shape[1])
    destinations = torch.from_numpy(order).argsort().split(list(map(len, parts)))
    for rows, part in zip(destinations, parts, strict=True):
        joined[rows] = part
    return joined
