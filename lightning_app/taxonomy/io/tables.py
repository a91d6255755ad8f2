"""Read tags from a table written by `discover` or saved from a spreadsheet."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.sheets import SEPARATORS, Row, read_sheet, trim, unescape_cell
from lightning_app.taxonomy.io.lines import COMMENT, HEADERS, Entry, LineError, read_lines

_SAMPLE_LENGTH = 20_000  # characters used to detect the separator
_MAX_TITLE_ROWS = 5  # rows allowed above the header


def read_table(path: Path, text: str) -> tuple[Iterator[Entry], bool]:
    """Parse a table's text. Return its entries and whether it has a header row."""
    sheet = read_sheet(path, text, _detect_separator(path, text[:_SAMPLE_LENGTH]))
    if sheet.open_quote:
        raise LineError(sheet.open_quote, 'a quote is never closed: close it, or write "".')
    rows = [row for row in sheet.rows if not _is_comment(row.cells[0])]
    for position, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        header = [trim(cell).lower() for cell in row.cells]
        if not any(map(HEADERS.fullmatch, header)):
            continue
        if len(_filled_columns(row)) > 1:
            return _read_columns(row.line, header, rows[position + 1 :]), True
        # A single cell such as "label" may be a tag. It is a header only in the first row, or
        # after a blank line that follows a title.
        if not position or row.line > rows[position - 1].line + 1:
            return _read_outline(rows[position + 1 :]), True
    if any(len(_filled_columns(row)) > 1 for row in rows):
        raise InputError("The table has no column headed name: add one, or keep only the names.")
    return _read_outline(rows), False


def _detect_separator(path: Path, sample: str) -> str:
    """Detect the separator: the one that splits the most rows, with ties going to the comma."""

    def split_rows(separator: str) -> int:
        return sum(len(row.cells) > 1 for row in read_sheet(path, sample, separator).rows)

    return max(",", *SEPARATORS, key=split_rows)


def _is_comment(cell: str) -> bool:
    """Return whether a row's first cell is a comment or Excel's `sep=` line."""
    return bool(COMMENT.match(cell)) or cell.startswith("sep=")


def _filled_columns(row: Row) -> list[int]:
    """Return the indices of the row's non-empty cells."""
    return [column for column, cell in enumerate(row.cells) if trim(cell)]


def _read_outline(rows: Sequence[Row]) -> Iterator[Entry]:
    """Parse rows with one non-empty cell each. The cell's column gives the tag's depth."""
    lines = []
    for row in rows:
        column, *others = _filled_columns(row)
        if others:
            raise _too_many_cells(row.line)
        cell = re.sub(r"^ (?=\S)", "", row.cells[column])  # One space is only padding.
        lines.append((row.line, "  " * column + unescape_cell(cell)))
    return read_lines(lines)


def _read_columns(line: int, header: list[str], rows: Sequence[Row]) -> Iterator[Entry]:
    """Parse the rows below a header, using the name, parent, definition and synset columns."""
    name_column = "name" if "name" in header else next(filter(HEADERS.fullmatch, header))
    if header.count(name_column) > 1:
        raise LineError(line, f"two columns are headed {name_column}: rename one.")
    width = max(column for column, title in enumerate(header) if title) + 1
    for row in rows:
        if _filled_columns(row)[-1] >= width:
            raise _too_many_cells(row.line)
        cells = dict(zip(header, map(trim, row.cells), strict=False))
        synset = cells.get("synset") or None
        # In a row with a synset, the definition only repeats WordNet's, so it is ignored.
        definition = "" if synset else cells.get("definition", "")
        if name := cells.get(name_column):
            yield Entry(row.line, name, cells.get("parent", ""), definition, synset)


def _too_many_cells(line: int) -> LineError:
    return LineError(
        line, "the row has too many cells: put quotes around any that contains the separator."
    )
