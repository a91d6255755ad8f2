"""Annotation as a LightningModule, run by `predict`."""

from dataclasses import replace
from typing import Any

from lightning_app.jobs.annotate import AnnotationJob
from lightning_app.jobs.settings import AnnotationSettings
from lightning_app.modules.job import JobModule


class AnnotatorModule(JobModule):
    """Gives images model-labelled tags, and writes them as shards that `fit` reads."""

    job_class = AnnotationJob

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = AnnotationSettings(**settings)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Leave `--ckpt_path` to the job, which loads the tagger itself."""
        self.settings = replace(self.settings, checkpoint=str(self.trainer.ckpt_path))
        self.strict_loading = False
