"""Reads the true tags of batches, and reports what it had to leave out."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from lightning_app.collectives import broadcast_from_rank_zero, gather_to_rank_zero
from lightning_app.data.tags import true_tags
from lightning_app.embedding.stage import Batch
from lightning_app.metrics.tagging import warn_of_ignored
from lightning_app.outputs.results_folder import staged_results
from lightning_app.outputs.tables import write_metrics, write_skipped
from lightning_app.taxonomy.tree import Tree

log = logging.getLogger(__name__)


class TrueTags:
    """Reads batches' true tags, and records unreadable images and tags that the tree lacks."""

    def __init__(self) -> None:
        self.skipped: set[tuple[str, str]] = set()
        self.unknown: set[str] = set()

    def read(self, tree: Tree, batch: Batch, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return bool [B, T] for the tags and their ancestors, and [B] for the tagged images."""
        true, tagged, unknown = true_tags(tree, batch.samples)
        self.skipped.update(batch.skipped)
        self.unknown |= unknown
        return true.to(device), tagged.to(device)

    def report(self, out: Path, metrics: dict[str, float] | None = None) -> None:
        """Gather the records from all ranks, write them and any metrics, and log warnings."""
        skipped = set(gather_to_rank_zero(list(self.skipped)))
        if skipped:  # Only rank 0 has any.
            log.warning(f"{len(skipped):,} images could not be read: see {out / 'skipped.csv'}.")
        warn_of_ignored("true", set(gather_to_rank_zero(list(self.unknown))))

        def write() -> None:
            with staged_results(out) as stage:
                write_skipped(stage, skipped)
                if metrics:
                    write_metrics(stage, metrics)

        broadcast_from_rank_zero(write)
