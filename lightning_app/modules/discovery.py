"""Semantic Category Discovery as a LightningModule. It has no weights, and never trains."""

from pathlib import Path
from typing import NamedTuple

import torch
from lightning import LightningModule
from torch import Tensor

from lightning_app.datamodules import demo
from lightning_app.datamodules.images import ImageDataModule
from lightning_app.datamodules.labels import gcd_split, keep_matching, read_labels, require_truth
from lightning_app.discovery.default import Granularity
from lightning_app.discovery.describe import Findings, describe
from lightning_app.discovery.methods import Method, pose, solve
from lightning_app.discovery.paper import PaperOptions
from lightning_app.discovery.tuning import Tuning
from lightning_app.encoders.backbones import require_text_tower
from lightning_app.encoders.image import Batch, Collate, ImageEncoder
from lightning_app.encoders.precision import Precision
from lightning_app.encoders.text import TextEncoder
from lightning_app.encoders.tuned import TunedEncoder
from lightning_app.errors import InputError
from lightning_app.files import staged
from lightning_app.images import none_readable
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
        sensitive: Allow WordNet's names for race, religion, sexuality and illness, and its slurs.
        labels: A CSV of key,name for some of the images.
        gcd_split: Without `labels`, reveal the images' own labels as the GCD split does.
        vision_language: A CLIP- or SigLIP-family model, by hub name or folder.
        self_supervised: Any transformers or timm backbone, by hub name or folder.
        checkpoint: A backbone fine-tuned by gcd.yaml, to use in place of `self_supervised`.
        precision: The encoders' number type. `auto` is bfloat16 where the hardware has it.
        seed: For the clustering and the GCD split.
        paper: The steps of `method: paper`.
    """

    def __init__(
        self,
        method: Method = "default",
        k: int | None = None,
        granularity: Granularity = "normal",
        vocabulary: str | None = None,
        sensitive: bool = False,
        labels: str | None = None,
        gcd_split: bool = False,
        vision_language: str = "google/siglip2-base-patch16-224",
        self_supervised: str = "facebook/dinov2-small",
        checkpoint: str | None = None,
        precision: Precision = "auto",
        seed: int = 0,
        paper: PaperOptions = PaperOptions(),  # noqa: B008 (frozen)
    ) -> None:
        super().__init__()
        self.method = method
        self.k = k
        self.granularity = granularity
        self.vocabulary = vocabulary
        self.sensitive = sensitive
        self.labels = labels
        self.gcd_split = gcd_split
        self.vision_language = vision_language
        self.self_supervised = self_supervised
        self.checkpoint = checkpoint
        self.precision = precision
        self.seed = seed
        self.paper = paper

    def setup(self, stage: str) -> None:
        """Reads the user's files first, so that a slip in one shows before the long work."""
        self._check_k(len(self._data.source))
        self._names = load_vocabulary(self.vocabulary, self.sensitive)
        self._given = read_labels(Path(self.labels)) if self.labels else {}
        Path(self.trainer.default_root_dir).mkdir(parents=True, exist_ok=True)
        device = self.trainer.strategy.root_device
        self._text = TextEncoder(self.vision_language, device, self.precision)
        require_text_tower(self._text.pretrained)
        self.encoders = {"images": ImageEncoder(self.vision_language, device, self.precision)}
        if self.checkpoint:
            self.encoders["features"] = TunedEncoder(Path(self.checkpoint), device, self.precision)
        elif self.method in {"default", "paper"}:
            self.encoders["features"] = ImageEncoder(self.self_supervised, device, self.precision)
        self._parts: list[Embedded] = []
        self._skipped: list[tuple[str, str]] = []

    def get_collate(self) -> Collate:
        return Collate(self.encoders)

    def predict_step(self, batch: Batch) -> None:
        self._skipped += batch.skipped
        if batch.samples:
            found = {name: self.encoders[name].embed(part) for name, part in batch.inputs.items()}
            keys = Strings(sample.key for sample in batch.samples)
            truth = Strings(sample.label or "" for sample in batch.samples)
            images = found["images"]
            self._parts.append(Embedded(keys, truth, images, found.get("features", images)))

    def test_step(self, batch: Batch) -> None:
        self.predict_step(batch)

    def on_predict_epoch_end(self) -> None:
        self._gather()
        from_first(lambda: self._write(self._discover()))

    def on_test_epoch_end(self) -> None:
        self._gather()
        predicted, true, old = from_first(self._name_unlabelled)
        share = slice(self.global_rank, None, self.trainer.world_size)
        device = self.device if self.device.type == "cuda" else "cpu"
        self.metrics = score_discovery(predicted, true, old, share, device)
        from_first(lambda: self._write(self._findings, self.metrics))

    def _gather(self) -> None:
        """Sorted by key, so that batches, workers and ranks leave no trace in the results."""
        parts, self._parts = gather_to_first(self._parts), []
        self._skipped = gather_to_first(self._skipped)

        def merge() -> None:
            if not parts:
                raise none_readable(self._skipped)
            keys = Strings.joined(part.keys for part in parts)
            order = keys.order()
            self.embedded = Embedded(
                keys[order],
                Strings.joined(part.truth for part in parts)[order],
                torch.cat([part.images for part in parts])[order],
                torch.cat([part.features for part in parts])[order],
            )

        from_first(merge)

    def _discover(self) -> Findings:
        keys, _, images, features = self.embedded
        self._check_k(len(keys))
        if self._given:
            self._given = keep_matching(self._given, set(keys))
        elif self.gcd_split:
            self._given = gcd_split(self._truth(), self.seed)
        names, from_wordnet = self._names, self.vocabulary is None
        if self.method == "upper-bound":
            names, from_wordnet = distinct(sorted(self._truth().values())), False
        labels = [self._given.get(key) for key in keys]
        sensitive = self.sensitive or not from_wordnet
        problem = pose(images, features, labels, names, self._text, from_wordnet, sensitive)
        found = solve(problem, self.method, self.k, self.granularity, self.seed, self.paper)
        tuning = Tuning() if self.method == "default" else Tuning(rerank=0)
        return describe(problem, found, keys, tuning)

    def _name_unlabelled(self) -> tuple[list[str], list[str], set[str]]:
        """The predicted and the true names of the unlabelled images, and the labelled names."""
        truth = self._truth()
        self._findings = findings = self._discover()
        scored = [
            (findings.categories[home].name, truth[key])
            for key, home in zip(findings.keys, findings.homes, strict=True)
            if key not in self._given
        ]
        if not scored:
            raise InputError("Every image is labelled, so none can be scored: give fewer labels.")
        return [name for name, _ in scored], [name for _, name in scored], set(self._given.values())

    def _write(self, findings: Findings, metrics: dict[str, float | None] | None = None) -> None:
        out, data = Path(self.trainer.default_root_dir), self._data
        categories = findings.categories
        with staged(out) as stage:
            notice = demo.NOTICE if data.is_demo else ""
            write_categories(stage, findings, self._skipped, data.source.fetch, notice)
            if metrics:
                write_metrics(stage, metrics)
        if not metrics:  # An earlier `test` scored other results.
            (out / "metrics.json").unlink(missing_ok=True)
        print(format_metrics(metrics) if metrics else format_categories(categories))
        print(
            f"{len(categories):,} categories in {len(self.embedded.keys):,} images "
            f"({len(self._skipped):,} skipped): {out / 'report.html'}"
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
