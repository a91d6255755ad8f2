"""`last` is the newest checkpoint that was written in full."""

import os
from pathlib import Path

import pytest

from lightning_app.jobs.checkpoints import find_checkpoint
from lightning_app.outputs import results_folder
from lightning_app.outputs.results_folder import staged_results, write_result

LAST = Path("runs/hitag/last.ckpt")


@pytest.fixture(autouse=True)
def earlier_checkpoint(imagetaxa):
    write_result(LAST, "step 500")
    os.utime(LAST, (0, 0))


def test_a_checkpoint_that_is_being_written_is_not_the_last():
    with staged_results(LAST.parent) as stage:
        (stage / LAST.name).write_text("ste")
        assert find_checkpoint("last") == LAST


def test_a_checkpoint_that_a_killed_fit_committed_moves_beside_its_config(monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(results_folder, "finish_commit", lambda _: None)
        write_result(LAST, "step 1000")
    assert find_checkpoint("last") == LAST and LAST.read_text() == "step 1000"
