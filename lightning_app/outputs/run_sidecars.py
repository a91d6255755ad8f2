"""Writing a run's labels in XMP sidecars."""

from collections.abc import Mapping
from pathlib import Path

from lightning_app.outputs.runs import Run
from lightning_app.outputs.xmp.sidecars import ImageKeywords, Outcome, write_sidecars


def write_run(run: Run, files: Mapping[str, Path], dry_run: bool) -> list[Outcome]:
    """Write the sidecars of a run's images, whose paths `files` has by key."""
    assert run.command != "audit"
    gone = [key for key in run.labels if key not in files]
    images = [
        ImageKeywords(files[key], [label.path for label in labels])
        for key, labels in run.labels.items()
        if key in files
    ]
    failures = [Outcome(Path(key), "failed", "no longer among the images") for key in gone]
    return failures + write_sidecars(run.command, images, dry_run)
