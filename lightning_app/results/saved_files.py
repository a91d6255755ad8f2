"""Reading the files that hold decisions: those that a report saves, and plain labels.

docs/report.md describes their formats. A file without times takes the time when it last changed.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lightning_app.data.labels import read_labels
from lightning_app.data.layouts import is_subset
from lightning_app.errors import InputError, LineError, check_version
from lightning_app.files import read_text
from lightning_app.results.decisions import (
    CATEGORY_VERDICTS,
    TAG_VERDICTS,
    CategoryVerdict,
    Decision,
    from_file,
    parse_time,
    read_record,
)
from lightning_app.results.labels import Label, category_named
from lightning_app.sheets import read_number, read_table
from lightning_app.taxonomy.tree import MAX_LEVELS
from lightning_app.taxonomy.wordnet import normalise

TAGS_FORMAT = "imagetaxa tag corrections"
FORMAT_VERSION = 2  # of both saved files
_COLUMNS = ("key", "status", "score", "was", "synset", "confidence", "imagetaxa_format")
_COLUMNS_SINCE_2 = ("picture", "decision", "time", "saved_as")
_NO_FILE: Any = {"file": "", "file_time": 0}  # for a decision that has its own time


class SavedRow(NamedTuple):
    """One image in a labels file: its decision and, if a report saved it, what the page showed."""

    decision: Decision
    score: float | None = None
    is_outlier: bool = False
    confidence: float | None = None  # of its category's name, unless the user confirmed that


def read_decisions(path: Path) -> list[Decision]:
    """Read the decisions in a saved file, a plain labels file or a record that was set aside."""
    text = read_text(path)
    if text.startswith('{"version"') and '"decisions"' in text:
        return read_record(path)
    if text.lstrip().startswith("{") and '"format"' in text:
        return read_tag_decisions(path)
    return [row.decision for row in read_saved_labels(path, "placed")]


def read_saved_labels(path: Path, plain: CategoryVerdict) -> list[SavedRow]:
    """Read a labels file. `plain` is the verdict of its rows if no report saved it."""
    names, blank = read_labels(path), from_file(path)
    if is_subset(str(path)) or not re.search("(?i)imagetaxa.format", read_text(path)):
        return plain_rows(names, blank._replace(verdict=plain))
    rows = []
    for line, cells in read_table(path, _COLUMNS, _COLUMNS_SINCE_2):
        try:
            if cells["key"] in names:
                rows.append(_parse_row(cells, names[cells["key"]], blank))
        except ValueError as error:
            raise LineError(line, f"{error}.", path) from None
    return rows


def plain_rows(names: Mapping[str, str], blank: Decision) -> list[SavedRow]:
    """Return a row for each of some names by key. `blank` has the other fields of its decision."""
    return [SavedRow(blank._replace(path=(name,), key=key)) for key, name in names.items()]


def saved_categories(rows: list[SavedRow]) -> dict[str, Label]:
    """Return the categories whose names the user has not confirmed, by normalised name."""
    unconfirmed = {row.decision.name: row for row in rows if row.confidence is not None}
    labels = {}
    for name, (decision, _, _, confidence) in unconfirmed.items():
        label = category_named(name, decision.synset) if decision.synset else Label(name)
        labels[normalise(name)] = replace(label, confidence=confidence or 0.0)
    return labels


def read_tag_decisions(path: Path) -> list[Decision]:
    """Read the file that the report of `tag` saves."""
    try:
        document = json.loads(read_text(path))
        if document["format"] != TAGS_FORMAT:
            raise ValueError
        check_version(path, document["version"], FORMAT_VERSION)
        blank = from_file(path)
        decisions = [it for image in document["images"] for it in _parse_image(image, blank)]
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        raise InputError(
            f"{path} is not a file of tag corrections: give one that the report of `tag` saved."
        ) from None
    if not decisions:
        raise InputError(f"{path} holds no corrections: add or remove a tag, and save it again.")
    return decisions


def _parse_row(cells: Mapping[str, str], name: str, blank: Decision) -> SavedRow:
    """Parse a row of a saved labels file, or raise `ValueError` with the problem."""
    typed = blank._replace(path=(name,), picture=cells["picture"], key=cells["key"])
    if not cells["imagetaxa_format"]:  # The user added this row.
        return SavedRow(typed)
    if read_number(cells["imagetaxa_format"]) > FORMAT_VERSION:
        raise ValueError("this is from a newer imagetaxa. Upgrade to read it")
    if cells["status"] not in ("", "outlier", "confirmed", "moved"):
        raise ValueError("the status must be outlier, confirmed, moved or blank")
    is_named = cells["confidence"] == "confirmed"
    confidence = None if is_named else _fraction(cells, "confidence")
    saved_as = cells["saved_as"] or (name if is_named else cells["was"])
    if normalise(name) != normalise(saved_as):  # The user changed the name in the file.
        return SavedRow(typed)

    # After a rename, format 1 still has the old name's synset.
    keeps_sense = cells["saved_as"] or normalise(name) == normalise(cells["was"])
    decision = typed._replace(synset=cells["synset"] if keeps_sense else "")
    if cells["decision"]:
        if cells["decision"] not in CATEGORY_VERDICTS:
            raise ValueError(f"the decision must be {', '.join(CATEGORY_VERDICTS)} or blank")
        fields: Any = {"verdict": cells["decision"], "time": parse_time(cells["time"])}
        decision = decision._replace(**fields, **_NO_FILE)
    elif cells["status"] not in ("confirmed", "moved"):
        if is_named and not cells["saved_as"]:  # Format 1 has no column of decisions.
            decision = decision._replace(verdict="named")
        else:
            decision = decision._replace(verdict="shown", time=0, **_NO_FILE)
    return SavedRow(decision, _fraction(cells, "score"), cells["status"] == "outlier", confidence)


def _fraction(cells: Mapping[str, str], column: str) -> float:
    with suppress(InputError):
        if 0 <= (value := read_number(cells[column])) <= 1:
            return value
    raise ValueError(f"{cells[column]!r} is no valid {column}. Save the file again")


def _parse_image(image: Mapping[str, Any], blank: Decision) -> Iterator[Decision]:
    """Yield the decisions in one entry of a file of tag corrections."""
    blank = blank._replace(picture=str(image.get("picture", "")), key=str(image["key"]))
    if "time" in image:
        blank = blank._replace(time=parse_time(image["time"]), **_NO_FILE)
    for verdict in TAG_VERDICTS:
        for path in image.get(verdict, []):
            is_path = isinstance(path, list) and 0 < len(path) <= MAX_LEVELS
            if not (is_path and all(map(normalise, path))):
                raise ValueError
            yield blank._replace(verdict=verdict, path=tuple(path))
