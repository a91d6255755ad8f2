"""The job of `audit`."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from scipy.sparse import csr_array

from lightning_app.collectives import gather_to_rank_zero, run_on_rank_zero
from lightning_app.curation.audit import AuditResult, Finding, run_audit
from lightning_app.data.labels import read_labels
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.regions import pooled_encoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch
from lightning_app.embedding.text import TextEncoder
from lightning_app.jobs.job import RecordingJob
from lightning_app.jobs.settings import AuditSettings
from lightning_app.outputs.report.findings_page import page_content
from lightning_app.outputs.tables import format_counts
from lightning_app.results.run import Run
from lightning_app.sheets import write_csv

_HEADINGS = {"duplicate": "duplicates", "label": "probably wrong labels", "outlier": "outliers"}


class AuditJob(RecordingJob[AuditSettings]):
    """Finds duplicates, label errors and outliers. They are in `result` after `finish`."""

    result: AuditResult

    def __init__(self, settings: AuditSettings, runtime: Runtime) -> None:
        super().__init__(settings, runtime)
        labels = settings.labels or None
        self._labels = read_labels(Path(labels)) if isinstance(labels, str) else labels
        self._parts: list[EmbeddedImages] = []

    def encoders(self) -> Mapping[str, ImageEncoder]:
        """Return the same encoders as discovery has, so that they share their caches."""
        settings, size = self.settings, len(self.source)
        model = settings.vision_language
        return {
            "embeddings": pooled_encoder(model, self.runtime, settings.cache_regions, size),
            "features": ImageEncoder(settings.self_supervised, self.runtime),
        }

    def step(self, batch: Batch) -> None:
        self._parts.append(EmbeddedImages.from_batch(batch))

    def finish(self, again: Callable[[], Iterable[Batch]]) -> None:
        self._parts = gather_to_rank_zero(self._parts)
        run_on_rank_zero(self._audit)

    def _audit(self) -> None:
        images, self._parts = EmbeddedImages.concatenate(self._parts), []
        text_encoder = TextEncoder(self.settings.vision_language, self.runtime)
        self.result = run_audit(images, self.source, self._labels, text_encoder)
        no_scores = csr_array((len(images.keys), 0))
        self.found = Run(
            "audit", images.keys, images.pictures, [], no_scores, skipped=images.skipped
        )

    def _page_content(self, results: Run) -> dict:
        return page_content(self.result, results)

    def _write_more(self, stage: Path, out: Path) -> None:
        rows = (it._replace(score=round(it.score, 4)) for it in self.result.findings())
        write_csv(stage / "findings.csv", Finding._fields, rows)

    def _summary(self, results: Run) -> str:
        counts = [(_HEADINGS[kind], count) for kind, count in self.result.counts().items()]
        return "\n".join(
            [format_counts(counts), self.result.label_coverage(), self.result.summary()]
        )
