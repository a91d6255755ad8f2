"""Reads tags from a table, as `discover` writes it or a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from lightning_app.errors import InputError
from lightning_app.taxonomy.tree_lines import COMMENT, HEADERS, Entry, LineError, read_lines

_Row = tuple[int, list[str]]  # line number, cells
_SAMPLE = 100  # rows that show the separator and the header


def read_table(text: str) -> tuple[Iterator[Entry], bool]:
    """The tags, and whether a header vouches for them. One column is read as indented text."""
    separator = max(",;\t|", key=lambda each: sum(len(row) > 1 for _, row in _top(text, each)))
    top = _top(text, separator)
    wide = [(line, cells) for line, cells in top if any(map(str.strip, cells[1:]))]
    for position, (line, cells) in enumerate(top):
        header = [cell.strip().lower() for cell in cells]
        # "label" may be a tag, so such a word is a header only where nothing else can be.
        is_first = line == wide[0][0] if wide else position == 0
        after_title = position == 1 and line > top[0][0] + 1
        if "name" in header or ((is_first or after_title) and any(map(HEADERS.fullmatch, header))):
            rows = islice(_rows(text, separator), position + 1, None)
            if wide:
                return _columns(header, rows), True
            if is_first or after_title:
                return _column(rows), True
    if wide:
        raise InputError("The table has no column headed name: add one, or keep only the names.")
    return _column(_rows(text, separator)), False


def _top(text: str, separator: str) -> list[_Row]:
    return list(islice(_rows(text, separator), _SAMPLE))


def _rows(text: str, separator: str) -> Iterator[_Row]:
    """Without empty rows, comments, or the line that tells Excel the separator."""
    reader = csv.reader(io.StringIO(text), delimiter=separator)
    try:
        for cells in reader:
            if "".join(cells).strip() and not (COMMENT.match(cells[0]) or cells[0][:4] == "sep="):
                yield reader.line_num, cells
    except csv.Error as error:
        raise LineError(reader.line_num, f"this is not CSV ({error}): check its quotes.") from None


def _column(rows: Iterator[_Row]) -> Iterator[Entry]:
    # One space before a cell is padding, and more are indentation.
    return read_lines((n, re.sub(r"^ (?=\S)", "", _fitted(n, cells, 1)[0])) for n, cells in rows)


def _columns(header: list[str], rows: Iterator[_Row]) -> Iterator[Entry]:
    names = "name" if "name" in header else next(filter(HEADERS.fullmatch, header))
    width = max(index for index, title in enumerate(header) if title) + 1
    for line, cells in rows:
        row = dict(zip(header, map(str.strip, _fitted(line, cells, width)), strict=False))
        synset = row.get("synset") or None
        # Beside a synset, the definition is only its gloss.
        definition = "" if synset else row.get("definition", "")
        if row[names]:
            yield Entry(line, row[names], row.get("parent", ""), definition, synset)


def _fitted(line: int, cells: list[str], width: int) -> list[str]:
    if len(cells) < width or any(map(str.strip, cells[width:])):
        raise LineError(
            line,
            f"the cells do not fit the header: give the row {width}, "
            "and put quotes around any that holds the separator.",
        )
    return cells
