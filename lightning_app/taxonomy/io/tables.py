"""Reads tags from a table, as `discover` writes it or a spreadsheet saves it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.sheets import SEPARATORS, Row, read_sheet, trim, unguard
from lightning_app.taxonomy.io.lines import COMMENT, HEADERS, Entry, LineError, read_lines

_SAMPLE = 20_000  # characters that show the separator
_TITLE_ROWS = 5  # that may stand above the header


def read_table(path: Path, text: str) -> tuple[Iterator[Entry], bool]:
    """The tags, and whether a header vouches for them."""
    sheet = read_sheet(path, text, _separator(path, text[:_SAMPLE]))
    if sheet.open_quote:
        raise LineError(sheet.open_quote, 'a quote is never closed: close it, or write "".')
    rows = [row for row in sheet.rows if not _is_remark(row.cells[0])]
    for position, row in enumerate(rows[: _TITLE_ROWS + 1]):
        header = [trim(cell).lower() for cell in row.cells]
        if not any(map(HEADERS.fullmatch, header)):
            continue
        if len(_filled(row)) > 1:
            return _columns(row.line, header, rows[position + 1 :]), True
        # "label" may be a tag, so a lone word is a header only at the top, or after a title's gap.
        if not position or row.line > rows[position - 1].line + 1:
            return _outline(rows[position + 1 :]), True
    if any(len(_filled(row)) > 1 for row in rows):
        raise InputError("The table has no column headed name: add one, or keep only the names.")
    return _outline(rows), False


def _separator(path: Path, sample: str) -> str:
    def split_rows(separator: str) -> int:
        return sum(len(row.cells) > 1 for row in read_sheet(path, sample, separator).rows)

    return max(",", *SEPARATORS, key=split_rows)


def _is_remark(cell: str) -> bool:
    """A comment, or the line that tells Excel the separator."""
    return bool(COMMENT.match(cell)) or cell.startswith("sep=")


def _filled(row: Row) -> list[int]:
    return [column for column, cell in enumerate(row.cells) if trim(cell)]


def _outline(rows: Sequence[Row]) -> Iterator[Entry]:
    """A cell in each row, read as indented text. Each column is a level further down."""
    lines = []
    for row in rows:
        column, *others = _filled(row)
        if others:
            raise _overflow(row.line)
        cell = re.sub(r"^ (?=\S)", "", row.cells[column])  # One space is only padding.
        lines.append((row.line, "  " * column + unguard(cell)))
    return read_lines(lines)


def _columns(line: int, header: list[str], rows: Sequence[Row]) -> Iterator[Entry]:
    names = "name" if "name" in header else next(filter(HEADERS.fullmatch, header))
    if header.count(names) > 1:
        raise LineError(line, f"two columns are headed {names}: rename one.")
    width = max(column for column, title in enumerate(header) if title) + 1
    for row in rows:
        if _filled(row)[-1] >= width:
            raise _overflow(row.line)
        cells = dict(zip(header, map(trim, row.cells), strict=False))
        synset = cells.get("synset") or None
        # Beside a synset, the definition is only its gloss.
        definition = "" if synset else cells.get("definition", "")
        if name := cells.get(names):
            yield Entry(row.line, name, cells.get("parent", ""), definition, synset)


def _overflow(line: int) -> LineError:
    return LineError(
        line, "the cells do not fit the header: put quotes around any that holds the separator."
    )
