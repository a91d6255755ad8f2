"""The labels file that a discovery report saves, which also says what the user has reviewed.

It is a `key,name` CSV with more columns, so anything that reads labels can read it.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from lightning_app.data.labels import match_keys, read_labels
from lightning_app.data.layouts import is_subset
from lightning_app.errors import InputError, LineError
from lightning_app.sheets import (
    MissingColumnError,
    read_name,
    read_number,
    read_table,
)
from lightning_app.taxonomy.wordnet import normalise

FORMAT_VERSION = 1
_COLUMNS = ("imagetaxa_format", "key", "status", "score", "was", "synset", "confidence")
_STATUSES = ("", "outlier", "confirmed", "moved")


@dataclass(frozen=True)
class SavedLabel:
    """One image's row. The defaults stand for a row that has only a key and a name.

    Attributes:
        name: The name of its category.
        status: `moved` or `confirmed` by the user, or else `outlier` or "".
        score: How well it matches the category.
        was: Its category's name before the corrections.
        synset: The category's WordNet ID, or "" if it has none or was renamed.
        confidence: How likely the category's name is to be right. None if the user confirmed it.
    """

    name: str
    status: str = "moved"
    score: float = 1.0
    was: str = ""
    synset: str = ""
    confidence: float | None = None

    @property
    def is_confirmed(self) -> bool:
        return self.status in ("confirmed", "moved")


def read_saved_labels(path: Path) -> dict[str, SavedLabel] | None:
    """Return each image's row by key, or None if the file is a plain labels file."""
    if is_subset(str(path)):
        return None
    try:
        rows = read_table(path, _COLUMNS)
    except MissingColumnError:
        return None
    names = read_labels(path)
    return {
        row["key"]: _parse_row(path, line, names[row["key"]], row)
        for line, row in rows
        if row["key"] in names
    }


def under_exact_keys(
    saved: Mapping[str, SavedLabel], keys: Collection[str]
) -> dict[str, SavedLabel]:
    """Return the rows that match one of `keys`, by that key."""
    return {key: saved[given] for given, key in match_keys(saved, keys).items()}


def _parse_row(path: Path, line: int, name: str, row: Mapping[str, str]) -> SavedLabel:
    def number(column: str, limit: float = 1) -> float:
        try:
            value = read_number(row[column])
        except InputError:
            value = -1
        if not 0 <= value <= limit:
            raise LineError(
                line, f"{row[column]!r} is no valid {column}. Save the file again.", path
            )
        return value

    if not row["imagetaxa_format"]:  # The user added this row.
        return SavedLabel(name)
    if number("imagetaxa_format", math.inf) > FORMAT_VERSION:
        raise LineError(line, "this is from a newer imagetaxa. Upgrade to read it.", path)
    if row["status"] not in _STATUSES:
        raise LineError(line, "the status must be outlier, confirmed, moved or blank.", path)
    confidence = None if row["confidence"] == "confirmed" else number("confidence")
    was = read_name(path, line, row["was"])
    if confidence is not None and normalise(name) != normalise(was):
        return SavedLabel(name)  # It was moved, on the page or by editing the file.
    return SavedLabel(name, row["status"], number("score"), was, row["synset"], confidence)
