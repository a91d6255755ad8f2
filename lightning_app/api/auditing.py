"""`audit`, which finds duplicates, label errors and outliers, and its result."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch

from lightning_app.api import inputs
from lightning_app.api.errors import as_input_errors
from lightning_app.api.inputs import File, Images
from lightning_app.curation.audit import Auditor, AuditResult, AuditSettings, Finding
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import embed
from lightning_app.errors import InputError


class Audit:
    """The result of `audit`, as pandas DataFrames.

    Attributes:
        findings: The rows of findings.csv: `key`, `kind`, `other` and `score` (from 0 to 1). `kind`
            is "duplicate" (`other` is the key of the image to keep), "label" (`other` is the
            likelier name) or "outlier" (`other` is empty). An image may have a row of each kind.
        skipped: A row for each image that could not be read: `key`, `reason`.
    """

    def __init__(self, result: AuditResult) -> None:
        # Arrow-backed strings reject a file name that is not valid UTF-8.
        findings = pd.DataFrame(list(result.findings()), columns=Finding._fields, dtype=object)
        self.findings = findings.astype({"score": float})
        skipped = sorted(result.images.skipped)
        self.skipped = pd.DataFrame(skipped, columns=["key", "reason"], dtype=object)
        self._summary = f"{result.summary()}. {result.label_coverage()}"

    def __repr__(self) -> str:
        return f"<{self._summary}>"


# Building a model or a data loader uses torch's random generator, so restore the caller's state.
@torch.random.fork_rng(devices=[])
@as_input_errors()
def audit(
    images: Images,
    *,
    labels: File | Mapping[Any, str] | None = None,
    vision_language: File | None = None,
    self_supervised: File | None = None,
) -> Audit:
    """Find duplicates, labels that are probably wrong, and outliers.

    Embeddings are cached, and shared with `discover` and `tag`. Nothing else is written.

    Args:
        images: A folder, a glob pattern or shards, or a list of images.
        labels: The labels to check, for some or all of the images, as a mapping from key to name or
            a CSV file of key,name. By default, the class folders or the shards' labels.
        vision_language: A CLIP- or SigLIP-family model, by hub name or folder. By default, SigLIP
            2.
        self_supervised: A transformers or timm backbone, by hub name or folder. By default, DINOv2.

    Returns:
        An `Audit`, whose DataFrames list the findings, and the images that could not be read.

    Raises:
        InputError: If an argument or a file cannot be used. The message says what to change.

    Example:
        >>> findings = audit("photos/").findings
        >>> findings[findings.kind == "label"]
    """
    if inputs.is_embeddings(images):
        raise InputError("`audit` reads the images to choose between copies: give the images.")
    models = inputs.given_paths(vision_language=vision_language, self_supervised=self_supervised)
    settings = AuditSettings(labels=inputs.labels(labels), **models)
    source = inputs.source(images)
    auditor = Auditor(settings, Runtime.create(), source)
    batches = embed(source, auditor.encoders()).with_progress("Embedding")
    embedded = EmbeddedImages.concatenate(list(map(EmbeddedImages.from_batch, batches)))
    return Audit(auditor(embedded))
