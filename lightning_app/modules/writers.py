"""Callbacks that write a module's results to the trainer's `default_root_dir`."""

from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from lightning_app.collectives import broadcast_from_rank_zero
from lightning_app.datamodules.images import data_of
from lightning_app.outputs.annotations import check_folder
from lightning_app.outputs.category_shares import save_results
from lightning_app.outputs.findings import save_audit
from lightning_app.outputs.tags import save_tagging


class _Writer(Callback):
    def on_predict_start(self, trainer: Trainer, pl_module: Any) -> None:
        """Create the output folder now, so that a bad path fails before the images are embedded."""
        _folder(trainer).mkdir(parents=True, exist_ok=True)

    on_test_start = on_predict_start


class WriteCategories(_Writer):
    """Writes a `CategoryDiscoveryModule`'s tables, catalogue, report and any metrics."""

    def on_predict_end(self, trainer: Trainer, pl_module: Any) -> None:
        data, out = data_of(trainer), _folder(trainer)
        details = data.source, data.notice, pl_module.metrics
        save_results(out, pl_module.result, pl_module.share, *details)

    on_test_end = on_predict_end


class WriteTags(_Writer):
    """Writes a `HyperbolicTaggerModule`'s tags and report."""

    def on_predict_end(self, trainer: Trainer, pl_module: Any) -> None:
        data, out = data_of(trainer), _folder(trainer)
        broadcast_from_rank_zero(
            lambda: save_tagging(out, pl_module.tagged, data.source, data.notice)
        )


class WriteFindings(_Writer):
    """Writes an `AuditModule`'s findings and report."""

    def on_predict_end(self, trainer: Trainer, pl_module: Any) -> None:
        data, out = data_of(trainer), _folder(trainer)
        broadcast_from_rank_zero(
            lambda: save_audit(out, pl_module.result, data.source, data.notice)
        )


class WriteEvaluation(Callback):
    """Writes the images that a `HyperbolicTaggerModule` skipped, and its metrics after a test."""

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.training_tags.report(_folder(trainer))

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.evaluation.true_tags.report(_folder(trainer), pl_module.metrics)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self.on_test_end(trainer, pl_module)


class WriteShards(_Writer):
    """Writes an `AnnotatorModule`'s images and tags as shards."""

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        check_folder(_folder(trainer), data_of(trainer).source)

    def on_predict_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:  # No broadcast: other ranks could time out on a long copy.
            source, provenance = data_of(trainer).source, pl_module.provenance()
            pl_module.annotations.write(_folder(trainer), source, pl_module.shard_size, provenance)


def _folder(trainer: Trainer) -> Path:
    return Path(trainer.default_root_dir)
