"""Read CSV files as spreadsheets save them, and write ones that a spreadsheet cannot run."""

import csv
import logging
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice, pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

from lightning_app.errors import InputError, LineError
from lightning_app.files import read_text
from lightning_app.strings import as_utf8

log = logging.getLogger(__name__)

SEPARATORS = "\t;|,"  # The comma is last, as it is the likeliest to be part of a cell.
_SAMPLE_ROWS = 200  # rows in which the separator and the header are looked for
_MAX_CELL_LENGTH = 2**31 - 1  # The whole text is in memory already, so csv's own limit saves none.
_TOTAL = re.compile(r"((grand )?total|sum):? [\d.,%\s]+", re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n|\Z)")

# Where a formula could start: at the start of a cell, or inside it if a spreadsheet splits on
# something other than the comma. It then ignores our quotes, and takes a closing quote right after
# a separator for an opening one. Apostrophes are matched so that escaping can always be undone.
_AT_START = r"^(?='*[=+\-@\t\r])"
_AFTER_SEPARATOR = r"""(?<=[;|\t\r\n])(?=['"]*(?:[=+\-@]|\Z))"""
_AFTER_SPACE = r"""(?<= )(?=['"]*(?:[=+\-@](?! )|\Z))"""  # not in `IMG - Copy.jpg`
_FORMULA = re.compile(f"{_AT_START}|{_AFTER_SEPARATOR}|{_AFTER_SPACE}")
_ESCAPED_FORMULA = re.compile(f"(?:{_FORMULA.pattern})'")
# Quotes at the start of a line hold for any separator, so a key needs no escape inside it.
_FORMULA_IN_FIRST_CELL = re.compile(f"{_AT_START}|(?:{_FORMULA.pattern})(?=')")
_NEEDS_QUOTES = re.compile(r"""[",;|\t\r\n]|^ | $| [=+\-@](?! )""")
_PLAIN = re.compile(r"\w[\w./-]*(?: \w[\w./-]*)*")  # Most cells need no other check.

Record = tuple[int, dict[str, str]]  # a row's line number, and its cells by column title


class MissingColumnError(InputError):
    """No row of a CSV file has all the required column titles."""


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[Record]:
    """Read some columns of a UTF-8 CSV file, however a spreadsheet saved it.

    The separator is detected. Titles may have any letter case and order. Blank rows, rows above the
    header, repeats of the header and a last row of totals are skipped.

    Returns each row's line number and its unescaped cells by title. The titles in `required` and
    `optional` are lower case, and an optional column that is missing gives "". Cells are trimmed,
    except in the column `key`, since a file's name may start or end with a space.

    Raises:
        MissingColumnError: At once, if there is no such header.
        InputError: While iterating, if a row is invalid.
    """
    missing = list(required)  # from the row that comes closest to a header
    for sheet in detect_separator(path, read_text(path, newline="")):
        for row in sheet.sample:
            titles = list(map(_as_title, row.cells))
            missing = min(missing, [it for it in required if it not in titles], key=len)
            if not missing:
                return sheet.records(Row(row.line, titles), [*required, *optional])
    lacking = " or ".join(missing)
    raise MissingColumnError(f"{path} has no column headed {lacking}: add it to the header row.")


def read_number(text: str) -> float:
    """Parse a finite number with a decimal point or a decimal comma, or raise `InputError`."""
    with suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
    raise InputError(f"{text!r:.80} is not a number: write it like 0.5 or 0,5.")


def read_name(path: Path, line: int, cell: str) -> str:
    """Return a cell as a name in Unicode's NFC form. Raise `InputError` on a control character."""
    if control := re.search(r"[\0-\x08\x0a-\x1f\x7f]", cell):
        if control[0] in "\r\n":
            raise LineError(line, "a name contains a line break. Check its quotes.", path)
        raise LineError(line, "a name contains a control character. Remove it.", path)
    return unicodedata.normalize("NFC", cell)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a UTF-8 CSV file whose lines are those of `format_row`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(f"{format_row(row)}\r\n" for row in chain([header], rows))


def format_row(row: Sequence[object]) -> str:
    """Return a line of CSV, without its end, that has no formula under any usual separator.

    Only strings are escaped, so pass a negative number as a number. None is an empty cell.
    """
    return ",".join([_format_cell(cell, column == 0) for column, cell in enumerate(row)])


def _format_cell(cell: object, is_first: bool) -> str:
    if not isinstance(cell, str):
        return "" if cell is None else str(cell)
    if _PLAIN.fullmatch(cell):
        return cell
    cell = as_utf8(cell)
    cell = (_FORMULA_IN_FIRST_CELL if is_first else _FORMULA).sub("'", cell)
    # csv.writer cannot be told to quote a cell for holding another separator than its own.
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def unescape_cell(cell: str) -> str:
    """Undo the escaping of formulas, and of file names that are not UTF-8."""
    if "\\u" in cell:
        cell = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda byte: chr(int(byte[1], 16)), cell)
    return _ESCAPED_FORMULA.sub("", cell) if "'" in cell else cell


def _as_title(cell: str) -> str:
    """Return a cell in the form of our column titles: `Saved As` is `saved_as`."""
    return re.sub("[ -]", "_", trim(cell).lower())


def trim(cell: str) -> str:
    """Return a cell's unescaped text, without surrounding spaces or byte-order marks.

    Concatenated files have byte-order marks in the middle.
    """
    return unescape_cell(cell.replace("\ufeff", "").replace("\xa0", " ").strip()).strip()


class Row(NamedTuple):
    """One row of a CSV file."""

    line: int  # the line on which the row starts, from 1
    cells: list[str]  # not yet trimmed or unescaped


def without_total(path: Path, rows: Iterable[Row]) -> Iterator[Row]:
    """Yield the rows, except for a last one that has only a word such as `Total` and numbers."""
    for row, following in pairwise(chain(rows, [None])):
        assert row
        if following or not _TOTAL.fullmatch(" ".join(map(trim, row.cells)).strip()):
            yield row
        else:
            log.warning("%s: ignoring the total on line %d.", path, row.line)


class Sheet:
    """The text of a CSV file, split at one separator. `path` is used only in messages."""

    def __init__(self, path: Path, text: str, separator: str) -> None:
        self.path, self.text, self.separator = path, text, separator

    @cached_property
    def sample(self) -> list[Row]:
        """The first non-blank rows, up to any quote that is never closed."""
        rows = []
        with suppress(LineError):
            for row in islice(self._parse(skip_spaces=True), _SAMPLE_ROWS):
                rows.append(row)
        return rows

    def rows(self) -> Iterator[Row]:
        """Yield the non-blank rows. Raise `InputError` at a quote that is never closed."""
        return self._parse(skip_spaces=self._has_padded_quotes())

    def records(self, header: Row, titles: Sequence[str]) -> Iterator[Record]:
        """Yield the rows below a header of lower-case titles, as `read_table` does."""
        if repeated := [title for title in titles if header.cells.count(title) > 1]:
            problem = f"two columns are headed {repeated[0]}. Rename one."
            raise LineError(header.line, problem, self.path)
        columns = [
            (title, header.cells.index(title), unescape_cell if title == "key" else trim)
            for title in titles
            if title in header.cells
        ]
        blanks = dict.fromkeys(titles, "")
        for line, cells in self._rows_below(header):
            record = {title: clean(cells[column]) for title, column, clean in columns}
            may_be_header = record[titles[0]].lower().rstrip().endswith(titles[0])
            if not (may_be_header and all(_as_title(record[t]) == t for t in record)):
                yield line, blanks | record

    def _rows_below(self, header: Row) -> Iterator[Row]:
        """Yield the rows below the header, each with at least as many cells as it has."""
        width, unsplit_lines = len(header.cells), []
        for row in without_total(self.path, (it for it in self.rows() if it.line > header.line)):
            if len(row.cells) < width:
                if len(row.cells) == 1:  # a title, or a row that was typed with another separator
                    unsplit_lines.append(row.line)
                row.cells.extend([""] * (width - len(row.cells)))
            elif len(row.cells) > width and any(map(trim, row.cells[width:])):
                problem = (
                    f"expected {width} columns. Put quotes around a cell that holds "
                    f"{self.separator!r}, or give the file a header that names every column."
                )
                raise LineError(row.line, problem, self.path)
            yield row
        if unsplit_lines:
            message = "%s: %d rows have no %r, from line %d on."
            log.warning(message, self.path, len(unsplit_lines), self.separator, unsplit_lines[0])

    def _has_padded_quotes(self) -> bool:
        """Return whether spaces come before an opening quote, as in `a, "b"`.

        Only then are they skipped, because a key may begin with a space.
        """
        if ' "' not in self.text:
            return False
        exact, skipped = (
            ([cell.strip() for cell in row.cells] for row in self._parse(skip_spaces))
            for skip_spaces in (False, True)
        )
        try:
            return any(a != b for a, b in zip_longest(exact, skipped))
        except LineError:
            return True

    def _parse(self, skip_spaces: bool) -> Iterator[Row]:
        # Text files have no NUL, so this one marks the end. It is alone unless a quote is open.
        lines = chain((line[0] for line in _LINE.finditer(self.text)), ["\n", "\0"])
        csv.field_size_limit(_MAX_CELL_LENGTH)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=skip_spaces)
        line = 1
        for cells in reader:
            content = "".join(cells)
            if content.endswith("\n\0"):
                raise LineError(line, 'a quote is never closed. Close it, or write "".', self.path)
            if content.strip() not in ("", "\0"):
                yield Row(line, cells)
            line = reader.line_num + 1


def detect_separator(path: Path, text: str) -> list[Sheet]:
    """Return the text as split at each possible separator. The one that splits most rows is first.

    The comma is always possible, since a table may have a single column.
    """

    def split_rows(sheet: Sheet) -> int:
        return sum(len(row.cells) > 1 for row in sheet.sample)

    sheets = [Sheet(path, text, separator) for separator in SEPARATORS]
    possible = [sheet for sheet in sheets if split_rows(sheet) or sheet.separator == ","]
    return sorted(possible, key=split_rows, reverse=True)
