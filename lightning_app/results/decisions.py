"""Decisions: what the user said about a picture, and the append-only record that keeps them.

Of the decisions on one subject, the latest holds. The subject is a picture's category, one of its
tags, or its audit. An undo is a later decision, so records and saved files merge in any order.

The record is JSON Lines. Each line is one atomic append: `{"version", "decisions"}`, in which a
decision has the fields of `Decision`, and `pictures`, the [key, picture] pairs that share it.
"""

import json
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from lightning_app.errors import check_version

RECORD = "decisions.jsonl"
FORMAT_VERSION = 1

Command = Literal["discover", "tag", "audit"]
TagPath = tuple[str, ...]
CategoryVerdict = Literal[
    "placed",  # The user moved the picture to this category, or confirmed it there.
    "example",  # The same, by `--labels`: the method is given it as a label.
    "answered",  # The same, in a review: similar images follow it.
    "named",  # The user renamed, merged or confirmed its category.
    "shown",  # The user saw it in this category, and decided nothing or undid a decision.
    "split",  # Answers moved it here from its named category. This counts only while it is absent.
]
TagVerdict = Literal[  # Decisions of the same time apply in this order.
    "cleared",  # The user undid a decision.
    "withdrawn",  # It had the tag only as the ancestor of an absent one.
    "absent",  # It lacks the tag, and so its descendants.
    "present",  # It has the tag, and so its ancestors.
]
AuditVerdict = Literal[
    "kept",  # Export it despite any finding. Of identical files, export the decision's key.
    "relabelled",  # The same, with another label.
    "dropped",  # Leave it out, and so its identical files.
    "reopened",  # The user undid a decision.
]
AUDIT_VERDICTS: tuple[AuditVerdict, ...] = get_args(AuditVerdict)
CATEGORY_VERDICTS: tuple[CategoryVerdict, ...] = get_args(CategoryVerdict)
TAG_VERDICTS: tuple[TagVerdict, ...] = get_args(TagVerdict)
ABOUT_ONE_IMAGE = ("placed", "example", "answered")  # The user labelled the image itself.

log = logging.getLogger(__name__)


class Decision(NamedTuple):
    """One thing that the user said about one picture."""

    time: int  # in Unix milliseconds, or 0 for a picture that was only shown
    verdict: CategoryVerdict | TagVerdict | AuditVerdict
    path: TagPath  # a tag's names from the top level down, or one name: a category or a new label
    picture: str  # the image's `picture_id`, or "" in a file that has only keys
    key: str  # the image's key at that time
    synset: str = ""  # the WordNet ID of a category whose name the user kept
    file: str = ""  # if it came from a file that has no times, that file's name
    file_time: int = 0  # when that file was last changed
    predicted: str = ""  # for an answer in a spot check, the name that the image had before it

    @property
    def name(self) -> str:
        return self.path[-1]

    @property
    def command(self) -> Command:
        """The command whose results it corrects."""
        if self.verdict in AUDIT_VERDICTS:
            return "audit"
        return "tag" if self.verdict in TAG_VERDICTS else "discover"

    @property
    def subject(self) -> TagPath:
        """What it decides about its picture: a tag's path, () for the category, or its audit."""
        return {"discover": (), "tag": self.path, "audit": ("",)}[self.command]


def latest(decisions: Iterable[Decision]) -> dict[tuple[str, TagPath], Decision]:
    """Return the decision that holds for each (picture, subject). At equal times, the last does."""
    return {(it.picture, it.subject): it for it in sorted(decisions, key=lambda it: it.time)}


def latest_categories(decisions: Iterable[Decision]) -> dict[str, Decision]:
    """Return the decision that holds for each picture's category."""
    return {picture: it for (picture, subject), it in latest(decisions).items() if not subject}


def from_file(path: Path) -> Decision:
    """Return a blank decision with the time and the origin of a file that has no times."""
    time = modified_at(path) if path.exists() else now()
    return Decision(time, "placed", (), "", "", file=path.name, file_time=time)


def modified_at(path: Path) -> int:
    """Return when a file was last changed, in Unix milliseconds. It is never in the future."""
    return max(min(path.stat().st_mtime_ns // 1_000_000, now()), 1)  # 0 means undecided.


def now() -> int:
    """Return the time in Unix milliseconds."""
    return round(datetime.now(UTC).timestamp() * 1000)


def parse_time(text: str) -> int:
    """Convert an ISO 8601 time to Unix milliseconds."""
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def read_record(path: Path) -> list[Decision]:
    """Return a record's decisions in the order of writing. A missing record has none."""
    decisions: list[Decision] = []
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else [], 1):
        try:
            entry = json.loads(line)
            check_version(path, entry["version"], FORMAT_VERSION)
            decisions += [it for group in entry["decisions"] for it in _ungroup(**group)]
        except (LookupError, TypeError, ValueError):
            if line.strip():
                log.warning(f"{path}, line {number}: ignoring an interrupted or damaged entry.")
    return decisions


def append_to_record(path: Path, decisions: Sequence[Decision]) -> None:
    """Add decisions to a record, all or none. The caller holds the lock of its folder."""
    groups: dict[Decision, list[tuple[str, str]]] = defaultdict(list)
    for decision in decisions:
        groups[decision._replace(picture="", key="")].append((decision.key, decision.picture))
    if not groups:
        return
    entries = [_group(shared, pictures) for shared, pictures in groups.items()]
    line = json.dumps({"version": FORMAT_VERSION, "decisions": entries})
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        is_torn = file.read(1) not in (b"", b"\n")  # A writer was killed in mid-line.
        file.write(b"\n" * is_torn + line.encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def set_aside(path: Path) -> None:
    """Rename a record, so that runs start again without it."""
    if path.exists():
        target = path.with_suffix(f".{datetime.now(UTC):%Y%m%dT%H%M%S.%f}.jsonl")
        path.rename(target)
        log.info(f"Set your decisions aside. `imagetaxa correct RUN {target}` restores them.")


def _group(shared: Decision, pictures: list[tuple[str, str]]) -> dict[str, object]:
    time = datetime.fromtimestamp(shared.time / 1000, UTC).isoformat(timespec="milliseconds")
    fields = {name: value for name, value in shared._asdict().items() if value}
    return fields | {"time": time, "pictures": pictures}


def _ungroup(
    time: str, path: list[str], pictures: list[list[str]], **fields: Any
) -> Iterator[Decision]:
    shared = Decision(parse_time(time), path=tuple(path), picture="", key="", **fields)
    return (shared._replace(picture=picture, key=key) for key, picture in pictures)
