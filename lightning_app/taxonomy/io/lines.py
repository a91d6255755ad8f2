"""Reads indented text and plain lists, and refuses the lines that would be misread as tags."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lightning_app.taxonomy.tree import MAX_LEVELS

HEADERS = re.compile(r"((tag|class) )?names?|(tag|label|keyword)s?|class(es)?|categor(y|ies)", re.I)
COMMENT = re.compile(r"\s*#(\s|$)")  # "#sunset" is a tag.
_LINE = re.compile(r"(?P<indent>\s*)(?:[-*•] +)?(?P<text>.*)", re.DOTALL)
_AS_TABLE = "or end the file's name in .csv"
_TABLE_ROW = re.compile(r'^".*"$|^[|,;]|[|,;]$')
_CONTROL = re.compile(r"[\0-\x1f\x7f]")
_MARKUP = re.compile(r"```|~~~|##+ |[=*]{3,}$")


class LineError(Exception):
    """A line number and what is wrong there."""


class Entry(NamedTuple):
    """A tag as a file gives it. The fields after `line` are those of JSON."""

    line: int
    name: str
    parent: str = ""
    definition: str = ""
    synset: str | None = None


def read_lines(lines: Iterable[tuple[int, str]]) -> Iterator[Entry]:
    branch: list[tuple[str, str]] = []  # The last tag and its ancestors: indentation and name.
    for number, line in lines:
        parts = _LINE.fullmatch(line.rstrip())
        if not parts or not line.strip() or COMMENT.match(line):
            continue
        name, *definition = map(str.strip, re.split(r":(?:\s|$)", parts["text"], maxsplit=1))
        branch = _ancestors(branch, parts["indent"], number)
        if len(branch) >= MAX_LEVELS:  # The tree would say so too, but only after the last line.
            raise LineError(number, f"{name!r:.80} is below level {MAX_LEVELS}: move it up.")
        yield Entry(number, name, branch[-1][1] if branch else "", *definition)
        branch.append((parts["indent"], name))


def check_name(entry: Entry, is_table: bool) -> None:
    if not is_table and "\t" in entry.name:
        problem = f"a tab splits the name: write it as name: definition, {_AS_TABLE}."
    elif not is_table and _TABLE_ROW.search(entry.name):
        problem = f"this is a row of a table: keep only the name, {_AS_TABLE}."
    elif _CONTROL.search(entry.name):
        problem = "the name holds a line break or a control code: remove it."
    elif _MARKUP.match(entry.name):
        problem = "this is markup, not a tag: remove the line."
    else:
        return
    raise LineError(entry.line, problem)


def check_list(entries: Sequence[Entry]) -> None:
    """Refuse a header, a title, columns and numbering, as each could also be meant as a tag."""
    first, *others = entries
    parents = {entry.parent for entry in entries}
    after_gaps = [b for a, b in zip(entries, others, strict=False) if b.line > a.line + 1]
    for entry in [first, *(entry for entry in after_gaps[:1] if entry in others[:2])]:
        is_bare = not (entry.parent or entry.definition or entry.name in parents)
        if is_bare and any(map(HEADERS.fullmatch, re.split(r"[,;|] ?", entry.name))):
            raise LineError(
                entry.line,
                f"{entry.name!r:.80} looks like a header: remove it and any title, {_AS_TABLE}. "
                "If it is a tag, move it to the end.",
            )
    stands_apart = len(others) > 1 and after_gaps == others[:1] and first.name not in parents
    if stands_apart and not (first.definition or re.fullmatch("[a-z]+", first.name)):
        raise LineError(
            first.line, f"{first.name!r:.80} looks like a title: remove it, or the gap below it."
        )
    if not others and re.search("[,;]", first.name):
        raise LineError(first.line, "this looks like several tags: put each on its own line.")
    if others and all(re.match(r"\d+[.):,;] ?[^\d\s]", _written(entry)) for entry in entries):
        raise LineError(first.line, "the lines are numbered: remove the numbers.")
    if others and all(re.search(r"[,;|][^\d\s]", entry.name) for entry in entries):
        raise LineError(first.line, f"the lines have columns: keep only the names, {_AS_TABLE}.")


def _written(entry: Entry) -> str:
    return f"{entry.name}: {entry.definition}" if entry.definition else entry.name


def _ancestors(branch: list[tuple[str, str]], indent: str, line: int) -> list[tuple[str, str]]:
    """As in Python, a line is indented further than the one above, or just like an open level."""
    indents = [known for known, _ in branch]
    if indent in indents:
        return branch[: indents.index(indent)]
    if not branch:
        return branch
    if len(set(indent + indents[-1])) > 1:
        raise LineError(line, "the indentation mixes tabs and spaces: use one of them.")
    if not indent.startswith(indents[-1]):
        raise LineError(line, "the indentation matches no level above: line it up with one.")
    if indent == indents[-1] + " ":  # More often a slip than a child.
        raise LineError(line, "the line is indented by one space: use none, or two or more.")
    return branch
