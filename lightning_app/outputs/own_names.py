"""The names and tags that a user gave in their runs, for search."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_app.errors import InputError
from lightning_app.results.decisions import latest

if TYPE_CHECKING:
    from lightning_app.results.run import Run

_DEFAULT_RUNS = (Path("runs/discover"), Path("runs/tag"))
_NAMING_VERDICTS = {"placed", "example", "answered", "named", "split", "present"}
_MIN_TAG_SCORE = 0.5

log = logging.getLogger(__name__)


def own_names(run: "Run") -> dict[str, set[str]]:
    """Return the pictures that have each name that the user gave, in a run with their decisions."""
    decisions = (it for own in run.decisions.values() for it in own)
    given = {it.name.casefold() for it in decisions if it.verdict in _NAMING_VERDICTS}
    scores, pictures = run.scores.tocoo(), defaultdict[str, set[str]](set)
    is_kept = scores.data >= (_MIN_TAG_SCORE if run.command == "tag" else 0)
    for column, label in enumerate(run.labels):
        if label.name.casefold() in given:
            pictures[label.name].update(run.pictures[scores.row[is_kept & (scores.col == column)]])
    return pictures


def read_own_names(folders: Sequence[Path] = ()) -> dict[str, set[str]]:
    """Return the pictures that have each of the user's names, in these runs or the default ones."""
    pictures = defaultdict(set)
    for folder in folders or filter(Path.is_dir, _DEFAULT_RUNS):
        try:
            for name, picture in _named_pictures(folder):
                pictures[name.lower()].add(picture)
        except InputError as error:
            if folders:
                raise
            log.warning(f"Searching without the names of {folder}. {error}")
    return dict(pictures)


def _named_pictures(path: Path) -> Iterator[tuple[str, str]]:
    from lightning_app.outputs.run_folder import RunFolder  # A search without runs needs no SciPy.

    folder = RunFolder(path)
    if folder.state.command == "audit" or not (decisions := folder.decisions()):
        return
    for name, pictures in own_names(folder.decided()).items():
        yield from ((name, picture) for picture in pictures)
    in_run = set(folder.found.pictures)
    for decision in latest(it for it in decisions if it.picture not in in_run).values():
        if decision.verdict in _NAMING_VERDICTS:
            yield decision.name, decision.picture
