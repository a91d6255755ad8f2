"""What each of the tagger's loops gathers over its batches and ranks, and writes at the end."""

import math
import sys
from pathlib import Path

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


class Prediction:
    """Keeps only the scores that reach the threshold, at eight bytes each."""

    def __init__(self, tree: Tree, threshold: float) -> None:
        self.tree, self.threshold = tree, threshold
        self.parts: list[tuple[list[str], sparse.csr_array]] = []
        self.skipped: list[tuple[str, str]] = []

    def add(self, batch: Batch, scores: Tensor) -> None:
        self.skipped += batch.skipped
        scores = scores.clamp(min=torch.finfo(scores.dtype).tiny)  # A sparse array drops zeros.
        kept = sparse.csr_array((scores * (scores >= self.threshold)).cpu().numpy())
        self.parts.append(([sample.key for sample in batch.samples], kept))

    def finish(self, out: Path, source: Source, notice: str) -> None:
        parts, skipped = gather_to_first(self.parts), gather_to_first(self.skipped)

        def write() -> None:
            keys = [key for own, _ in parts for key in own]
            if not keys:
                raise none_readable(skipped)
            # Sorted by key, so that batches, workers and ranks leave no trace in the results.
            order = sorted(range(len(keys)), key=keys.__getitem__)
            scores = sparse.vstack([kept for _, kept in parts], format="csr")[order]
            with staged(out) as stage:
                write_tags(stage, self.tree, sorted(keys), scores, skipped, source.fetch, notice)
            print(format_tags(self.tree, scores))
            print(f"Tagged {len(keys):,} images ({len(skipped):,} skipped): {out / 'report.html'}")

        from_first(write)


def _warn(message: str) -> None:
    print(message, file=sys.stderr)
