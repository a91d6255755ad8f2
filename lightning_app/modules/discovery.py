"""Semantic Category Discovery as a LightningModule, run by `predict` and scored by `test`."""

from typing import Any

from lightning_app.collectives import broadcast_from_rank_zero, gather_to_rank_zero
from lightning_app.data.labels import warn_of_missing_names
from lightning_app.discovery.collection import true_labels
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.jobs.discover import DiscoveryJob
from lightning_app.jobs.settings import DiscoverySettings
from lightning_app.metrics.discovery import score_discovery
from lightning_app.modules.job import JobModule


class CategoryDiscoveryModule(JobModule):
    """Sorts images into categories and names them. `test` also scores them against true labels."""

    job_class = DiscoveryJob

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = DiscoverySettings(**settings)

    def on_test_start(self) -> None:
        self.job.is_scored, self._has_indices = True, False
        self._truth: list[tuple[str, str | None]] = []  # (key, label)

    def test_step(self, batch: Batch) -> None:
        self.predict_step(batch)
        self._truth += [(sample.key, sample.label) for sample in batch.samples]
        self._has_indices |= any(sample.label_is_index for sample in batch.samples)

    def on_test_epoch_end(self) -> None:
        self.on_predict_epoch_end()
        self._truth = gather_to_rank_zero(self._truth)
        self._has_indices = any(gather_to_rank_zero([self._has_indices]))
        self.job.metrics = self.metrics = broadcast_from_rank_zero(self._score)

    def _score(self) -> dict[str, float | None]:
        """Compare the unlabelled images' predicted names with their true names."""
        job = self.job
        truth, old = true_labels(self._truth, self._has_indices), set(job.labels.values())
        names = dict(zip(job.found.keys, job.found.names(), strict=True))
        if not (keys := [key for key in names if key not in job.labels]):
            raise InputError("Every image is labelled, so none can be scored: give fewer labels.")
        predicted, true = [names[key] for key in keys], [truth[key] for key in keys]
        if not (self.settings.into or job.method.true_names):
            # A method may also give names that it has composed or that it knows as synonyms.
            offered = (candidate.name for candidate in job.vocabulary)
            warn_of_missing_names(true, [*offered, *old, *set(predicted)])
        return score_discovery(predicted, true, old)
