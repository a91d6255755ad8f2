"""Tables to a spreadsheet and back: cells that stay text, and rows as it saves them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lightning_app.errors import InputError

SEPARATORS = "\t;|,"  # The comma is last, as it is the likeliest to be part of a cell.

# A spreadsheet runs a cell that starts with one of these. Quotes already in front are matched
# too, so that `unguard` can always undo `guard`.
_FORMULA = r"'*[=+\-@\t\r]"


def guard(cell: str) -> str:
    """A file name that is not UTF-8 is spelled as Python does, such as `caf\\udce9.jpg`."""
    cell = cell.encode(errors="backslashreplace").decode()
    return f"'{cell}" if re.match(_FORMULA, cell) else cell


def unguard(cell: str) -> str:
    cell = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda byte: chr(int(byte[1], 16)), cell)
    return cell[1:] if re.match(f"'{_FORMULA}", cell) else cell


def trim(cell: str) -> str:
    """A cell's text. Files that were joined have a byte-order mark inside."""
    return unguard(cell.replace("\ufeff", "").replace("\xa0", " ").strip())


class Row(NamedTuple):
    line: int  # where it starts
    cells: list[str]  # as they stand, with their spaces and guards


@dataclass(frozen=True)
class Sheet:
    """A text's rows under one separator, without the blank ones."""

    path: Path
    separator: str
    rows: list[Row]
    open_quote: int | None  # the line of a quote that is never closed

    def headed(self, *titles: str) -> tuple[int, list[int]] | None:
        """The first row that has all the titles, and their columns."""
        for number, (line, cells) in enumerate(self.rows):
            header = [trim(cell).lower() for cell in cells]
            if all(title in header for title in titles):
                if twice := [title for title in titles if header.count(title) > 1]:
                    raise self.error(line, f"two columns are headed {twice[0]}. Rename one.")
                return number, [header.index(title) for title in titles]
        return None

    def columns(self, start: int, columns: Sequence[int], width: int) -> Iterator[Row]:
        """These cells of each row from `start` on. No row may be wider than `width`."""
        if self.open_quote:
            raise self.error(self.open_quote, 'a quote is never closed. Close it, or write "".')
        for line, cells in self.rows[start:]:
            if any(map(trim, cells[width:])):
                raise self.error(
                    line,
                    f"expected {width} columns. Put quotes around a cell that holds "
                    f"{self.separator!r}, or give the file a header that names every column.",
                )
            yield Row(line, [(cells + [""] * width)[column] for column in columns])

    def name(self, line: int, cell: str) -> str:
        if re.search("[\r\n]", name := trim(cell)):
            raise self.error(line, "a name runs over several lines. Check its quotes.")
        return name

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")


def read_sheet(path: Path, text: str, separator: str) -> Sheet:
    exact, open_quote = _rows(text, separator, padded=False)
    if re.search(f'(^|[\r\n{separator}]) +"', text):
        # Quotes after a space still enclose a cell, though a key may begin with a space.
        padded, open_quote = _rows(text, separator, padded=True)
        if _stripped(padded) != _stripped(exact):
            return Sheet(path, separator, padded, open_quote)
    return Sheet(path, separator, exact, open_quote)


def _rows(text: str, separator: str, padded: bool) -> tuple[list[Row], int | None]:
    # The empty line at the end comes out as a row of its own, unless a quote swallows it.
    lines = io.StringIO(text + "\n\n", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error:  # A cell has outgrown the reader's limit.
        rows.append(Row(line, [""]))
    filled = [row for row in rows if any(cell.strip() for cell in row.cells)]
    return filled, rows[-1].line if rows[-1].cells else None


def _stripped(rows: list[Row]) -> list[list[str]]:
    return [[cell.strip() for cell in row.cells] for row in rows]
