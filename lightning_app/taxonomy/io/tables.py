"""Find the table in a file that `discover` or a spreadsheet saved, and read its tags by header."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from lightning_app.errors import InputError, LineError
from lightning_app.sheets import Record, Row, detect_separator, trim, unescape_cell, without_total
from lightning_app.taxonomy.io.entries import (
    COMMENT,
    HEADERS,
    MAX_TITLE_ROWS,
    NAME_HEADERS,
    Entry,
    warn,
)
from lightning_app.taxonomy.io.paths import expand_arrows, from_paths
from lightning_app.taxonomy.wordnet import normalise

_RANKS = ("domain", "kingdom", "phylum", "class", "order", "family", "tribe", "genus")
_KINDS = "|".join(["categor(?:y|ies)", "classes", "group", "topic", *_RANKS])
_LEVEL = re.compile(
    rf"(?P<above>(?:super|main|top) ?)?(?P<kind>{_KINDS})(?: ?name)?"
    rf"|(?P<below>(?:sub ?)+)(?P<subkind>{_KINDS}|tag|label|keyword|type|species)(?: ?name)?"
    rf"|(?:(?:{_KINDS}|level|tier|tag|label|keyword|cat|lvl|l) ?)+(?P<number>\d\d?)"
)
_PARENT = re.compile(r"(parent|broader)( ?(name|tag|label|keyword|class|category|term))?")
_ID = re.compile(r"((tag|label|keyword|class|category|node|taxon) ?)?(id|code|key)")
_PARENT_ID = re.compile(rf"parent ?{_ID.pattern}|pid")
_CHILD = re.compile(r"child( ?name)?")
_LEAF = re.compile(r"(item|object|thing|term|leaf|breed|type|product)s?( ?name)?")
_REMARKS = re.compile(r"definition|synset|(description|note|comment)s?")
_NO_PARENT = {"", "0", "-1", "-", "null", "none", "nan", "na", "n/a", "\\n"}
_TOO_MANY_CELLS = "the row has too many cells: put quotes around any that contains the separator."


def read_with_header(path: Path, text: str, is_table: bool, names_only: bool) -> list[Entry] | None:
    """Read the tags of a text that has a header of several columns. Return None for any other.

    If the extension is not that of a table, the header must be beyond doubt, since `tag, label` may
    be a name.
    """
    for sheet in detect_separator(path, text):
        if header := _find_header(list(filter(_has_data, sheet.sample)), is_table):
            rows = [row for row in sheet.rows() if row.line > header.line and _has_data(row)]
            return _read_columns(path, header, list(without_total(path, rows)), names_only)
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
        if stands_apart and any(map(HEADERS.fullmatch, _titles(row))):
            rows, has_header = rows[position + 1 :], True
            break
    lines = []
    for row in rows:
        column, *others = _filled_columns(row)
        if others and has_header:
            raise LineError(row.line, _TOO_MANY_CELLS)
        if others:
            raise InputError("The table has no column headed name: add one, or keep only names.")
        cell = re.sub(r"^ (?=\S)", "", row.cells[column])  # One space is only padding.
        lines.append((row.line, "  " * column + unescape_cell(cell)))
    return lines, has_header


def _find_header(rows: Sequence[Row], is_table: bool) -> Row | None:
    """Return the header among the first rows of a file, if it has one of several columns."""
    wide_rows = [row for row in rows[: MAX_TITLE_ROWS + 1] if len(_filled_columns(row)) > 1]
    candidates = [row for row in wide_rows if _is_header(set(_titles(row)))]
    if not is_table:  # In `dog: a pet, name`, the title is only part of a definition.
        candidates = [row for row in candidates if ": " not in row.cells[0]]
    for row in candidates:
        if "name" in _titles(row):
            return row
    # Other titles, such as `tag` or `class`, may also be names. They need more evidence.
    for row in candidates:
        below = [other for other in rows if other.line > row.line]
        has_columns_below = sum(len(other.cells) > 1 for other in below) > len(below) / 2
        has_two_known_titles = sum(map(_is_known, set(_titles(row)))) >= 2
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


def _titles(row: Row) -> list[str]:
    """Return a row's cells in the form in which headers are compared."""
    return [normalise(trim(cell)) for cell in row.cells]


def _is_header(titles: set[str]) -> bool:
    """Return whether a row could be a header: it has a column of names, or several levels."""
    return any(map(_is_name, titles)) or sum(bool(_LEVEL.fullmatch(t)) for t in titles) > 1


def _is_known(title: str) -> bool:
    """Return whether a header is that of a column with names, parents or their ids."""
    patterns = (NAME_HEADERS, _LEVEL, _PARENT, _ID, _PARENT_ID, _CHILD)
    return title == "definition" or any(pattern.fullmatch(title) for pattern in patterns)


def _read_columns(path: Path, top: Row, rows: Sequence[Row], names_only: bool) -> list[Entry]:
    """Read the rows below the header `top`.

    A tag's parent comes from a column of parents' names or ids, or from a column for each level.
    With `names_only`, a table that has a column of names gives only that column.
    """
    header = _titles(top)
    records = list(_records(header, rows, names_only))
    # A column of the parents' names is preferred to one of their ids.
    parent = next((t for kind in (_PARENT, _PARENT_ID) for t in header if kind.fullmatch(t)), None)
    name, levels = _name_and_levels(header, records)
    if name is None:
        columns = levels[:1] if parent else sorted(levels, key=_depth)
    else:
        columns = [name] if names_only or parent else _path_columns(name, levels, header)
    if repeated := [title for title in [*columns, parent] if title and header.count(title) > 1]:
        raise LineError(top.line, f"two columns are headed {repeated[0]}: rename one.")
    if name is None and not parent:
        after = [*header, ""][max(map(header.index, columns)) + 1]
        if after and not (_REMARKS.fullmatch(after) or _holds_numbers(after, records)):
            warn(path, f"ignoring the column {after:.80}. If it holds tags, head it `name`.")
    if len(columns) > 1:
        return from_paths(_read_levels(path, columns, records))
    (name,) = columns
    records = [(line, cells) for line, cells in records if cells.get(name)]
    entries = [_entry(record, name) for record in records]
    if parent and (not names_only or _CHILD.fullmatch(name)):
        return _with_parents(entries, records, header, parent, name)
    unused = [t for t in [*levels, "level", "depth", "path"] if t in header and t != name]
    if unused and not names_only:
        warn(path, f"ignoring the column {unused[0]}. If it names parents, head it `parent`.")
    return expand_arrows(entries)


def _name_and_levels(header: list[str], records: Sequence[Record]) -> tuple[str | None, list[str]]:
    """Return the column of names, if any, and the columns that each hold one level."""
    candidates = [t for t in dict.fromkeys(header) if _is_name(t) or _LEVEL.fullmatch(t)]
    textual = [title for title in candidates if not _holds_numbers(title, records)] or candidates
    levels = [title for title in textual if _LEVEL.fullmatch(title)]
    names = [title for title in textual if title not in levels]
    if levels and not names:  # Alone, a header such as `item` could be a tag itself.
        after = header[header.index(levels[-1]) + 1 :]
        names = [t for t in after if _LEAF.fullmatch(t) and not _holds_numbers(t, records)]
    names.sort(key=lambda title: not any(cells.get(title) for _, cells in records))  # Empty last.
    return "name" if "name" in header else next(iter(names), None), levels


def _path_columns(name: str, levels: list[str], header: list[str]) -> list[str]:
    """Return the column of names with its levels, from the top down.

    A level counts if it is to the left of the names, or if its header says "super" or "sub".
    """
    above = [t for t in levels if header.index(t) < header.index(name) or _depth(t)[1] < 0]
    if above:
        return [*sorted(above, key=_depth), name]
    return [name, *levels] if all(title.startswith("sub") for title in levels) else [name]


def _is_name(title: str) -> bool:
    return bool(NAME_HEADERS.fullmatch(title) or _CHILD.fullmatch(title))


def _records(header: list[str], rows: Sequence[Row], allow_untitled: bool) -> Iterator[Record]:
    """Yield each row's cells by header. Joined tables repeat their header, which is skipped."""
    titled = max(column for column, title in enumerate(header) if title) + 1
    for row in rows:
        if any(map(trim, row.cells[len(header) if allow_untitled else titled :])):
            raise LineError(row.line, _TOO_MANY_CELLS)
        if normalise(trim(row.cells[0])) != header[0] or _titles(row) != header:
            yield row.line, dict(zip(header, map(trim, row.cells), strict=False))


def _holds_numbers(title: str, records: Sequence[Record]) -> bool:
    """Return whether a column holds only numbers or ids, as one headed `class` or `order` may."""
    values = [value for _, cells in records if (value := cells.get(title))]
    return bool(values) and all(re.fullmatch(r"\w?\d[\d.]*", value) for value in values)


def _depth(title: str) -> tuple[int, int]:
    """Return a key that sorts levels from the top down: the biological rank, then the offset.

    The offset is -1 for `supercategory`, 1 for `subcategory` and 2 for `level 2`.
    """
    level = _LEVEL.fullmatch(title)
    assert level
    kind = level["kind"] or level["subkind"]
    rank = [*_RANKS, "species"].index(kind) if kind in [*_RANKS, "species"] else 0
    offset = (level["below"] or "").count("sub") - bool(level["above"])
    return rank, offset + int(level["number"] or 0)


def _entry(record: Record, column: str) -> Entry:
    line, cells = record
    synset = cells.get("synset") or None
    definition = "" if synset else cells.get("definition", "")  # It would only repeat WordNet's.
    return Entry(line, cells.get(column, ""), "", definition, synset)


def _read_levels(
    path: Path, levels: list[str], records: Sequence[Record]
) -> Iterator[tuple[Entry, list[str]]]:
    """Yield each row's path. If no row repeats the top level, blanks repeat the cells above."""
    tops = [cells.get(levels[0]) for _, cells in records]
    fill_down = not any(top and top == following for top, following in pairwise(tops))
    if fill_down and tops and tops[0] and not all(tops):
        warn(path, f"reading a blank in the column {levels[0]} as the cell above it.")
    above: list[str] = []
    for record in records:
        cells = [record[1].get(level, "") for level in levels]
        if not any(cells):
            continue
        leading_blanks = cells.index(next(filter(None, cells))) if fill_down and above else 0
        above = above[:leading_blanks] + cells[leading_blanks:]
        steps = [name for name in above if name]
        # A level that repeats the one above, as in `person,person`, is the same tag.
        steps = [b for a, b in pairwise(["", *steps]) if normalise(a) != normalise(b)]
        yield _entry(record, levels[-1]), steps or above[:1]


def _with_parents(
    entries: list[Entry], records: Sequence[Record], header: list[str], column: str, name: str
) -> list[Entry]:
    """Set each entry's parent from `column`, which holds names or ids. `name` holds the tags."""
    parents = [cells.get(column, "") for _, cells in records]
    names = {normalise(entry.name) for entry in entries}
    is_edge_list = _CHILD.fullmatch(name)  # Its top tags need no rows of their own.
    id_column = next(filter(_ID.fullmatch, header), None)
    may_hold_ids = id_column and not is_edge_list and names.isdisjoint(map(normalise, parents))
    if may_hold_ids or not _PARENT.fullmatch(column):
        parents = _names_of_ids(parents, entries, records, id_column)
    else:
        unlisted = {parent.lower() for parent in parents if normalise(parent) not in names}
        if not is_edge_list or unlisted <= _NO_PARENT:  # Beside `EU`, `NA` is a top tag too.
            blanks = unlisted & _NO_PARENT
            parents = ["" if parent.lower() in blanks else parent for parent in parents]
        if is_edge_list:
            edges = zip(entries, parents, strict=True)
            return from_paths((it, [*filter(None, [parent]), it.name]) for it, parent in edges)
    return [entry._replace(parent=parent) for entry, parent in zip(entries, parents, strict=True)]


def _names_of_ids(
    parents: list[str], entries: list[Entry], records: Sequence[Record], id_column: str | None
) -> list[str]:
    """Return the name of the entry that has each parent's id, or "" for no parent."""
    by_id: dict[str, str] = {}
    for entry, (line, cells) in zip(entries, records, strict=True):
        key = _id(cells.get(id_column or "", ""))
        if key and by_id.setdefault(key, entry.name) != entry.name:
            raise LineError(line, f"{by_id[key]!r:.80} has the id {key:.80} too: change one.")
    for entry, parent in zip(entries, parents, strict=True):
        if _id(parent) not in by_id and _id(parent).lower() not in _NO_PARENT:
            advice = "add it, or correct the id" if id_column else "add a column headed id"
            raise LineError(entry.line, f"its parent {parent!r:.80} is missing: {advice}.")
    return [by_id.get(_id(parent), "") for parent in parents]


def _id(cell: str) -> str:
    """Return an id without the `.0` that pandas adds in a column with blanks."""
    return cell.removesuffix(".0")
