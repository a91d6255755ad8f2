"""The job of `discover`, on any number of ranks, none of which holds all of a large collection.

In a first pass over the images, the ranks keep a sample, in which rank 0 finds the categories. If
the sample is not the whole collection, each rank assigns its own share in a second pass.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

from lightning_app.collectives import (
    broadcast_from_rank_zero,
    gather_to_all_ranks,
    gather_to_rank_zero,
    run_on_every_rank,
    run_on_rank_zero,
)
from lightning_app.data.embedding_rows import EmbeddingRows
from lightning_app.data.labels import gcd_split, keep_matching
from lightning_app.data.layouts import published_labels
from lightning_app.data.sources import Source
from lightning_app.discovery.assigning import assign_all, with_sample
from lightning_app.discovery.catalogue import Classifier
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.describe import describe
from lightning_app.discovery.fast import FEATURES_ONLY, embed_chosen, estimate_embeddings
from lightning_app.discovery.method import Method, find_method, require_names, solve
from lightning_app.discovery.methods.default import Default
from lightning_app.discovery.options import Options
from lightning_app.discovery.problem import build_problem
from lightning_app.discovery.sampling import DEFAULT_SAMPLE_SIZE, Reservoir
from lightning_app.discovery.tuning import Tuning
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.regions import pooled_encoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch, from_cache
from lightning_app.embedding.text import TextEncoder
from lightning_app.embedding.tuned import TunedEncoder
from lightning_app.errors import InputError
from lightning_app.jobs.earlier_runs import (
    answers_among,
    decisions_to_keep,
    is_reviewed,
    load_earlier,
    read_given_labels,
    reviewed_classifier,
    with_last_names,
    with_user_categories,
)
from lightning_app.jobs.job import RecordingJob, check_model
from lightning_app.jobs.settings import DiscoverySettings
from lightning_app.jobs.stored_runs import embed_all, with_points
from lightning_app.outputs.report.categories_page import page_content
from lightning_app.outputs.results_folder import remove_result
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.outputs.tables import format_metrics, write_metrics
from lightning_app.results.applying import apply_decisions, holding_categories
from lightning_app.results.decisions import Decision, latest_categories
from lightning_app.results.merging import unrecorded, with_pictures
from lightning_app.results.run import Run
from lightning_app.taxonomy.words.vocabulary import (
    Candidate,
    default_candidates,
    distinct,
    listed_candidates,
    load_candidates,
)

_MIN_FIRST_SIZE = 4  # images for each of `k` categories, in the first report

log = logging.getLogger(__name__)


class DiscoveryJob(RecordingJob[DiscoverySettings]):
    """Finds and names the categories of a collection.

    Attributes:
        is_scored: Set it after `start` to score the run. The method is then given no decisions.
        labels: The labels that the method was given, by key.
        images: The sample's embeddings.
        sample: What was found for those images.
        metrics: Any scores to save.
    """

    def __init__(self, settings: DiscoverySettings, runtime: Runtime) -> None:
        super().__init__(settings, runtime)
        self.method = find_method(settings.method)
        if settings.fast and type(self.method) is not Default:
            raise InputError("`fast` works only with the default method: leave out one of them.")
        if settings.by != "subject" and not self.method.plain_names:
            raise InputError("`by` works only with the default method: leave out one of them.")
        self.vocabulary = [] if settings.into else _read_vocabulary(settings, self.method)
        self._given = read_given_labels(settings.labels)
        self.earlier, self._earlier_decisions = load_earlier(settings.into, settings.fresh)
        self._encoders: Mapping[str, ImageEncoder] = {}
        if self.earlier and isinstance(settings.into, str):
            folder = RunFolder(Path(settings.into))
            if is_reviewed(folder):
                self.earlier = reviewed_classifier(self.earlier, folder, self.encoders())

    def start(self, source: Source, out: Path | None = None) -> None:
        settings = self.settings
        _check_k(settings.k, len(source))
        if settings.k and self.method.clusters and not (self._given or settings.gcd_split):
            require_names(len({it.name for it in self.vocabulary}), settings.k)
        super().start(source, out)
        self.new_decisions = unrecorded(self._earlier_decisions, self.recorded)
        self.labels: Mapping[str, str] = {}
        self.metrics: Mapping[str, float | None] = {}
        self.is_scored = False
        if settings.gcd_split and not self._given:
            self.labels = published_labels(source)
        self._reservoir = self._create_reservoir()

    def check_embeddings(self, given: EmbeddingRows) -> None:
        features = given.embeddings if given.features is None else given.features
        given_widths = given.embeddings.shape[1], features.shape[1]
        if self.settings.fast and not self.earlier:
            raise InputError("`fast` only saves time on embedding: leave it out for embeddings.")
        if not self.earlier:
            check_model(given, self.settings.vision_language, self.text_encoder)
        elif (widths := tuple(map(len, self.earlier.space[:2]))) != given_widths:
            raise InputError(
                "These categories need embeddings of {} dimensions and `features` of {}: give "
                "both, or give the images.".format(*widths)
            )

    def encoders(self) -> Mapping[str, ImageEncoder]:
        """Return "embeddings", "features" or both."""
        self._encoders = self._encoders or self._create_encoders()
        return self._encoders

    @cached_property
    def text_encoder(self) -> TextEncoder:
        return TextEncoder(self.settings.vision_language, self.runtime)

    def step(self, batch: Batch) -> None:
        self._reservoir.add(EmbeddedImages.from_batch(batch))
        if (self.earlier or type(self.method) is Default) and not self.is_scored:
            self._report_early(len(batch.samples), batch.new, self._first_results)

    def finish(self, again: Callable[[], Iterable[Batch]]) -> None:
        total = sum(gather_to_all_ranks([self._reservoir.seen]))
        parts = self._reservoir.gather()
        run_on_rank_zero(lambda: self._fit(_joined(parts)))
        if broadcast_from_rank_zero(lambda: len(self.images.keys) < total):  # It was a sample.
            classifier = broadcast_from_rank_zero(lambda: self.classifier())
            own = run_on_every_rank(lambda: assign_all(classifier, again()))
            if shares := gather_to_rank_zero(own):
                self.found = with_sample(shares, self.sample)
        if answers_among(self.recorded) and not (self.earlier or self.is_scored):
            run_on_rank_zero(self._add_points)

    def catalogue(self) -> Classifier:
        """Return the classifier to save, with the digests of its models."""
        return replace(self.classifier(), models=_spaces(self.encoders()))

    def _create_reservoir(self) -> Reservoir:
        """Return the store of this rank's share of the sample, which has every labelled image."""
        settings, size = self.settings, self.settings.sample_size
        # Other methods have their own rules for assigning images, which a sample would bypass.
        if size is None and (self.earlier or isinstance(self.method, Default)):
            size = DEFAULT_SAMPLE_SIZE
        labelled_keys = [*self.labels, *(row.decision.key for row in self._given)]
        decisions = latest_categories(self.recorded).values()
        labelled_pictures = {it.picture for it in decisions if it.verdict == "example"}
        size = size and max(size, settings.k or 0)
        return Reservoir(size, settings.seed, labelled_keys, labelled_pictures)

    def _first_results(self) -> tuple[Run, dict]:
        """Sort the images so far, into `k` categories only if they are enough for that many."""
        images, k = EmbeddedImages.concatenate(self._reservoir.parts()), self.settings.k
        k = k if k and _MIN_FIRST_SIZE * k <= len(images.keys) else None
        found = self.earlier.sort(images) if self.earlier else self._discover(images, k)[0]
        return found, page_content(found, found)

    def _add_points(self) -> None:
        """Add the graph embedding, by which an earlier review's answers relabel similar images."""
        is_whole = self.found is self.sample
        images = self.images if is_whole else embed_all(self.source, self.encoders())
        self.found = with_points(self.found, images)

    def _fit(self, images: EmbeddedImages) -> None:
        """Find the sample's categories, and keep the user's."""
        if self._given:
            self._match_given_labels(images)
        decisions = [] if self.is_scored else self.recorded + self.new_decisions
        # A review's answers are left out here. They apply later, through `_add_points`.
        decisions, new = decisions_to_keep(decisions, images.pictures, self.folder)
        self.new_decisions += new
        classifier: Callable[[], Classifier]
        if earlier := self.earlier:
            found, classifier = earlier.sort(images), lambda: earlier
        else:
            holding = holding_categories(images.keys, images.pictures, decisions).items()
            examples = {images.keys[row]: it.name for row, it in holding if it.verdict == "example"}
            self.labels = self.labels or examples
            if self.settings.gcd_split and not (self.labels or self._given):
                self.labels = gcd_split(images.true_labels(), self.settings.seed)
            found, classifier = self._discover(images, self.settings.k)
        self.images, self.sample, self.classifier = images, found, classifier
        if any(not it.subject and it.verdict != "example" for it in decisions):
            self._keep_user_categories(decisions)
        self.found = self.sample

    def _match_given_labels(self, images: EmbeddedImages) -> None:
        """Make `--labels` decisions about these images or, in a scored run, only labels."""
        given = [row.decision for row in self._given]
        pictures = dict(zip(images.keys, images.pictures, strict=True))
        if self.is_scored:
            self.labels = keep_matching({it.key: it.name for it in given}, pictures)
        else:
            self.new_decisions += with_pictures(given, self.recorded, pictures)

    def _keep_user_categories(self, decisions: Sequence[Decision]) -> None:
        """Move images into the user's categories, and refit the classifier unless it is reused."""
        base, is_reused = self.classifier(), self.earlier is not None
        if self.folder and not is_reused:
            base = with_last_names(self.catalogue(), self.folder)
        cached = partial(from_cache, encoders=self.encoders())
        self.sample = with_user_categories(
            self.sample, self.images, decisions, self._given, base, cached, is_reused
        )
        if not is_reused:
            decided = apply_decisions(self.sample, decisions)
            self.classifier = cache(partial(base.refit, self.images, decided))

    def _discover(
        self, images: EmbeddedImages, k: int | None
    ) -> tuple[Run, Callable[[], Classifier]]:
        """Run the method. Return its result, and a function that fits a classifier to it."""
        settings, method = self.settings, self.method
        _check_k(k, len(images.keys))
        for encoder in self._encoders.values():  # to make room for the text tower
            encoder.unload()
        true_names = method.true_names and distinct(sorted(images.true_labels().values()))
        problem = measured = build_problem(  # With `fast`, only `problem` gets estimates.
            images,
            [self.labels.get(key) for key in images.keys],
            [*map(Candidate, true_names)] if true_names else self.vocabulary,
            self.text_encoder,
            is_users=settings.vocabulary is not None or method.true_names,
            sensitive=settings.sensitive,
            aspect=settings.by,
            may_draft=method.plain_names,
        )
        options = Options(k, settings.granularity, settings.seed, settings.paper)
        if settings.fast:
            embed_rows = partial(embed_chosen, self.source, self._vision_language(), images.keys)
            problem = replace(problem, embeddings=estimate_embeddings(problem, embed_rows, options))
        solution = solve(problem, method, options)
        if k and solution.counted is not None and len(solution.counted) < k:
            log.warning(
                f"Copies count once, which leaves {len(solution.counted):,} of "
                f"{len(images.keys):,} images: too few for {k:,} categories."
            )
        found = describe(problem, solution, images, method.tuning, measured, self.source)
        tuning = FEATURES_ONLY if settings.fast else Tuning()
        return found, cache(partial(Classifier.fit, measured, found, tuning))

    def _page_content(self, results: Run) -> dict:
        return page_content(self.sample, self.found)

    def _write_more(self, stage: Path, out: Path) -> None:
        self.catalogue().save(stage)
        if self.metrics:
            write_metrics(stage, self.metrics)
        else:
            remove_result(out / "metrics.json")

    def _summary(self, results: Run) -> str:
        summary = super()._summary(results)
        totals = summary.splitlines()[-1]
        return f"{format_metrics(self.metrics)}\n{totals}" if self.metrics else summary

    def _create_encoders(self) -> dict[str, ImageEncoder]:
        """Return the encoders that the method needs, or those of the run that `into` names."""
        settings, earlier = self.settings, self.earlier
        run = settings.into if isinstance(settings.into, str) else "The earlier run"
        is_fast = "images" not in earlier.models if earlier else settings.fast
        if settings.fast and not is_fast:
            raise InputError(f"{run} was made without `fast`, and needs both models: leave it out.")
        encoders = {} if is_fast else {"embeddings": self._vision_language()}
        needs_features = "features" in earlier.models if earlier else self.method.clusters
        if isinstance(self.source, EmbeddingRows) and not earlier:
            if self.source.features is None:
                return encoders
            needs_features = True
        if settings.checkpoint:
            encoders["features"] = TunedEncoder(Path(settings.checkpoint), self.runtime)
        elif needs_features:
            encoders["features"] = ImageEncoder(settings.self_supervised, self.runtime)
        if earlier and earlier.models != _spaces(encoders):
            raise InputError(f"{run} was made with other models: use those in its config.yaml.")
        return encoders

    def _vision_language(self) -> ImageEncoder:
        model, size = self.settings.vision_language, len(self.source)
        return pooled_encoder(model, self.runtime, self.settings.cache_regions, size)


def _joined(parts: list[EmbeddedImages]) -> EmbeddedImages:
    """Join the parts and empty their list, which frees a second copy of the embeddings."""
    images = EmbeddedImages.concatenate(parts)
    parts.clear()
    return images


def _read_vocabulary(settings: DiscoverySettings, method: Method) -> Sequence[Candidate]:
    if settings.vocabulary is None and method.plain_names:
        return default_candidates(settings.by, settings.sensitive)
    if isinstance(settings.vocabulary, str | None):
        return load_candidates(settings.vocabulary, settings.sensitive)
    return listed_candidates(settings.vocabulary)


def _check_k(k: int | None, count: int) -> None:
    if k is not None and k > count:
        raise InputError(
            f"Cannot sort {count:,} images into {k:,} categories: choose a k from 1 to {count:,}."
        )


def _spaces(encoders: Mapping[str, ImageEncoder]) -> dict[str, str]:
    """Return the ID of each encoder's embedding space, under the keys that a catalogue stores."""
    stored = {"embeddings": "images", "features": "features"}
    return {stored[name]: encoder.space for name, encoder in encoders.items()}
