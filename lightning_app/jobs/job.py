"""What every job does, and the loop that runs one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import torch

from lightning_app.collectives import broadcast_from_rank_zero, run_on_rank_zero, world_size
from lightning_app.data.batches import Share
from lightning_app.data.demo import notice_for
from lightning_app.data.embedding_rows import EmbeddingRows
from lightning_app.data.listed import Listed
from lightning_app.data.sources import Source
from lightning_app.embedding.defaults import DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch, EmbeddedBatches, embed
from lightning_app.embedding.text import TextEncoder
from lightning_app.errors import InputError
from lightning_app.jobs.first_report import (
    PARTIAL_REPORT,
    shown_first,
    spread_first,
    write_first_report,
)
from lightning_app.jobs.settings import RecordSettings, Settings, SidecarSettings
from lightning_app.outputs.config_file import config_text
from lightning_app.outputs.fit_folder import CONFIG
from lightning_app.outputs.keywords import check_sidecars, write_keywords
from lightning_app.outputs.report.html import MAX_IMAGES, write_report
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.outputs.summaries import format_labels, format_totals
from lightning_app.outputs.tables import write_skipped
from lightning_app.outputs.xmp.sidecars import Outcome
from lightning_app.results.applying import apply_decisions
from lightning_app.results.decisions import Decision
from lightning_app.results.run import Run
from lightning_app.taxonomy.words.vocabulary import prompt

S = TypeVar("S", bound=Settings)
R = TypeVar("R", bound=RecordSettings)


class Job(ABC, Generic[S]):
    """One command's work: `start`, a `step` for each batch, `finish`, and then `save` if wanted.

    Every rank calls the first three, and rank 0 calls `save`. The constructor reads the user's
    files, so that a mistake is reported before any image is embedded.

    Args:
        settings: The job's settings.
        runtime: Where and how the models run.
    """

    keep_bytes = False  # whether the batches keep the bytes of the image files
    keep_thumbnails = False  # whether they are cached while the images are decoded anyway
    source: Source = Listed({})  # empty until `start`
    outcomes: Sequence[Outcome] | None = None  # of any sidecars that `save` wrote

    def __init__(self, settings: S, runtime: Runtime) -> None:
        self.settings, self.runtime = settings, runtime

    @classmethod
    def create(cls, settings: S) -> Self:
        """Create the job on the best available device."""
        return cls(settings, Runtime.create(precision=settings.precision))

    def start(self, source: Source, out: Path | None = None) -> None:
        """Begin a pass over some images. Give `out` if the results will be saved."""
        self.source = source
        if isinstance(source, EmbeddingRows):
            self.check_embeddings(source)

    def check_embeddings(self, given: EmbeddingRows) -> None:
        """Raise `InputError` unless these embeddings can stand in for images."""
        raise InputError("This command reads the images themselves: give them, not embeddings.")

    @abstractmethod
    def encoders(self) -> Mapping[str, ImageEncoder]:
        """Return the image encoders, under the names that `step` finds their embeddings by."""

    def batches(self, share: Source | Share) -> EmbeddedBatches:
        """Return the batches of a collection, or of one rank's share of it."""
        encoders = {} if isinstance(self.source, EmbeddingRows) else self.encoders()
        return embed(share, encoders, self.keep_bytes, self.keep_thumbnails)

    @abstractmethod
    def step(self, batch: Batch) -> None:
        """Take in one batch."""

    @abstractmethod
    def finish(self, again: Callable[[], Iterable[Batch]]) -> None:
        """Compute the result on rank 0. `again` returns this rank's batches a second time."""

    @abstractmethod
    def save(self, out: Path, config: Mapping[str, Any]) -> str:
        """Write the result and its config in `out`, and return a summary for the terminal."""


@torch.no_grad()
def run_job(job: Job[Any], share: Source | Share, out: Path | None = None) -> None:
    """Run a job in this process, up to `finish`."""
    job.start(share.source if isinstance(share, Share) else share, out)
    batches = job.batches(share)
    for batch in batches.with_progress("Embedding"):
        job.step(batch)
    job.finish(lambda: batches.with_progress("Assigning"))


def check_model(given: EmbeddingRows, model: str, encoder: TextEncoder) -> None:
    """Raise `InputError` if embeddings cannot be from `model`, whose text encoder is `encoder`."""
    advice = "pass the model that made them as `vision_language`."
    if model == DEFAULT_VISION_LANGUAGE and given.model not in ("", model):
        raise InputError(f"The embeddings are from {given.model}: {advice}")
    own, width = given.embeddings.shape[1], embed_texts(encoder, [prompt("dog")]).shape[1]
    if own != width:
        raise InputError(
            f"The embeddings have {own} dimensions, but the model's have {width}: {advice}"
        )


class RecordingJob(Job[R]):
    """A job whose folder keeps the user's decisions, and whose result is a `Run`.

    Attributes:
        found: What the models found, on rank 0 after `finish`.
        recorded: The decisions that the folder had at the start.
        new_decisions: Those that the job's settings add.
        pending: The images that the job must read. By default, all.
    """

    found: Run

    def start(self, source: Source, out: Path | None = None) -> None:
        super().start(source, out)
        self.recorded: list[Decision] = []
        self.new_decisions: list[Decision] = []
        self.folder = RunFolder(out, new_source=source) if out else None
        self.pending, self._seen, self._new = source, 0, 0
        self.keep_thumbnails = out is not None and len(source) <= MAX_IMAGES
        # It is None on the other ranks, and if nothing will be written.
        self._out = out and run_on_rank_zero(lambda: self._prepare_outputs(out))
        if self.folder and not self.settings.fresh:
            self.recorded = broadcast_from_rank_zero(self.folder.decisions)

    def batches(self, share: Source | Share) -> EmbeddedBatches:
        if not isinstance(share, Share):
            return super().batches(self.pending)
        workers = min(share.workers, math.ceil(len(self.pending) / share.batch_size))
        return super().batches(replace(share, source=spread_first(self.pending), workers=workers))

    def results(self) -> Run:
        """Return what the models found, with the user's decisions."""
        return apply_decisions(self.found, self.recorded + self.new_decisions)

    def save(self, out: Path, config: Mapping[str, Any]) -> str:
        settings = self.settings
        if isinstance(settings, SidecarSettings) and settings.dry_run:
            self.outcomes = write_keywords(results := self.results(), self.source, dry_run=True)
            return f"{format_labels(results)}\n{format_totals(results)}, in a dry run."
        folder = RunFolder(out, new_source=self.source)  # Its files may have changed since `start`.
        update = folder.updating(self.found, self.new_decisions, config, settings.fresh)
        with update as (stage, results):
            (stage / CONFIG).write_bytes(config_text(config).encode())
            write_skipped(stage, results.skipped)
            notice = notice_for(config["data"]["init_args"]["images"])
            write_report(stage, out, results, self._page_content(results), self.source, notice)
            self._write_more(stage, out)
        (out / PARTIAL_REPORT).unlink(missing_ok=True)
        if isinstance(settings, SidecarSettings) and settings.xmp:
            self.outcomes = write_keywords(results, self.source, dry_run=False)
        return f"{self._summary(results)}: {out / 'report.html'}"

    @abstractmethod
    def _page_content(self, results: Run) -> dict[str, Any]:
        """Return the data of the job's report."""

    def _write_more(self, stage: Path, out: Path) -> None:
        """Write any other files of this job in `stage`. They move to `out`."""

    def _summary(self, results: Run) -> str:
        return f"{format_labels(results)}\n{format_totals(results)}"

    def _report_early(self, images: int, new: int, results: Callable[[], tuple[Run, dict]]) -> None:
        """Count a batch's readable `images`, `new` of them uncached, and write any first report."""
        shown, before = shown_first(len(self.pending) // world_size()), self._seen
        self._seen, self._new = before + images, self._new + new
        is_slow = 2 * self._new > self._seen  # A run of mostly cached images will end soon.
        if self._out and before < shown <= self._seen and is_slow:
            # These images may be unreadable, or too few for a setting.
            with suppress(InputError), torch.autocast(self.runtime.device.type, enabled=False):
                write_first_report(self._out, *results(), self.source)

    def _prepare_outputs(self, out: Path) -> Path | None:
        """Make `out`, except in a dry run. Fail now, and not later, if nothing can be written."""
        settings = self.settings
        if isinstance(settings, SidecarSettings) and settings.xmp:
            check_sidecars(self.source)
        if isinstance(settings, SidecarSettings) and settings.dry_run:
            return None
        out.mkdir(parents=True, exist_ok=True)
        (out / PARTIAL_REPORT).unlink(missing_ok=True)  # A killed run may have left one.
        return out
