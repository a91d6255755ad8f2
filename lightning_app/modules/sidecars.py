"""`--xmp` as a callback, so that it is saved in a run's config.yaml."""

from pathlib import Path

from lightning import Callback, LightningModule, Trainer

from lightning_app.collectives import broadcast_from_rank_zero
from lightning_app.datamodules.images import data_of
from lightning_app.errors import InputError
from lightning_app.outputs.exports.originals import require_files
from lightning_app.outputs.runs import read_run
from lightning_app.outputs.xmp.sidecars import is_writable, print_outcomes, write_sidecars


class WriteSidecars(Callback):
    """Writes `predict`'s results as keywords in XMP files beside the images.

    Args:
        dry_run: List the changes to the sidecars, but write nothing.
    """

    def __init__(self, dry_run: bool = False) -> None:
        self.dry_run = dry_run

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "predict":
            return
        self._files = require_files(data_of(trainer).source)
        folders = {path.parent for path in self._files.values()}
        if not any(map(is_writable, folders)):
            raise InputError(
                f"{min(folders)} is read-only, so no sidecar can be written: "
                "make it writable, or leave out --xmp."
            )

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Write the sidecars. This runs only after the results and config.yaml are written."""

        def write() -> None:
            run, _ = read_run(Path(trainer.default_root_dir))
            print_outcomes(write_sidecars(run, self._files, self.dry_run), self.dry_run)

        if stage == "predict":
            broadcast_from_rank_zero(write)
