"""The audit of a collection as a LightningModule, run by `predict`."""

from functools import partial
from typing import cast

from lightning import Callback, LightningModule

from lightning_app.collectives import gather_to_rank_zero, run_on_rank_zero
from lightning_app.curation.audit import Auditor, AuditResult, AuditSettings
from lightning_app.datamodules.images import data_of
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.embedding.hub import DEFAULT_SELF_SUPERVISED, DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.precision import Precision
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch, embed
from lightning_app.modules.writers import WriteFindings


class AuditModule(LightningModule):
    """Finds duplicates, labels that are probably wrong, and outliers.

    Args:
        labels: A CSV of key,name to check, in place of the class folders or the shards' labels.
        vision_language: A CLIP- or SigLIP-family model, by hub name or folder.
        self_supervised: Any transformers or timm backbone, by hub name or folder.
        precision: The encoders' dtype. `auto` is bfloat16 where the hardware has it.
        cache_regions: Also cache each new image's regions, so that tagging need not encode it
            again. They take 77 kB an image. By default, on for up to 100,000 images.
    """

    def __init__(
        self,
        labels: str | None = None,
        vision_language: str = DEFAULT_VISION_LANGUAGE,
        self_supervised: str = DEFAULT_SELF_SUPERVISED,
        precision: Precision = "auto",
        cache_regions: bool | None = None,
    ) -> None:
        super().__init__()
        self.settings = AuditSettings(
            labels=labels or None,
            vision_language=vision_language,
            self_supervised=self_supervised,
            cache_regions=cache_regions,
        )
        self.precision = precision
        self.result: AuditResult | None = None  # on rank 0, after a run

    def configure_callbacks(self) -> list[Callback]:
        return [WriteFindings()]

    def setup(self, stage: str) -> None:
        data = data_of(self.trainer)
        runtime = Runtime.create(self.trainer.strategy.root_device, self.precision)
        self._auditor = Auditor(self.settings, runtime, data.source)
        data.load_with(partial(embed, encoders=self._auditor.encoders()))
        self._parts: list[EmbeddedImages] = []

    def predict_step(self, batch: Batch) -> None:
        self._parts.append(EmbeddedImages.from_batch(batch))

    def on_predict_epoch_end(self) -> None:
        images = run_on_rank_zero(
            partial(EmbeddedImages.concatenate, gather_to_rank_zero(self._parts))
        )
        self._parts = []  # Frees a second copy of the embeddings before the checks.
        self.result = run_on_rank_zero(lambda: self._auditor(cast(EmbeddedImages, images)))
