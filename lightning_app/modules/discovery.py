"""Semantic Category Discovery as a LightningModule. It has no weights, and never trains."""

import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor

from lightning_app.datamodules import demo
from lightning_app.datamodules.images import ImageDataModule
from lightning_app.datamodules.labels import gcd_split, keep_matching, read_labels, require_truth
from lightning_app.discovery.catalogue import Catalogue
from lightning_app.discovery.describe import Findings, describe
from lightning_app.discovery.initial import Granularity
from lightning_app.discovery.methods import Method, pose, require_names, solve
from lightning_app.discovery.paper import PaperOptions
from lightning_app.discovery.tuning import Tuning
from lightning_app.encoders.backbones import require_text_tower
from lightning_app.encoders.image import Batch, Collate, ImageEncoder
from lightning_app.encoders.precision import Precision, best_device
from lightning_app.encoders.text import TextEncoder
from lightning_app.encoders.tuned import TunedEncoder
from lightning_app.errors import InputError
from lightning_app.files import staged
from lightning_app.images import Sample, none_readable
from lightning_app.metrics.discovery import score_discovery
from lightning_app.modules.collectives import from_first, gather_to_first
from lightning_app.outputs.categories import format_categories, write_categories
from lightning_app.outputs.tables import format_metrics, write_metrics
from lightning_app.strings import Strings
from lightning_app.taxonomy.vocabulary import distinct, load_vocabulary


class Embedded(NamedTuple):
    """Some images' embeddings, in float16."""

    keys: Strings
    truth: Strings  # empty for an image that has no label
    images: Tensor  # [N, D], from the vision-language model
    features: Tensor  # [N, F], from the self-supervised model


class CategoryDiscoveryModule(LightningModule):
    """Sorts images into categories and names them. `test` also scores it against their labels.

    Args:
        method: `default` is the most accurate. `paper` is the published method, and `zero-shot`
            its baseline. `upper-bound` is zero-shot with the true names as the vocabulary.
        k: The number of categories, labelled ones included. Without it, it is estimated.
        granularity: How broad the categories are when `k` is estimated.
        vocabulary: A file of names, one a line. Without it, WordNet's nouns.
        sensitive: Allow names that guess about a person, such as kinship or religion, and slurs.
        labels: A CSV of key,name for some of the images.
        into: An earlier run's folder. The images are sorted into its categories, whose names stay.
        gcd_split: Without `labels`, reveal the images' own labels as the GCD split does.
        vision_language: A CLIP- or SigLIP-family model, by hub name or folder.
        self_supervised: Any transformers or timm backbone, by hub name or folder.
        checkpoint: A backbone fine-tuned by gcd.yaml, to use in place of `self_supervised`.
        precision: The encoders' number type. `auto` is bfloat16 where the hardware has it.
        seed: For the clustering and the GCD split.
        paper: The steps of `method: paper`.
        write: Write the results and print a summary. They are in `findings` either way.
    """

    def __init__(
        self,
        method: Method = "default",
        k: int | None = None,
        granularity: Granularity = "normal",
        vocabulary: str | None = None,
        sensitive: bool = False,
        labels: str | None = None,
        into: str | None = None,
        gcd_split: bool = False,
        vision_language: str = "google/siglip2-base-patch16-224",
        self_supervised: str = "facebook/dinov2-small",
        checkpoint: str | None = None,
        precision: Precision = "auto",
        seed: int = 0,
        paper: PaperOptions = PaperOptions(),  # noqa: B008 (frozen)
        write: bool = True,
    ) -> None:
        super().__init__()
        if into and (k or labels or vocabulary or gcd_split):
            raise InputError("`into` keeps its categories: leave out k, labels and vocabulary.")
        self.method = method
        self.k = k
        self.granularity = granularity
        self.vocabulary = vocabulary
        self.sensitive = sensitive
        self.labels = labels
        self.into = into
        self.gcd_split = gcd_split
        self.vision_language = vision_language
        self.self_supervised = self_supervised
        self.checkpoint = checkpoint
        self.precision = precision
        self.seed = seed
        self.paper = paper
        self.write = write

    def setup(self, stage: str) -> None:
        self._check_k(len(self._data.source))
        # The user's files are read first, so that a slip in one shows before the long work.
        _ = self.names, self.given, self._earlier, self._text, self.encoders
        if self.k and self.method in {"default", "paper"} and not (self.given or self.gcd_split):
            require_names(len(self.names), self.k)
        if self.write:
            Path(self.trainer.default_root_dir).mkdir(parents=True, exist_ok=True)
        self._parts: list[Embedded] = []
        self._started: tuple[list[Sample], dict[str, Callable[[], Tensor]]] | None = None
        self.skipped: list[tuple[str, str]] = []

    def get_collate(self) -> Collate:
        return Collate(self.encoders)

    def predict_step(self, batch: Batch) -> None:
        self.skipped += batch.skipped
        if batch.samples:
            started = {name: self.encoders[name].start(part) for name, part in batch.inputs.items()}
            self._finish()  # The batch before is stored while a GPU works on this one.
            self._started = batch.samples, started
            if self.device.type != "cuda":
                self._finish()

    def test_step(self, batch: Batch) -> None:
        self.predict_step(batch)

    def on_predict_epoch_end(self) -> None:
        self._gather()
        from_first(lambda: self._write(self.discover(self.embedded)))

    def on_test_epoch_end(self) -> None:
        self._gather()
        predicted, true, old = from_first(self._name_unlabelled)
        share = slice(self.global_rank, None, self.trainer.world_size)
        device = self.device if self.device.type == "cuda" else "cpu"
        self.metrics = score_discovery(predicted, true, old, share, device)
        from_first(lambda: self._write(self.findings, self.metrics))

    def discover(self, embedded: Embedded) -> Findings:
        """Everything that follows the encoders. It needs no Trainer."""
        keys, _, images, features = self.embedded = embedded
        if self._earlier:
            self._catalogue = self._earlier
            self.findings = self._earlier.sort(keys, images, features)
            return self.findings
        self._check_k(len(keys))
        if self.given:
            self.given = keep_matching(self.given, set(keys))
        elif self.gcd_split:
            self.given = gcd_split(self._truth(), self.seed)
        names, from_wordnet = self.names, self.vocabulary is None
        if self.method == "upper-bound":
            names, from_wordnet = distinct(sorted(self._truth().values())), False
        labels = [self.given.get(key) for key in keys]
        sensitive = self.sensitive or not from_wordnet
        plain = from_wordnet and self.method == "default"
        problem = pose(images, features, labels, names, self._text, from_wordnet, sensitive, plain)
        found = solve(problem, self.method, self.k, self.granularity, self.seed, self.paper)
        if self.write and self.k and found.counted is not None and len(found.counted) < self.k:
            print(
                f"Copies count once, which leaves {len(found.counted):,} of {len(keys):,} images: "
                f"too few for {self.k:,} categories.",
                file=sys.stderr,
            )
        tuning = Tuning() if self.method == "default" else Tuning(rerank=0)
        self.findings = describe(problem, found, keys, tuning)
        if self.write:
            self._catalogue = Catalogue.of(problem, self.findings, _spaces(self.encoders))
        return self.findings

    @cached_property
    def names(self) -> Sequence[str]:
        return [] if self.into else load_vocabulary(self.vocabulary, self.sensitive)

    @cached_property
    def given(self) -> dict[str, str]:
        """The labelled images' names, by key."""
        return read_labels(Path(self.labels)) if self.labels else {}

    @cached_property
    def encoders(self) -> dict[str, ImageEncoder]:
        device, earlier = self._text.device, self._earlier
        encoders = {"images": ImageEncoder(self.vision_language, device, self.precision)}
        if self.checkpoint:
            encoders["features"] = TunedEncoder(Path(self.checkpoint), device, self.precision)
        elif "features" in earlier.models if earlier else self.method in {"default", "paper"}:
            encoders["features"] = ImageEncoder(self.self_supervised, device, self.precision)
        if earlier and earlier.models != _spaces(encoders):
            raise InputError(
                f"{self.into} was made with other models: name those of its config.yaml."
            )
        return encoders

    @cached_property
    def _text(self) -> TextEncoder:
        device = self.trainer.strategy.root_device if self._trainer else best_device()
        encoder = TextEncoder(self.vision_language, device, self.precision)
        require_text_tower(encoder.pretrained)
        return encoder

    @cached_property
    def _earlier(self) -> Catalogue | None:
        return Catalogue.load(Path(self.into)) if self.into else None

    def _finish(self) -> None:
        if self._started:
            (samples, started), self._started = self._started, None
            found = {name: finish() for name, finish in started.items()}
            keys = Strings(sample.key for sample in samples)
            truth = Strings(sample.label or "" for sample in samples)
            images = found["images"]
            self._parts.append(Embedded(keys, truth, images, found.get("features", images)))

    def _gather(self) -> None:
        """Sorted by key, so that batches, workers and ranks leave no trace in the results."""
        self._finish()
        parts, self._parts = gather_to_first(self._parts), []
        self.skipped = gather_to_first(self.skipped)

        def merge() -> None:
            if not parts:
                raise none_readable(self.skipped)
            keys = Strings.joined(part.keys for part in parts)
            order = keys.order()
            self.embedded = Embedded(
                keys[order],
                Strings.joined(part.truth for part in parts)[order],
                _in_order([part.images for part in parts], order),
                _in_order([part.features for part in parts], order),
            )

        from_first(merge)

    def _name_unlabelled(self) -> tuple[list[str], list[str], set[str]]:
        """The predicted and the true names of the unlabelled images, and the labelled names."""
        truth = self._truth()
        findings = self.discover(self.embedded)
        scored = [
            (findings.categories[home].name, truth[key])
            for key, home in zip(findings.keys, findings.homes, strict=True)
            if key not in self.given
        ]
        if not scored:
            raise InputError("Every image is labelled, so none can be scored: give fewer labels.")
        return [name for name, _ in scored], [name for _, name in scored], set(self.given.values())

    def _write(self, findings: Findings, metrics: dict[str, float | None] | None = None) -> None:
        if not self.write:
            return
        out, data = Path(self.trainer.default_root_dir), self._data
        categories = findings.categories
        with staged(out) as stage:
            notice = demo.NOTICE if data.is_demo else ""
            fetch, root = data.source.fetch, data.source.root
            write_categories(stage, findings, self.skipped, fetch, notice, root, self.given)
            self._catalogue.save(stage)
            if metrics:
                write_metrics(stage, metrics)
        if not metrics:  # An earlier `test` scored other results.
            (out / "metrics.json").unlink(missing_ok=True)
        print(format_metrics(metrics) if metrics else format_categories(categories))
        print(
            f"{len(categories):,} categories in {len(self.embedded.keys):,} images "
            f"({len(self.skipped):,} skipped): {out / 'report.html'}"
        )

    def _truth(self) -> dict[str, str]:
        return require_truth(dict(zip(self.embedded.keys, self.embedded.truth, strict=True)))

    def _check_k(self, images: int) -> None:
        if self.k is not None and not 1 <= self.k <= images:
            raise InputError(
                f"Cannot sort {images:,} images into {self.k:,} categories: "
                f"choose a k from 1 to {images:,}."
            )

    @property
    def _data(self) -> ImageDataModule:
        return self.trainer.datamodule  # type: ignore[attr-defined]


def _in_order(parts: list[Tensor], order: np.ndarray) -> Tensor:
    """`torch.cat(parts)[order]`, without the copy in between."""
    joined = parts[0].new_empty(len(order), parts[0].shape[1])
    places = torch.from_numpy(order).argsort().split(list(map(len, parts)))
    for rows, part in zip(places, parts, strict=True):
        joined[rows] = part
    return joined


def _spaces(encoders: dict[str, ImageEncoder]) -> dict[str, str]:
    return {name: encoder.space for name, encoder in encoders.items()}
