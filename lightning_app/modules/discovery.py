"""Semantic Category Discovery as a LightningModule, run by `predict` and scored by `test`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import cast

from lightning import Callback, LightningModule

from lightning_app.collectives import broadcast_from_rank_zero, connect
from lightning_app.data.labels import warn_of_missing_names
from lightning_app.data.layouts import published_labels
from lightning_app.datamodules.images import data_of
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.describe import Findings
from lightning_app.discovery.options import Granularity, Options, PaperOptions
from lightning_app.discovery.pipeline import Discoverer, DiscoverySettings
from lightning_app.discovery.result import DiscoveryResult
from lightning_app.discovery.sampling import Reservoir
from lightning_app.discovery.shares import ShareResult, discover_on_ranks, names_for_metrics
from lightning_app.embedding.hub import DEFAULT_SELF_SUPERVISED, DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.precision import Precision
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch, EmbeddedBatches, embed
from lightning_app.metrics.discovery import score_discovery
from lightning_app.modules.writers import WriteCategories


class CategoryDiscoveryModule(LightningModule):
    """Sorts images into categories and names them. `test` also scores them against true labels.

    Args:
        method: `default` is the most accurate. `paper` is the published method, and `zero-shot`
            its baseline. `upper-bound` is zero-shot with the true names as the vocabulary.
            Or the class path of your own `Method`.
        k: The number of categories, labelled ones included. By default, it is estimated.
        granularity: How broad the categories are when `k` is estimated.
        vocabulary: A file of names, one on each line. By default, WordNet's nouns.
        sensitive: Allow names that guess about a person, such as kinship or religion, and slurs.
        labels: A CSV of key,name for some of the images.
        into: An earlier run's folder. Assign the images to its categories, keeping their names.
        gcd_split: Without `labels`, use the true labels of half the images in half the classes.
            A public data set's subset has its published split.
        vision_language: A CLIP- or SigLIP-family model, by hub name or folder.
        self_supervised: Any transformers or timm backbone, by hub name or folder.
        checkpoint: A backbone fine-tuned by gcd.yaml, to use in place of `self_supervised`.
        precision: The encoders' dtype. `auto` is bfloat16 where the hardware has it.
        seed: For the clustering and the GCD split.
        paper: The steps of `method: paper`.
        write: Write the results and print a summary. They are in `findings` either way.
        cache_regions: Also cache each new image's regions, so that tagging need not encode it
            again. They take 77 kB an image. By default, on for up to 100,000 images.
        sample_size: Find the categories in this many images and the labelled ones, then assign the
            others to them. By default, 200,000 for the default method and all for any other.
        fast: Run the vision-language model on only a few typical images, and estimate the rest
            from the self-supervised model. It is less accurate.
    """

    def __init__(
        self,
        method: str = "default",
        k: int | None = None,
        granularity: Granularity = "normal",
        vocabulary: str | None = None,
        sensitive: bool = False,
        labels: str | None = None,
        into: str | None = None,
        gcd_split: bool = False,
        vision_language: str = DEFAULT_VISION_LANGUAGE,
        self_supervised: str = DEFAULT_SELF_SUPERVISED,
        checkpoint: str | None = None,
        precision: Precision = "auto",
        seed: int = 0,
        paper: PaperOptions = PaperOptions(),  # noqa: B008 (frozen)
        write: bool = True,
        cache_regions: bool | None = None,
        sample_size: int | None = None,
        fast: bool = False,
    ) -> None:
        super().__init__()
        self.settings = DiscoverySettings(
            method=method,
            options=Options(k, granularity, seed, paper),
            vocabulary=vocabulary,
            sensitive=sensitive,
            labels=labels,
            into=into,
            gcd_split=gcd_split,
            vision_language=vision_language,
            self_supervised=self_supervised,
            checkpoint=checkpoint,
            cache_regions=cache_regions,
            sample_size=sample_size,
            fast=fast,
        )
        self.precision = precision
        self.write = write
        self.result: DiscoveryResult | None = None  # on rank 0, after a run
        self.share: ShareResult | None = None  # on every rank, if `result` is only a sample's
        self.metrics: dict[str, float | None] = {}  # after `test`

    @property
    def findings(self) -> Findings | None:
        """The results: on rank 0 or, for a collection larger than the sample, this rank's share."""
        holder = self.share or self.result
        return holder.findings if holder else None

    def configure_callbacks(self) -> list[Callback]:
        return [WriteCategories()] if self.write else []

    def setup(self, stage: str) -> None:
        data = data_of(self.trainer)
        runtime = Runtime.create(self.trainer.strategy.root_device, self.precision)
        settings = self.settings
        if settings.gcd_split and not settings.labels:
            settings = replace(settings, labels=published_labels(data.source) or None)
        self._discoverer = Discoverer(settings, runtime, len(data.source))
        data.load_with(partial(embed, encoders=self._discoverer.encoders()))
        self._reservoir = Reservoir(self._discoverer.sampler)
        self.metrics = {}
        connect()

    def predict_step(self, batch: Batch) -> None:
        self._reservoir.add(EmbeddedImages.from_batch(batch))

    def on_predict_epoch_end(self) -> None:
        self.result, self.share = discover_on_ranks(
            self._discoverer, self._reservoir, self._read_again, data_of(self.trainer).source
        )

    def test_step(self, batch: Batch) -> None:
        self.predict_step(batch)

    def on_test_epoch_end(self) -> None:
        self.on_predict_epoch_end()
        if self.share:
            predicted, true, old, rows = names_for_metrics(self.result, self.share)
        else:
            predicted, true, old = broadcast_from_rank_zero(
                lambda: cast(DiscoveryResult, self.result).names_to_score()
            )
            rows = slice(self.global_rank, None, self.trainer.world_size)
        has_vocabulary = not (self.settings.into or self._discoverer.method.true_names)
        if has_vocabulary and self.trainer.is_global_zero:
            # A method may also give names that it has composed or that it knows as synonyms.
            warn_of_missing_names(true, [*self._discoverer.names, *old, *set(predicted)])
        device = self.device if self.device.type == "cuda" else "cpu"
        self.metrics = score_discovery(predicted, true, old, rows, device)

    def _read_again(self) -> Iterator[EmbeddedImages]:
        """Return this rank's batches a second time, now from the embedding cache."""
        is_quiet = not (self.trainer.is_global_zero and self.trainer.progress_bar_callback)
        batches = cast(EmbeddedBatches, data_of(self.trainer).predict_dataloader())
        total = len(batches.share.source) // self.trainer.world_size
        return map(
            EmbeddedImages.from_batch,
            batches.with_progress("Assigning", total=total, disable=is_quiet),
        )
