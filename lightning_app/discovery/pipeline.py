"""Discovery from the user's settings to its result. The command and the Python API both run it."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from torch import Tensor

from lightning_app.data.labels import gcd_split, keep_matching, read_labels
from lightning_app.data.saved_labels import read_saved_labels, under_exact_keys
from lightning_app.data.sources import Source
from lightning_app.discovery.catalogue import Catalogue
from lightning_app.discovery.chosen import embed_chosen
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.corrections import Confirmed, correct
from lightning_app.discovery.describe import describe
from lightning_app.discovery.fast import FEATURES_ONLY, estimate_embeddings
from lightning_app.discovery.method import Method, find_method
from lightning_app.discovery.methods.default import Default
from lightning_app.discovery.options import Options
from lightning_app.discovery.result import DiscoveryResult, true_labels
from lightning_app.discovery.sampling import DEFAULT_SAMPLE_SIZE, Sampler
from lightning_app.discovery.solving import build_problem, require_names, solve
from lightning_app.embedding.hub import DEFAULT_SELF_SUPERVISED, DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.regions import MAX_IMAGES_WITH_REGIONS, RegionCachingEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.embedding.tuned import TunedEncoder
from lightning_app.errors import InputError
from lightning_app.taxonomy.words.vocabulary import distinct, load_vocabulary
from lightning_app.vectors.rows import UnitRows


@dataclass(frozen=True, kw_only=True)
class DiscoverySettings:
    """The settings of a discovery run, which `CategoryDiscoveryModule` documents.

    Here, `method` may also be an instance, `vocabulary` a list, `labels` a mapping by key, and
    `into` a loaded catalogue.
    """

    method: str | Method = "default"
    options: Options = Options()  # noqa: RUF009 (frozen)
    vocabulary: str | Sequence[str] | None = None
    sensitive: bool = False
    labels: str | Mapping[str, str] | None = None
    into: str | Catalogue | None = None
    gcd_split: bool = False
    vision_language: str = DEFAULT_VISION_LANGUAGE
    self_supervised: str = DEFAULT_SELF_SUPERVISED
    checkpoint: str | None = None
    cache_regions: bool | None = None
    sample_size: int | None = None
    fast: bool = False

    def __post_init__(self) -> None:
        if self.sample_size is not None and self.sample_size < 1:
            raise InputError(f"`sample_size` must be at least 1, got {self.sample_size}.")
        if self.into and (self.options.k or self.labels or self.vocabulary or self.gcd_split):
            raise InputError(
                "`into` reuses an earlier run's categories: leave out k, labels and vocabulary."
            )


class Discoverer:
    """Finds and names the categories of embedded images.

    The constructor reads and checks the user's files, to report mistakes before embedding starts.

    Args:
        settings: The method, the models and the user's files.
        runtime: Where and how the models run.
        size: The number of images, readable or not.
    """

    def __init__(self, settings: DiscoverySettings, runtime: Runtime, size: int) -> None:
        self.settings, self.runtime, self._size = settings, runtime, size
        self.method = find_method(settings.method)
        if settings.fast and type(self.method) is not Default:
            raise InputError("`fast` works only with the default method: leave out one of them.")
        _check_k(k := settings.options.k, size)
        self.names = [] if settings.into else _read_names(settings)
        self.labels = _read_labels(file := settings.labels)
        self.saved = read_saved_labels(Path(file)) if file and isinstance(file, str) else None
        if k and self.method.clusters and not (self.labels or settings.gcd_split):
            require_names(len(self.names), k)
        into = settings.into or None
        self.earlier = Catalogue.load(Path(into)) if isinstance(into, str) else into
        self.text_encoder = TextEncoder(settings.vision_language, runtime)
        # Other methods have their own rules for assigning images, which a sample would bypass.
        sample_size = settings.sample_size
        if sample_size is None and (self.earlier or isinstance(self.method, Default)):
            sample_size = DEFAULT_SAMPLE_SIZE
        sample_size = sample_size and max(sample_size, k or 0)
        self.sampler = Sampler(sample_size, settings.options.seed, self.labels)

    def encoders(self) -> dict[str, ImageEncoder]:
        """Return the image encoders to pass to `embed`: "embeddings", "features" or both."""
        settings, earlier = self.settings, self.earlier
        run = settings.into if isinstance(settings.into, str) else "The earlier run"
        is_fast = "images" not in earlier.models if earlier else settings.fast
        if settings.fast and not is_fast:
            raise InputError(f"{run} was made without `fast`, and needs both models: leave it out.")
        encoders = {} if is_fast else {"embeddings": self._vision_language()}
        if settings.checkpoint:
            encoders["features"] = TunedEncoder(Path(settings.checkpoint), self.runtime)
        elif "features" in earlier.models if earlier else self.method.clusters:
            encoders["features"] = ImageEncoder(settings.self_supervised, self.runtime)
        if earlier and earlier.models != _spaces(encoders):
            raise InputError(f"{run} was made with other models: use those in its config.yaml.")
        return encoders

    def __call__(self, images: EmbeddedImages, source: Source | None = None) -> DiscoveryResult:
        """Run `fit` on a collection in memory. If it is large, fit a sample and assign the rest."""
        if self.earlier or len(rows := self.sampler.rows(images.keys)) == len(images.keys):
            return self.fit(images, source)
        result = self.fit(images.subset(rows), source)
        keys, assigned = result.assigner()([images])
        findings = result.classifier().findings(keys, assigned, UnitRows(images.embeddings))
        return replace(result, images=images, findings=findings)

    def fit(self, images: EmbeddedImages, source: Source | None = None) -> DiscoveryResult:
        """Run the method or, with `into`, sort the images into the earlier run's categories.

        Args:
            images: The result of `encoders`.
            source: The images' files, of which `fast` embeds a few more.
        """
        if earlier := self.earlier:
            findings = earlier.sort(images.keys, images.embeddings, images.features)
            return DiscoveryResult(
                images, findings, {}, lambda: earlier, lambda: earlier.models, is_reused=True
            )
        settings, method, k = self.settings, self.method, self.settings.options.k
        _check_k(k, len(images.keys))
        labels = self._labels_of(images)
        problem = measured = build_problem(
            images,
            [labels.get(key) for key in images.keys],
            distinct(sorted(_true_labels(images).values())) if method.true_names else self.names,
            self.text_encoder,
            from_wordnet=settings.vocabulary is None and not method.true_names,
            sensitive=settings.sensitive,
            plain=method.plain_names,
        )
        if settings.fast:
            embed_rows = partial(self._embed_rows, source, images.keys)
            problem, method = estimate_embeddings(measured, embed_rows, settings.options)
        found = solve(problem, method, settings.options)
        if k and found.counted is not None and len(found.counted) < k:
            print(
                f"Copies count once, which leaves {len(found.counted):,} of {len(images.keys):,} "
                f"images: too few for {k:,} categories.",
                file=sys.stderr,
            )
        findings = describe(problem, found, images.keys, method.tuning, measured, source)
        confirmed = Confirmed(labels)
        if self.saved:  # Most of a report's labels are unreviewed, and keep their uncertainty.
            findings, confirmed = correct(findings, under_exact_keys(self.saved, labels))
        tuning = FEATURES_ONLY if settings.fast else None
        catalogue = cache(partial(Catalogue.of, measured, findings, {}, tuning))
        return DiscoveryResult(
            images, findings, labels, catalogue, lambda: _spaces(self.encoders()), confirmed
        )

    def _vision_language(self) -> ImageEncoder:
        cache_regions = self.settings.cache_regions
        if cache_regions is None:
            cache_regions = self._size <= MAX_IMAGES_WITH_REGIONS
        encoder_class = RegionCachingEncoder if cache_regions else ImageEncoder
        return encoder_class(self.settings.vision_language, self.runtime)

    def _embed_rows(self, source: Source | None, keys: Sequence[str], rows: list[int]) -> Tensor:
        if source is None:
            raise InputError("`fast` only saves time on embedding: leave it out for embeddings.")
        return embed_chosen(source, [keys[row] for row in rows], self._vision_language())

    def _labels_of(self, images: EmbeddedImages) -> dict[str, str]:
        """Return the labels to give the method, by key: the user's, the GCD split's, or none."""
        if self.labels:
            return keep_matching(self.labels, set(images.keys))
        if self.settings.gcd_split:
            return gcd_split(_true_labels(images), self.settings.options.seed)
        return {}


def _read_names(settings: DiscoverySettings) -> Sequence[str]:
    if isinstance(settings.vocabulary, str | None):
        return load_vocabulary(settings.vocabulary, settings.sensitive)
    return settings.vocabulary


def _read_labels(labels: str | Mapping[str, str] | None) -> Mapping[str, str]:
    return read_labels(Path(labels)) if labels and isinstance(labels, str) else dict(labels or {})


def _true_labels(images: EmbeddedImages) -> dict[str, str]:
    return true_labels(images.keys, images.truth, images.truth_has_indices)


def _check_k(k: int | None, count: int) -> None:
    if k is not None and not 1 <= k <= count:
        raise InputError(
            f"Cannot sort {count:,} images into {k:,} categories: choose a k from 1 to {count:,}."
        )


def _spaces(encoders: Mapping[str, ImageEncoder]) -> dict[str, str]:
    """Return the ID of each encoder's embedding space, under the keys that a catalogue stores."""
    stored = {"embeddings": "images", "features": "features"}
    return {stored[name]: encoder.space for name, encoder in encoders.items()}
