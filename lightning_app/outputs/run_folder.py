"""The folder of a run: what the models found, what the user decided, and the results of both."""

import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from lightning_app.data.digests import pictures_in
from lightning_app.data.sources import Source
from lightning_app.errors import InputError, check_version
from lightning_app.files import fingerprint, folder_lock, read_text
from lightning_app.outputs import legacy_runs
from lightning_app.outputs.fit_folder import CONFIG
from lightning_app.outputs.locating import Images, best_source, relative_to, relocated
from lightning_app.outputs.report.html import read_page
from lightning_app.outputs.results_folder import finish_commit, is_unedited_result, staged_results
from lightning_app.outputs.run_tables import TABLES, read_tables, write_tables
from lightning_app.redaction import redact
from lightning_app.results.applying import apply_decisions
from lightning_app.results.decisions import (
    RECORD,
    Decision,
    append_to_record,
    modified_at,
    read_record,
    set_aside,
)
from lightning_app.results.merging import as_shown, changes, unrecorded
from lightning_app.results.run import Command, Run
from lightning_app.strings import Strings

FORMAT_VERSION = 1  # of `State`
_STATE, _FOUND = ".imagetaxa-run.json", ".imagetaxa-found.npz"
_SNAPSHOT = ".imagetaxa-{}.npz"  # an earlier command's results, to detect edits of its table
_EDITABLE: tuple[Command, ...] = ("discover", "tag")
_IDENTITY_ROWS = 1000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class State:
    """Where a run's images were, and which decisions its files hold."""

    command: Command
    images: Images
    working_folders: Sequence[str]  # where it was started: relative to its folder, and absolute
    in_catalogue: int = 0  # how many decisions the record had when the catalogue was written
    in_tables: int = 0  # the same for the tables
    identity: str = ""  # that of its `Run`
    version: int = FORMAT_VERSION


class RunFolder:
    """Reads and updates the folder that `discover`, `tag` or `audit` writes.

    Args:
        path: The folder. It need not exist yet.
        images: Where the run's images are now, if they have moved.
        new_source: The images of a new run in this folder, which may be the same ones.
    """

    def __init__(self, path: Path, images: Images = None, new_source: Source | None = None) -> None:
        self.path, self._images, self._new_source = path, images, new_source
        self._tables: dict[Command, Run] = {}
        finish_commit(path)

    @cached_property
    def config(self) -> dict[str, Any]:
        try:
            config = yaml.safe_load(read_text(self.path / CONFIG))
            if "images" in config["data"]["init_args"] and isinstance(config["model"], dict):
                return config
        except (FileNotFoundError, NotADirectoryError):
            raise self._error(f"{self.path / CONFIG} is missing") from None
        except (yaml.YAMLError, LookupError, TypeError):
            pass
        raise self._error(f"The results in {self.path} are damaged")

    @property
    def settings(self) -> dict[str, Any]:
        """The settings of the run's job."""
        return self.config["model"].get("init_args", {})

    @cached_property
    def state(self) -> State:
        if self._is_legacy:
            started_in = legacy_runs.working_folder(self.path, self.config).absolute()
            return self._new_state(self._legacy_command(), self.config, started_in)
        try:
            fields = json.loads((self.path / _STATE).read_bytes())
            check_version(self.path, fields["version"], FORMAT_VERSION)
            return State(**fields)
        except (LookupError, TypeError, ValueError):
            raise self._error(f"The results in {self.path} are damaged") from None

    @cached_property
    def found(self) -> Run:
        """What the models found."""
        if not self._is_legacy:
            return Run.load(self.path / _FOUND)
        run = self.tables()
        return replace(run, pictures=Strings(self.located[1].get(key, "") for key in run.keys))

    @cached_property
    def located(self) -> tuple[Source, Mapping[str, str]]:
        """The run's images, wherever they are, and the pictures of those that are unchanged."""
        places = [relative_to(folder, self.state.images) for folder in self._working_folders()]
        places = [self._images] if self._images else places
        if self._is_legacy:
            page = read_page(self.path)
            verify = partial(legacy_runs.verified_pictures, page=page)
            sources = [*places, self._new_source] if self._new_source else places
            return best_source(sources, verify, len(page["keys"]) if page else 1)
        own = set(self.found.pictures)

        def identify(source: Source) -> dict[str, str]:
            return {key: it if it in own else "" for key, it in pictures_in(source).items()}

        return best_source(places, identify, len(self.found.keys))

    @property
    def source(self) -> Source:
        return self.located[0]

    def find_file(self, name: str) -> str:
        """Resolve a path in the run's config. A name that is not a path, as on a hub, stays."""
        paths = (folder / name for folder in self._working_folders())
        return next((str(path) for path in paths if path.exists()), name)

    def last_pictures(self) -> set[str]:
        """Return the pictures of the folder's run, if there is one that stored them."""
        with suppress(InputError):
            return set() if self._is_legacy else set(self.found.pictures)
        return set()

    def _working_folders(self) -> list[Path]:
        """Return the folders that the run's relative paths may start from, the likeliest first."""
        stored = ((self.path.resolve() / it).resolve() for it in self.state.working_folders)
        return [*filter(Path.is_dir, stored), Path()]

    def tables(self, command: Command | None = None) -> Run:
        """Return a run as its tables have it, without its pictures. By default, the last run."""
        if (command := command or self.state.command) not in self._tables:
            try:
                self._tables[command] = read_tables(self.path, command)
            except FileNotFoundError as error:
                raise self._error(f"{error.filename} is missing") from None
        return self._tables[command]

    def decisions(self) -> list[Decision]:
        """Return the record's decisions, and those in the run's files that it still lacks."""
        record = read_record(self.path / RECORD)
        return record + self._decisions_in_files(record)

    def decided(self) -> Run:
        """Return what the models found and the user decided, under the keys of the run."""
        return replace(apply_decisions(self.found, self.decisions()), identity=self.state.identity)

    def listed(self) -> Run:
        """Return the `decided` run with the rows, scores and outlier flags that its table has."""
        run = self.decided()
        return _as_listed(run, self.tables()) if self._is_edited(self.state.command) else run

    def results(self) -> Run:
        """Return the `listed` run to export, under the images' present keys."""
        run = self.listed()
        run.scores.data = run.scores.data.astype(float).round(6 if run.command == "tag" else 4)
        return relocated(replace(run, skipped=()), self.located[1])

    @contextmanager
    def updating(
        self,
        found: Run,
        new: Sequence[Decision] = (),
        config: Mapping[str, Any] | None = None,
        fresh: bool = False,
    ) -> Iterator[tuple[Path, Run]]:
        """Replace the run's files, all together. Decisions that others add meanwhile are kept.

        Args:
            found: What the models found.
            new: Decisions to add to the record.
            config: The config of a new run. By default, the run is the same.
            fresh: Set the earlier decisions aside, except those on other commands' results.

        Yields:
            A folder in which to write any more of the run's files, and the results.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with folder_lock(self.path), staged_results(self.path) as stage:
            record = read_record(self.path / RECORD)
            in_files = self._decisions_in_files(record, back_up=True)
            earlier = [it for it in record + in_files if not fresh or it.command != found.command]
            new = unrecorded(new, earlier)
            decisions = earlier + new
            results = apply_decisions(found, decisions)
            state = self._new_state(found.command, config, Path.cwd()) if config else self.state
            identity = self._identity(found, fresh)
            state = replace(state, in_tables=len(decisions), identity=identity)
            if config:  # Only a new run writes a catalogue.
                state = replace(state, in_catalogue=len(decisions))
            (stage / _STATE).write_text(json.dumps(asdict(state)), encoding="utf-8")
            if config or self._is_legacy or found is not self.found:
                found.save(stage / _FOUND)
            write_tables(stage, results)
            self._update_other_tables(stage, found.command, record, in_files)
            yield stage, replace(results, identity=identity)
            append_to_record(self.path / RECORD, in_files)
            if fresh:
                set_aside(self.path / RECORD)
            append_to_record(self.path / RECORD, decisions if fresh else new)

    @property
    def _is_legacy(self) -> bool:
        """Whether the folder has no state file: version 0.1.0 wrote it, or it holds no run."""
        return not (self.path / _STATE).exists()

    def _identity(self, found: Run, fresh: bool) -> str:
        """Return the folder's ID, or make one from `found` if this run is its first or fresh."""
        last = ""
        with suppress(InputError):
            last = self.state.identity if self.state.command == found.command else ""
        if last and not fresh:
            return last
        images = np.asarray(found.pictures[:_IDENTITY_ROWS]), found.scores[:_IDENTITY_ROWS].indices
        names = [label.name for label in found.labels]
        return fingerprint(last, names, *(array.tolist() for array in images))

    def _is_edited(self, command: Command) -> bool:
        """Return whether the user has changed a command's table."""
        if command not in _EDITABLE or self._is_legacy:
            return False
        table = self.path / TABLES[command]
        return table.exists() and not is_unedited_result(table)

    def _as_written(self, command: Command, record: list[Decision]) -> Run:
        """Return the results that a command's table was written from."""
        if command == self.state.command:
            return apply_decisions(self.found, record[: self.state.in_tables])
        return Run.load(self.path / _SNAPSHOT.format(command))

    def _decisions_in_files(self, record: list[Decision], back_up: bool = False) -> list[Decision]:
        """Return the decisions in edited tables, or in a run that version 0.1.0 corrected."""
        if self._is_legacy:
            return unrecorded(self._legacy_decisions(back_up), record)
        decisions = []
        for command in filter(self._is_edited, _EDITABLE):
            with suppress(InputError):  # An unreadable table is backed up when it is replaced.
                before = self._as_written(command, record)
                time = modified_at(self.path / TABLES[command])
                edits = unrecorded(changes(before, self.tables(command), time, "absent"), record)
                decisions += edits
                if edits and command == "discover":
                    decisions += as_shown(before, record + edits)
        return decisions

    def _update_other_tables(
        self, stage: Path, running: Command, record: list[Decision], in_files: list[Decision]
    ) -> None:
        """Keep track of the tables of other commands that share the folder, to see later edits."""
        for command in set(_EDITABLE) - {running}:
            edits = [it for it in in_files if it.command == command]
            with suppress(InputError):
                if not self._is_legacy and (edits or command == self.state.command):
                    results = apply_decisions(self._as_written(command, record), edits)
                    results.save(stage / _SNAPSHOT.format(command))
                    if edits:
                        write_tables(stage, results)

    def _legacy_decisions(self, back_up: bool) -> list[Decision]:
        """Return a 0.1.0 report's corrections. With `back_up`, copy it if some have no image."""
        if not (page := read_page(self.path)):
            return []
        report = self.path / "report.html"
        decisions = legacy_runs.applied_corrections(page, modified_at(report))
        pictures: Mapping[str, str] = {}
        with suppress(InputError):
            if not decisions or self.settings.get("gcd_split"):  # Its labels are a benchmark's.
                return []
            pictures = self.located[1]
        lost = {it.key for it in decisions if it.time and not pictures.get(it.key)}
        if lost and back_up:
            shutil.copyfile(report, backup := report.with_name("report.corrected.html"))
            log.warning(
                f"{len(lost):,} corrected images, such as {min(lost)}, have moved or changed. "
                f"Their corrections are kept in {backup}."
            )
        return [it._replace(picture=pictures[it.key]) for it in decisions if pictures.get(it.key)]

    def _legacy_command(self) -> Command:
        if self.config["model"].get("class_path", "").endswith("AuditModule"):
            return "audit"
        # If both commands wrote here, config.yaml is the later one's. Only tagging has a tree.
        may_be_tag = "tree" in self.settings or not (self.path / "images.csv").exists()
        return "tag" if may_be_tag and (self.path / "tags.jsonl").exists() else "discover"

    def _new_state(self, command: Command, config: Mapping[str, Any], started_in: Path) -> State:
        folders = [str(started_in)]
        with suppress(ValueError):  # On Windows, no relative path leads to another drive.
            folders.insert(0, os.path.relpath(started_in, self.path.resolve()))
        return State(command, redact(config["data"]["init_args"]["images"]), folders)

    def _error(self, problem: str) -> InputError:
        return InputError(f"{problem}: name a folder that `discover`, `tag` or `audit` wrote.")


def _as_listed(run: Run, table: Run) -> Run:
    """Return a run without the images that an edited table lacks, and with its other values."""
    rows = {key: row for row, key in enumerate(table.keys)}
    run = run.subset(np.flatnonzero([key in rows for key in run.keys]))
    listed = table.subset(np.array([rows[key] for key in run.keys], int))
    scores = list(_tag_scores(run, listed)) if run.command == "tag" else listed.scores.data
    is_decided = run.scores.data == 1
    run.scores.data = np.where(is_decided, 1, scores)
    return replace(run, outliers=listed.outliers)


def _tag_scores(run: Run, table: Run) -> Iterator[float]:
    """Yield each stored score of a run, or the table's if that has the tag in the same row."""
    for row, by_path in enumerate(map(dict, table.by_key().values())):
        for tag, score in run.scores_of(row).items():
            yield by_path.get(run.labels[tag].path, score)
