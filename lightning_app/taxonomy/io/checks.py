"""Refuse the lines that would be misread as names."""

import re
from collections.abc import Container, Sequence
from itertools import pairwise

from lightning_app.errors import LineError
from lightning_app.sheets import SEPARATORS
from lightning_app.taxonomy.io.entries import HEADERS, NAME_HEADERS, Entry

_CSV_ADVICE = "or use the extension .csv"
_TABLE_ROW = re.compile(r'^".*"$|^[|,;]|[|,;]$')


def check_not_row(entry: Entry) -> None:
    """Raise LineError if a line of a text file looks like a row of a table."""
    if "\t" in entry.name:
        problem = f"the name contains a tab: write `name: definition`, {_CSV_ADVICE}."
        raise LineError(entry.line, problem)
    if _TABLE_ROW.search(entry.name):
        raise LineError(entry.line, f"this is a row of a table: keep only the name, {_CSV_ADVICE}.")


def check_not_settings(entries: Sequence[Entry]) -> None:
    """Raise LineError if a YAML file holds its names under one key of several, as YOLO's do."""
    tops = [entry for entry in entries if not entry.parent]
    for entry in tops:
        if NAME_HEADERS.fullmatch(entry.name) and any(top.definition for top in tops):
            problem = f"these are settings: keep only the lines below {entry.name!r}."
            raise LineError(entry.line, problem)


def check_one_column(entries: Sequence[Entry], quoted: Container[int], is_table: bool) -> None:
    """Raise LineError if most lines of a vocabulary have several columns.

    A single name may still contain a separator, as `tench, Tinca tinca` does, and so may the
    `quoted` lines. `is_table` says whether the file's extension is that of a table.
    """
    for separator in SEPARATORS:
        allow_space = not is_table and len(entries) > 1 and separator != "\t"
        rows = [
            entry
            for entry in entries
            if (rest := entry.name.partition(separator)[2])
            and entry.line not in quoted
            and not (allow_space and rest.startswith(" "))
        ]
        if 2 * len(rows) > len(entries):
            raise LineError(
                rows[0].line,
                f"{separator!r} separates several columns. Put one name on each line, or give the "
                "column of names the header `name`.",
            )


def check_list(entries: Sequence[Entry]) -> None:
    """Raise LineError if a tree has what looks like a header, a title or several columns.

    Any of these could also be meant as a tag, so the user is asked to fix the file.
    """
    first, *others = entries
    parents = {entry.parent for entry in entries}
    below_title = [entry for entry in _after_gaps(entries)[:1] if entry in others[:2]]
    for entry in [first, *below_title]:
        is_bare = not (entry.parent or entry.definition or entry.name in parents)
        if is_bare and any(map(HEADERS.fullmatch, re.split(r"[,;|] ?", entry.name))):
            raise LineError(
                entry.line,
                f"{entry.name!r:.80} looks like a header: remove it and any title, {_CSV_ADVICE}. "
                "If it is a tag, move it to the end.",
            )
    if has_title(entries):
        problem = f"{first.name!r:.80} looks like a title: remove it, or the gap below it."
        raise LineError(first.line, problem)
    if not others and re.search("[,;]", first.name):
        raise LineError(first.line, "this looks like several tags: put each on its own line.")
    if others and all(re.match(r"\d+[,;] ?[^\d\s]", entry.name) for entry in entries):
        raise LineError(first.line, "the lines are numbered: remove the numbers.")
    if others and all(re.search(r"[,;|][^\d\s]", entry.name) for entry in entries):
        raise LineError(first.line, f"the lines have columns: keep only the names, {_CSV_ADVICE}.")


def has_title(entries: Sequence[Entry]) -> bool:
    """Return whether the first line stands apart, above the only gap in the list."""
    if len(entries) < 3 or _after_gaps(entries) != [entries[1]]:
        return False
    first = entries[0]
    is_parent = any(entry.parent == first.name for entry in entries)
    is_one_word = re.fullmatch("[a-z]+", first.name)
    return not (is_parent or is_one_word or first.definition or first.aliases)


def _after_gaps(entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries that follow a blank line or a comment. An alias takes a line too."""
    return [b for a, b in pairwise(entries) if b.line > a.line + 1 + len(a.aliases)]
