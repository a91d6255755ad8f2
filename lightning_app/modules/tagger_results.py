"""What each of the tagger's loops gathers over its batches and ranks, and writes at the end."""

import math
import sys
from pathlib import Path
from typing import NamedTuple

import torch
from scipy import sparse
from torch import Tensor

from lightning_app.datamodules.sources import Source
from lightning_app.datamodules.tags import HOW_TO_TAG, true_tags
from lightning_app.encoders.image import Batch
from lightning_app.errors import InputError
from lightning_app.files import staged
from lightning_app.images import none_readable
from lightning_app.metrics.tagging import TaggingMetrics
from lightning_app.modules.collectives import from_first, gather_to_first
from lightning_app.outputs.tables import format_metrics, write_metrics, write_skipped
from lightning_app.outputs.tags import format_tags, write_tags
from lightning_app.strings import Strings
from lightning_app.taxonomy.tree import Tree


class Reading:
    """Reads the batches' true tags, and remembers what it had to pass over."""

    def __init__(self) -> None:
        self.skipped: set[tuple[str, str]] = set()
        self.unknown: set[str] = set()

    def true_tags(self, tree: Tree, batch: Batch, device: torch.device) -> tuple[Tensor, Tensor]:
        true, tagged, unknown = true_tags(tree, batch.samples)
        self.skipped.update(batch.skipped)
        self.unknown |= unknown
        return true.to(device), tagged.to(device)

    def report(self, out: Path, metrics: dict[str, float] | None = None) -> None:
        skipped = set(gather_to_first(list(self.skipped)))
        unknown = sorted(set(gather_to_first(list(self.unknown))))

        def write() -> None:
            with staged(out) as stage:
                write_skipped(stage, skipped)
                if metrics:
                    write_metrics(stage, metrics)
            if skipped:
                _warn(f"{len(skipped):,} images could not be read: see {out / 'skipped.csv'}.")
            if unknown:
                examples = ", ".join(map(repr, unknown[:5]))
                _warn(f"{len(unknown):,} tags were ignored, as the tree lacks them: {examples}.")
            if metrics:
                print(format_metrics(metrics))

        from_first(write)


class Evaluation:
    """Scores the images whose tags are known."""

    def __init__(self, tree: Tree, threshold: float, device: torch.device) -> None:
        self.tree = tree
        self.reading = Reading()
        self.metrics = TaggingMetrics(tree, threshold, device)

    def add(self, batch: Batch, scores: Tensor) -> None:
        true, tagged = self.reading.true_tags(self.tree, batch, scores.device)
        self.metrics.update(scores[tagged], true[tagged])

    def compute(self) -> dict[str, float]:
        metrics = self.metrics.compute()
        if math.isnan(metrics["mAP"]):
            raise InputError(f"No image to score has a tag of the tree: {HOW_TO_TAG}")
        return metrics

    def finish(self, out: Path) -> dict[str, float]:
        metrics = self.compute()
        self.reading.report(out, metrics)
        return metrics


class Tagged(NamedTuple):
    tree: Tree
    keys: Strings
    scores: sparse.csr_array  # [images, tags], those that reach the threshold
    skipped: list[tuple[str, str]]

    def write(self, out: Path, source: Source, notice: str) -> None:
        with staged(out) as stage:
            write_tags(stage, *self, source.fetch, notice, source.root)
        print(format_tags(self.tree, self.scores))
        counts = f"{len(self.keys):,} images ({len(self.skipped):,} skipped)"
        print(f"Tagged {counts}: {out / 'report.html'}")


class Prediction:
    """Keeps only the scores that reach the threshold, at eight bytes each."""

    def __init__(self, tree: Tree, threshold: float) -> None:
        self.tree, self.threshold = tree, threshold
        self.parts: list[tuple[Strings, sparse.csr_array]] = []
        self.skipped: list[tuple[str, str]] = []

    def add(self, batch: Batch, scores: Tensor) -> None:
        self.skipped += batch.skipped
        scores = scores.clamp(min=torch.finfo(scores.dtype).tiny)  # A sparse array drops zeros.
        kept = sparse.csr_array((scores * (scores >= self.threshold)).cpu().numpy())
        self.parts.append((Strings(sample.key for sample in batch.samples), kept))

    def gather(self) -> Tagged:
        """Every rank's images on rank 0, and none on the others."""
        parts, skipped = gather_to_first(self.parts), gather_to_first(self.skipped)
        parts.append((Strings(), sparse.csr_array((0, len(self.tree)), dtype="float32")))
        keys = Strings.joined(own for own, _ in parts)

        def check() -> None:
            if not keys:
                raise none_readable(skipped)

        from_first(check)
        order = keys.order()  # so that batches, workers and ranks leave no trace in the results
        scores = sparse.vstack([kept for _, kept in parts], format="csr")[order]
        return Tagged(self.tree, keys[order], scores, skipped)


def _warn(message: str) -> None:
    print(message, file=sys.stderr)
