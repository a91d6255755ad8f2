"""The job of `tag`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.sparse import csr_array

from lightning_app.collectives import gather_to_rank_zero, run_on_rank_zero, world_size
from lightning_app.data.base import SelectedImages
from lightning_app.data.embedding_rows import EmbeddingRows
from lightning_app.data.images import no_readable_images_error
from lightning_app.data.sources import Source
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch, from_cache
from lightning_app.errors import InputError
from lightning_app.jobs.checkpoints import find_checkpoint
from lightning_app.jobs.job import RecordingJob, check_model
from lightning_app.jobs.settings import TagSettings, TreeSettings
from lightning_app.outputs.report.tags_page import page_content
from lightning_app.results.labels import labels_of
from lightning_app.results.run import Run
from lightning_app.strings import Strings
from lightning_app.tagging.checkpoint import Architecture
from lightning_app.tagging.pipeline import ImageTagger, load_tagger
from lightning_app.tagging.proposals import with_proposals
from lightning_app.tagging.score_cache import ScoreCache
from lightning_app.taxonomy.tree_files import read_tree

_TINY = torch.finfo(torch.float32).tiny
_MAX_EARLIER = 500  # undecided pictures of the last run: negative examples for a new tag


def tagger_for(settings: TreeSettings, runtime: Runtime) -> ImageTagger:
    """Load the tagger that the settings name: a checkpoint's, or else the zero-shot one."""
    tree = read_tree(settings.tree) if isinstance(settings.tree, str) else settings.tree
    file = find_checkpoint(settings.checkpoint) if settings.checkpoint is not None else None
    model = file or Architecture(settings.vision_language)
    return load_tagger(
        model, runtime, tree, settings.sensitive, settings.cache_regions is not False
    )


class TagJob(RecordingJob[TagSettings]):
    """Tags a collection, and proposes the tags that the user added on similar images.

    Args:
        settings: The job's settings.
        runtime: Where and how the models run.
        tagger: A tagger to use in place of the one that the settings name.
    """

    def __init__(
        self, settings: TagSettings, runtime: Runtime, tagger: ImageTagger | None = None
    ) -> None:
        super().__init__(settings, runtime)
        self.tagger = tagger or tagger_for(settings, runtime)
        self._labels = labels_of(self.tagger.tree)

    def start(self, source: Source, out: Path | None = None) -> None:
        super().start(source, out)
        self._parts: list[Run] = []
        # A tag that the user added to some photos is proposed for similar ones.
        self._proposes = any(it.verdict == "present" for it in self.recorded)
        self._keeps_embeddings = out is None or self._proposes
        self._cache = None
        if self.tagger.identity and source.root and world_size() == 1:
            # Only the files that have no stored scores are read.
            self._cache = ScoreCache(self.tagger.identity, self.settings.threshold)
            for part in self._cache.get(source, self._labels):
                self._keep(part)
            scored = {key for part in self._parts for key in part.keys}
            self.pending = SelectedImages(source, [it for it in source.keys if it not in scored])

    def check_embeddings(self, given: EmbeddingRows) -> None:
        encoders = self.tagger.encoders
        if not encoders.architecture.in_text_space:
            raise InputError(
                "This checkpoint has its own image encoder: give images, not embeddings."
            )
        check_model(given, encoders.architecture.vision_language, encoders.text)

    def encoders(self) -> Mapping[str, ImageEncoder]:
        return {"views": self.tagger.encoders.image}

    def step(self, batch: Batch) -> None:
        self._keep(part := self._tag(batch))
        if self._cache:
            self._cache.put(batch.digests, part)
        self._report_early(len(part.keys), len(part.keys), self._first_results)

    def finish(self, again: Callable[[], Iterable[Batch]]) -> None:
        parts, self._parts = gather_to_rank_zero(self._parts), []
        run_on_rank_zero(partial(self._join, parts))

    def _keep(self, part: Run) -> None:
        self._parts.append(part if self._keeps_embeddings else replace(part, embeddings=None))

    def _first_results(self) -> tuple[Run, dict]:
        return (found := _sorted(self._parts)), page_content(found)

    def _tag(self, batch: Batch) -> Run:
        """Score a batch, and keep the scores that reach the threshold, at eight bytes each."""
        views = self.tagger.views(batch)
        scores = self.tagger.score_views(views).clamp(min=_TINY)  # A sparse array drops zeros.
        return Run(
            "tag",
            Strings(sample.key for sample in batch.samples),
            Strings(sample.picture for sample in batch.samples),
            self._labels,
            csr_array((scores * (scores >= self.settings.threshold)).cpu().numpy()),
            embeddings=views[:, 0].to("cpu", torch.float16, copy=True),
            skipped=batch.skipped,
        )

    def _join(self, parts: list[Run]) -> None:
        self.found = _sorted(parts)
        if self._proposes:
            own_rows = np.arange(len(self.found.keys))
            with_earlier = Run.concatenate([self.found, *self._earlier_images()])
            proposed = with_proposals(with_earlier, self.recorded, self.settings.threshold)
            self.found = replace(proposed.subset(own_rows), embeddings=None)

    def _earlier_images(self) -> list[Run]:
        """Score absent pictures from the cache: the corrected ones, and some as negatives."""
        assert self.folder
        present = set(self.found.pictures)
        decided = {it.picture for it in self.recorded if it.command == "tag"}
        shortfall = max(_MAX_EARLIER - len(present), 0)
        undecided = sorted(self.folder.last_pictures() - decided)[:shortfall]
        batch = from_cache(sorted({*decided, *undecided} - present), self.encoders())
        return [self._tag(batch)] if batch.samples else []

    def _page_content(self, results: Run) -> dict:
        return page_content(self.found)


def _sorted(parts: list[Run]) -> Run:
    """Join the parts and sort them by key, so that no result depends on the batching."""
    whole = Run.concatenate(parts)
    if not whole.keys:
        raise no_readable_images_error(whole.skipped)
    return whole.subset(whole.keys.argsort())
