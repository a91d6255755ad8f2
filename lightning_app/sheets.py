"""Reading CSV files as spreadsheets save them, and escaping cells for spreadsheets."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lightning_app.errors import InputError

SEPARATORS = "\t;|,"  # The comma is last, as it is the likeliest to be part of a cell.

# A spreadsheet treats a cell that starts with one of these as a formula. Leading apostrophes are
# matched too, so that `unescape_cell` can always undo `escape_cell`.
_FORMULA = r"'*[=+\-@\t\r]"
_MAX_CELL_LENGTH = 2**31 - 1  # The whole text is in memory already, so csv's own limit saves none.


def escape_cell(cell: str) -> str:
    """Escape a CSV cell, so that it is valid UTF-8 and a spreadsheet does not run it.

    A formula gets a leading `'`. A file name's non-UTF-8 bytes become escapes: `caf\\udce9.jpg`.
    """
    cell = cell.encode(errors="backslashreplace").decode()
    return f"'{cell}" if re.match(_FORMULA, cell) else cell


def unescape_cell(cell: str) -> str:
    """Undo the escaping of `escape_cell`."""
    cell = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda byte: chr(int(byte[1], 16)), cell)
    return cell[1:] if re.match(f"'{_FORMULA}", cell) else cell


def trim(cell: str) -> str:
    """Return a cell's unescaped text, without surrounding spaces or byte-order marks.

    Concatenated files have byte-order marks in the middle.
    """
    cell = cell.replace("\ufeff", "").replace("\xa0", " ").strip()
    return cell and unescape_cell(cell)


class Row(NamedTuple):
    """One row of a CSV file."""

    line: int  # the line on which the row starts, from 1
    cells: list[str]  # not yet trimmed or unescaped


@dataclass(frozen=True)
class Sheet:
    """The non-blank rows of a CSV file, parsed with one separator."""

    path: Path
    separator: str
    rows: list[Row]
    open_quote: int | None  # the line of a quote that is never closed

    def find_header(self, *titles: str) -> tuple[int, list[int]] | None:
        """Find the first row that contains all the lower-case column `titles`.

        Returns:
            The row's index in `rows` and each title's column index, or None if there is no such
            row.
        """
        for number, (line, cells) in enumerate(self.rows):
            header = [trim(cell).lower() for cell in cells]
            if all(title in header for title in titles):
                if repeated := [title for title in titles if header.count(title) > 1]:
                    raise self.error(line, f"two columns are headed {repeated[0]}. Rename one.")
                return number, [header.index(title) for title in titles]
        return None

    def columns(self, start: int, columns: Sequence[int], width: int) -> Iterator[Row]:
        """Yield the rows from index `start` on, each reduced to the given columns.

        Raises:
            InputError: If a quote is never closed, or a row has more than `width` columns.
        """
        if self.open_quote:
            raise self.error(self.open_quote, 'a quote is never closed. Close it, or write "".')
        for line, cells in self.rows[start:]:
            if any(map(trim, cells[width:])):
                raise self.error(
                    line,
                    f"expected {width} columns. Put quotes around a cell that holds "
                    f"{self.separator!r}, or give the file a header that names every column.",
                )
            yield Row(line, [cells[column] if column < len(cells) else "" for column in columns])

    def name(self, line: int, cell: str) -> str:
        """Return a cell as a trimmed name in NFC. Raise `InputError` on a control character."""
        if re.search("[\r\n]", name := trim(cell)):
            raise self.error(line, "a name contains a line break. Check its quotes.")
        if re.search(r"[\0-\x08\x0b-\x1f\x7f]", name):
            raise self.error(line, "a name contains a control character. Remove it.")
        return unicodedata.normalize("NFC", name)

    def error(self, line: int, problem: str) -> InputError:
        """Return an `InputError` that gives the file, the line and the problem."""
        return InputError(f"{self.path}, line {line}: {problem}")


def read_sheet(path: Path, text: str, separator: str) -> Sheet:
    """Parse CSV `text` with the given separator. `path` is used only in error messages."""
    exact, open_quote = _parse_rows(text, separator, padded=False)
    if re.search(f'(^|[\r\n{separator}]) +"', text):
        # Accept a space before an opening quote. Spaces are skipped only if that changes the
        # parse, because a key may begin with a space.
        padded, open_quote = _parse_rows(text, separator, padded=True)
        if _stripped(padded) != _stripped(exact):
            return Sheet(path, separator, padded, open_quote)
    return Sheet(path, separator, exact, open_quote)


def _parse_rows(text: str, separator: str, padded: bool) -> tuple[list[Row], int | None]:
    """Return the non-blank rows, and the line of an unclosed quote if there is one.

    With `padded`, spaces at the start of a cell are skipped.
    """
    # The added empty line is parsed as an empty row, unless it is inside an unclosed quote.
    lines = io.StringIO(text + "\n\n", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded)
    rows, line = [], 1
    csv.field_size_limit(_MAX_CELL_LENGTH)
    for cells in reader:
        rows.append(Row(line, cells))
        line = reader.line_num + 1
    non_blank = [row for row in rows if any(cell.strip() for cell in row.cells)]
    return non_blank, rows[-1].line if rows[-1].cells else None


def _stripped(rows: list[Row]) -> list[list[str]]:
    return [[cell.strip() for cell in row.cells] for row in rows]
