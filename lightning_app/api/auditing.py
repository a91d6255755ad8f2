"""`audit`, which finds duplicates, label errors and outliers, and its result."""

from typing import Any

import pandas as pd

from lightning_app.api import inputs
from lightning_app.api.calls import public_call, settings_from, takes
from lightning_app.api.inputs import Images
from lightning_app.api.results import skipped_frame
from lightning_app.curation.audit import AuditResult, Finding
from lightning_app.embedding.runtime import Runtime
from lightning_app.errors import InputError
from lightning_app.jobs.audit import AuditJob
from lightning_app.jobs.job import run_job
from lightning_app.jobs.settings import AuditSettings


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
        self.skipped = skipped_frame(result.images.skipped)
        self._summary = f"{result.summary()}. {result.label_coverage()}"

    def __repr__(self) -> str:
        return f"<{self._summary}>"


@takes(AuditSettings)
@public_call()
def audit(images: Images, **settings: Any) -> Audit:
    """Find duplicates, labels that are probably wrong, and outliers.

    Embeddings are cached, and shared with `discover` and `tag`. Nothing else is written. `labels`
    may also be a mapping from key to name.

    Args:
        images: A folder, a glob pattern or shards, or a list of images.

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
    own = settings_from(AuditSettings, settings | {"labels": inputs.labels(settings.get("labels"))})
    source = inputs.source(images)
    run_job(job := AuditJob(own, Runtime.create(precision=own.precision)), source)
    return Audit(job.result)
