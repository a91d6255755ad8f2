"""`--xmp` as a callback, so that it is saved in a run's config.yaml."""

from functools import partial

from lightning import Callback, LightningModule, Trainer

from lightning_app.collectives import (
    broadcast_from_rank_zero,
    gather_to_rank_zero,
    run_on_every_rank,
    run_on_rank_zero,
)
from lightning_app.commands.xmp import print_outcomes
from lightning_app.datamodules.images import data_of
from lightning_app.errors import InputError
from lightning_app.outputs.exports.originals import require_files
from lightning_app.outputs.run_sidecars import write_run
from lightning_app.outputs.runs import run_of_findings, run_of_tagged
from lightning_app.outputs.xmp.places import why_not_writable
from lightning_app.outputs.xmp.sidecars import Outcome, warn_of_first_write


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
        folders = sorted({path.parent for path in self._files.values()})
        if (obstacle := why_not_writable(folders[0])) and all(map(why_not_writable, folders)):
            folder, cause = obstacle
            raise InputError(f"No sidecar can be written in {folder}: {cause}, or leave out --xmp.")
        if trainer.is_global_zero:  # Before the long work, so that there is time to stop the run.
            warn_of_first_write(self._files.values())

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Write the sidecars from the module's results, since another run may replace its files."""
        if stage != "predict":
            return
        if getattr(pl_module, "share", None):
            outcomes = gather_to_rank_zero(run_on_every_rank(partial(self._write, pl_module)))
        else:
            outcomes = run_on_rank_zero(partial(self._write, pl_module)) or []
        broadcast_from_rank_zero(lambda: print_outcomes(outcomes, self.dry_run))

    def _write(self, module: LightningModule) -> list[Outcome]:
        """Write the sidecars of the images whose results this rank has."""
        if findings := getattr(module, "findings", None):
            run = run_of_findings(findings)
        elif tagged := getattr(module, "tagged", None):
            run = run_of_tagged(tagged)
        else:
            raise InputError("Only `discover` and `tag` write sidecars: remove the callback.")
        outcomes = write_run(run, self._files, self.dry_run)
        if self.dry_run:
            return outcomes
        # Successes are only counted, so all those of one action can be sent as one object.
        counted: dict[str, Outcome] = {it.action: it for it in outcomes if it.action != "failed"}
        return [counted.get(outcome.action, outcome) for outcome in outcomes]
