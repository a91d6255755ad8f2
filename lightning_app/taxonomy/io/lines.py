"""Parse indented text and plain lists, rejecting lines that would be misread as tags."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lightning_app.taxonomy.tree import MAX_LEVELS

HEADERS = re.compile(r"((tag|class) )?names?|(tag|label|keyword)s?|class(es)?|categor(y|ies)", re.I)
COMMENT = re.compile(r"\s*#(\s|$)")  # "#sunset" is a tag.
_LINE = re.compile(r"(?P<indent>\s*)(?:[-*•] +)?(?P<text>.*)", re.DOTALL)
_CSV_ADVICE = "or use the extension .csv"
_TABLE_ROW = re.compile(r'^".*"$|^[|,;]|[|,;]$')
_CONTROL = re.compile(r"[\0-\x1f\x7f]")
_MARKUP = re.compile(r"```|~~~|##+ |[=*]{3,}$")


class LineError(Exception):
    """A parse error. Its arguments are the line number and the message."""


class Entry(NamedTuple):
    """A tag as read from a file. The fields after `line` match those of the JSON format."""

    line: int
    name: str
    parent: str = ""
    definition: str = ""
    synset: str | None = None


def read_lines(lines: Iterable[tuple[int, str]]) -> Iterator[Entry]:
    """Parse (line number, text) pairs of the form `name[: definition]` into entries.

    Indentation gives each entry its parent. Blank lines, comments and bullet marks are ignored.
    """
    branch: list[tuple[str, str]] = []  # (indentation, name) from the top level to the last tag
    for number, line in lines:
        parts = _LINE.fullmatch(line.rstrip())
        if not parts or not line.strip() or COMMENT.match(line):
            continue
        name, *definition = map(str.strip, re.split(r":(?:\s|$)", parts["text"], maxsplit=1))
        branch = _ancestors(branch, parts["indent"], number)
        if len(branch) >= MAX_LEVELS:  # `Tree` checks this too, but only after the last line.
            raise LineError(number, f"{name!r:.80} is over {MAX_LEVELS} levels deep: move it up.")
        yield Entry(number, name, branch[-1][1] if branch else "", *definition)
        branch.append((parts["indent"], name))


def check_name(entry: Entry, is_table: bool) -> None:
    """Raise LineError if the name looks like a table row or markup, or has control characters."""
    if not is_table and "\t" in entry.name:
        problem = f"the name contains a tab: write `name: definition`, {_CSV_ADVICE}."
    elif not is_table and _TABLE_ROW.search(entry.name):
        problem = f"this is a row of a table: keep only the name, {_CSV_ADVICE}."
    elif _CONTROL.search(entry.name):
        problem = "the name contains a line break or a control character: remove it."
    elif _MARKUP.match(entry.name):
        problem = "this is markup, not a tag: remove the line."
    else:
        return
    raise LineError(entry.line, problem)


def check_list(entries: Sequence[Entry]) -> None:
    """Raise LineError on what looks like a header, a title, several columns or numbering.

    Any of these could also be meant as a tag, so the user is asked to fix the file.
    """
    first, *others = entries
    parents = {entry.parent for entry in entries}
    after_gaps = [b for a, b in zip(entries, others, strict=False) if b.line > a.line + 1]
    for entry in [first, *(entry for entry in after_gaps[:1] if entry in others[:2])]:
        is_bare = not (entry.parent or entry.definition or entry.name in parents)
        if is_bare and any(map(HEADERS.fullmatch, re.split(r"[,;|] ?", entry.name))):
            raise LineError(
                entry.line,
                f"{entry.name!r:.80} looks like a header: remove it and any title, {_CSV_ADVICE}. "
                "If it is a tag, move it to the end.",
            )
    stands_apart = len(others) > 1 and after_gaps == others[:1] and first.name not in parents
    if stands_apart and not (first.definition or re.fullmatch("[a-z]+", first.name)):
        raise LineError(
            first.line, f"{first.name!r:.80} looks like a title: remove it, or the gap below it."
        )
    if not others and re.search("[,;]", first.name):
        raise LineError(first.line, "this looks like several tags: put each on its own line.")
    if others and all(re.match(r"\d+[.):,;] ?[^\d\s]", _line_text(entry)) for entry in entries):
        raise LineError(first.line, "the lines are numbered: remove the numbers.")
    if others and all(re.search(r"[,;|][^\d\s]", entry.name) for entry in entries):
        raise LineError(first.line, f"the lines have columns: keep only the names, {_CSV_ADVICE}.")


def _line_text(entry: Entry) -> str:
    return f"{entry.name}: {entry.definition}" if entry.definition else entry.name


def _ancestors(branch: list[tuple[str, str]], indent: str, line: int) -> list[tuple[str, str]]:
    """Return the part of `branch` that holds the ancestors of a line indented by `indent`.

    As in Python, a line must be indented more than the previous one, or match an enclosing level.
    """
    indents = [known for known, _ in branch]
    if indent in indents:
        return branch[: indents.index(indent)]
    if not branch:
        return branch
    if len(set(indent + indents[-1])) > 1:
        raise LineError(line, "the indentation mixes tabs and spaces: use one of them.")
    if not indent.startswith(indents[-1]):
        raise LineError(line, "the indentation matches no level above: line it up with one.")
    if indent == indents[-1] + " ":  # One extra space is usually a typo.
        raise LineError(line, "the line is indented by one space: use none, or two or more.")
    return branch
