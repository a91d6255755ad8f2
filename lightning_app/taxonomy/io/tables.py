"""Find the table in a file that `discover` wrote or a spreadsheet saved."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.sheets import SEPARATORS, Row, read_sheet, trim, unescape_cell
from lightning_app.taxonomy.io.columns import is_header, is_known, titles, too_many_cells
from lightning_app.taxonomy.io.entries import COMMENT, HEADERS, MAX_TITLE_ROWS, LineError

_SAMPLE_LINES = 200  # lines used to detect the separator and the header


def find_table(path: Path, text: str, is_table: bool) -> tuple[Row, list[Row]] | None:
    """Return the header and the rows below it, if the text has a header of several columns.

    Args:
        path: The file, for error messages.
        text: The file's text.
        is_table: Whether the file's extension is that of a table. If not, the header must be
            beyond doubt, since `tag, label` may be a name.
    """
    for separator, sample in _samples(path, text):
        if _find_header(sample, is_table) is not None:
            rows = _read_rows(path, text, separator)
            if (position := _find_header(rows[: len(sample)], is_table)) is not None:
                return rows[position], rows[position + 1 :]
    return None


def read_outline(path: Path, text: str) -> tuple[list[tuple[int, str]], bool]:
    """Read a table with one non-empty cell in each row, whose column gives the tag's depth.

    Returns:
        The rows as numbered lines of indented text, and whether a header was removed.
    """
    rows, has_header = _read_rows(path, text, _samples(path, text)[0][0]), False
    for position, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        # A single cell such as "label" may be a tag. It is a header only in the first row, or
        # after a blank line that follows a title.
        stands_apart = not position or row.line > rows[position - 1].line + 1
        if stands_apart and any(map(HEADERS.fullmatch, titles(row))):
            rows, has_header = rows[position + 1 :], True
            break
    lines = []
    for row in rows:
        column, *others = _filled_columns(row)
        if others and has_header:
            raise too_many_cells(row.line)
        if others:
            raise InputError("The table has no column headed name: add one, or keep only names.")
        cell = re.sub(r"^ (?=\S)", "", row.cells[column])  # One space is only padding.
        lines.append((row.line, "  " * column + unescape_cell(cell)))
    return lines, has_header


def _samples(path: Path, text: str) -> list[tuple[str, list[Row]]]:
    """Return each separator with the first rows that it gives.

    The one that splits the most rows comes first, with ties going to the comma.
    """
    start = "\n".join(islice(filter(str.strip, text.split("\n")), _SAMPLE_LINES))
    samples = [
        (separator, [row for row in read_sheet(path, start, separator).rows if _has_data(row)])
        for separator in dict.fromkeys("," + SEPARATORS)
    ]
    return sorted(samples, key=lambda sample: -sum(len(row.cells) > 1 for row in sample[1]))


def _read_rows(path: Path, text: str, separator: str) -> list[Row]:
    sheet = read_sheet(path, text, separator)
    if sheet.open_quote:
        raise LineError(sheet.open_quote, 'a quote is never closed: close it, or write "".')
    return [row for row in sheet.rows if _has_data(row)]


def _find_header(rows: Sequence[Row], is_table: bool) -> int | None:
    """Return the position of a header of several columns. One with `name` is preferred."""
    wide = [i for i, row in enumerate(rows[: MAX_TITLE_ROWS + 1]) if len(_filled_columns(row)) > 1]
    # A definition may contain any word.
    top = [i for i in wide if is_header(rows[i]) and (is_table or ": " not in rows[i].cells[0])]
    for position in top:
        if "name" in titles(rows[position]):
            return position
    for position in top:
        below = rows[position + 1 :]
        is_split = 2 * sum(len(row.cells) > 1 for row in below) > len(below)
        is_clear = sum(map(is_known, set(titles(rows[position])))) > 1
        if is_table and (not position or (is_split and (is_clear or position == wide[0]))):
            return position
        if is_split and is_clear and not position:
            return position
    return None


def _has_data(row: Row) -> bool:
    """Return whether a row is more than a comment, Excel's `sep=` line or Markdown's rule."""
    first, filled = row.cells[0], [cell for cell in map(trim, row.cells) if cell]
    if first.strip() == "#" and len(filled) > 1:  # the header of a column of row numbers
        return True
    is_rule = all(re.fullmatch(r":?--+:?", cell) for cell in filled)
    return not (is_rule or COMMENT.match(first) or first.startswith("sep="))


def _filled_columns(row: Row) -> list[int]:
    """Return the indices of the row's non-empty cells."""
    return [column for column, cell in enumerate(row.cells) if trim(cell)]
