"""Applying a file of decisions to the run in a folder."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_app.errors import InputError
from lightning_app.files import folder_lock
from lightning_app.outputs.report.html import read_page, write_page
from lightning_app.outputs.results_folder import remove_result
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.applying import apply_decisions
from lightning_app.results.decisions import Decision, latest
from lightning_app.results.merging import as_shown, for_whole_categories, unrecorded, with_pictures
from lightning_app.results.run import Run
from lightning_app.results.saved_files import read_decisions

# What each command's decisions correct, and its field in the data of the report.
_FIELDS = {"discover": "categories", "tag": "tags", "audit": "findings"}

log = logging.getLogger(__name__)


def correct_run(folder: RunFolder, file: Path) -> tuple[Run, list[Decision]]:
    """Record the decisions in `file`, and rewrite the run's tables and report.

    Returns:
        The results, and the decisions that were new.
    """
    given, command = read_decisions(file), folder.state.command
    if given and not any(decision.command == command for decision in given):
        other = given[0].command
        raise InputError(f"{file} corrects {_FIELDS[other]}: name the folder that `{other}` wrote.")
    with folder_lock(folder.path):
        found, record = folder.found, folder.decisions()
        pictures = {key: it for key, it in zip(found.keys, found.pictures, strict=True) if it}
        given = with_pictures(given, record, pictures)
        known = {*pictures.values(), *(decision.picture for decision in record)}
        if known.isdisjoint(decision.picture for decision in given):
            raise InputError(f"{file} is about other images: name the run whose report saved it.")
        if command == "discover":
            before = apply_decisions(found, record)
            given += for_whole_categories([it for it in given if not it.subject], record, before)
            given += as_shown(before, record + unrecorded(given, record))
        new, holding = unrecorded(given, record), latest(record + given)
        if outdated := sum(0 < it.time < holding[it.picture, it.subject].time for it in given):
            log.warning(f"{outdated:,} decisions in {file} are older than the run's, which stay.")
        return rewrite(folder, new), [decision for decision in new if decision.time]


def rewrite(folder: RunFolder, new: list[Decision]) -> Run:
    """Add decisions to a run's record, rewrite its tables and report, and return the results."""
    found, page = folder.found, read_page(folder.path)
    with folder.updating(found, new) as (stage, results):
        if page and is_page_of(page, found):
            write_page(stage, results, page)
        else:
            log.warning(
                f"{folder.path / 'report.html'} is missing, or from another run or version, so it "
                f"is not corrected: run `{found.command}` again for a new one."
            )
        remove_result(folder.path / "metrics.json")
    return results


def is_page_of(page: Mapping[str, Any], found: Run) -> bool:
    """Return whether a report's data is that of this run, and in the present format."""
    return _FIELDS[found.command] in page and set(page["keys"]) <= set(found.keys)
