"""Bringing a run's tables up to date, for the commands that read them."""

from pathlib import Path

from lightning_app.files import folder_lock
from lightning_app.outputs.correcting import rewrite
from lightning_app.outputs.locating import Images
from lightning_app.outputs.run_folder import RunFolder


def update_tables(path: Path, images: Images = None) -> None:
    """Rewrite a run's tables and report if they lack a decision, such as an answer in a review."""
    with folder_lock(path):
        folder = RunFolder(path, images)
        if folder.state.in_tables != len(folder.decisions()):
            rewrite(folder, [])


def update_any_run(path: Path) -> None:
    """Update a folder's tables, unless the user or version 0.1.0 made it."""
    if RunFolder(path).last_pictures():
        update_tables(path)
