"""Find the table in a file that `discover` wrote or a spreadsheet saved."""

import re
from collections.abc import Sequence
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.sheets import Row, detect_separator, trim, unescape_cell, without_total
from lightning_app.taxonomy.io.columns import is_header, is_known, titles, too_many_cells
from lightning_app.taxonomy.io.entries import COMMENT, HEADERS, MAX_TITLE_ROWS


def find_table(path: Path, text: str, is_table: bool) -> tuple[Row, list[Row]] | None:
    """Return the header and the rows below it, if the text has a header of several columns.

    If the extension is not that of a table, the header must be beyond doubt, since `tag, label` may
    be a name.
    """
    for sheet in detect_separator(path, text):
        if header := _find_header(list(filter(_has_data, sheet.sample)), is_table):
            rows = [row for row in sheet.rows() if row.line > header.line and _has_data(row)]
            return header, list(without_total(path, rows))
    return None


def read_outline(path: Path, text: str) -> tuple[list[tuple[int, str]], bool]:
    """Read a table with one non-empty cell in each row, whose column gives the tag's depth.

    Returns the rows as numbered lines of indented text, and whether a header was removed.
    """
    rows, has_header = list(filter(_has_data, detect_separator(path, text)[0].rows())), False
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


def _find_header(rows: Sequence[Row], is_table: bool) -> Row | None:
    """Return the header among the first rows of a file, if it has one of several columns."""
    wide_rows = [row for row in rows[: MAX_TITLE_ROWS + 1] if len(_filled_columns(row)) > 1]
    candidates = [row for row in wide_rows if is_header(row)]
    if not is_table:  # In `dog: a pet, name`, the title is only part of a definition.
        candidates = [row for row in candidates if ": " not in row.cells[0]]
    for row in candidates:
        if "name" in titles(row):
            return row
    # Other titles, such as `tag` or `class`, may also be names. They need more evidence.
    for row in candidates:
        below = [other for other in rows if other.line > row.line]
        has_columns_below = sum(len(other.cells) > 1 for other in below) > len(below) / 2
        has_two_known_titles = sum(map(is_known, set(titles(row)))) >= 2
        if not is_table:
            is_certain = row is rows[0] and has_columns_below and has_two_known_titles
        elif row is rows[0]:
            is_certain = True
        else:  # The rows above it would be a title.
            is_certain = has_columns_below and (has_two_known_titles or row is wide_rows[0])
        if is_certain:
            return row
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
