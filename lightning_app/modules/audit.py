"""The audit of a collection as a LightningModule, run by `predict`."""

from typing import Any

from lightning_app.jobs.audit import AuditJob
from lightning_app.jobs.settings import AuditSettings
from lightning_app.modules.job import JobModule


class AuditModule(JobModule):
    """Finds duplicates, labels that are probably wrong, and outliers."""

    job_class = AuditJob

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = AuditSettings(**settings)
