"""Load the vocabulary: the candidate names for discovered categories."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.files import read_text
from lightning_app.sheets import SEPARATORS, Sheet, read_sheet, trim
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.sensitive import sensitive_names

_HEADER = re.compile(
    r"((class|label|category|common)[ _])?names?|labels?|class(es)?|categor(y|ies)|tags?|species"
    r"|vocabulary|keywords?",
    re.IGNORECASE,
)
_MAX_TITLE_ROWS = 5  # rows allowed above a table's header


def load_vocabulary(file: str | None, sensitive: bool) -> list[str]:
    """Return the names in `file`, or WordNet's nouns if it is None.

    Args:
        file: A text file with one name per line, or a table with a column headed `name`.
        sensitive: Include WordNet's sensitive names. Names from a file are never filtered.
    """
    if file is None:
        hidden = frozenset() if sensitive else sensitive_names()
        return [name for name in wordnet.names() if name not in hidden]
    names = distinct(_read_names(Path(file)))
    if not names:
        raise InputError(f"The vocabulary {file} is empty: put one name on each line.")
    return names


def distinct(names: Iterable[str]) -> list[str]:
    """Remove blank and repeated names, keeping the order and the first spelling of each."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(wordnet.normalise(name), name)
    return [name for normal, name in first.items() if normal]


def prompt(name: str) -> str:
    """Return the prompt that the text encoder embeds for a name."""
    return f"a photo of a {name.replace('_', ' ').lower()}."


def _read_names(path: Path) -> list[str]:
    """Read the column headed `name` if the file has one, or else one name per line."""
    text = read_text(path)
    sheets = [read_sheet(path, text, separator) for separator in SEPARATORS if separator in text]
    for sheet in sheets:
        if (header := sheet.find_header("name")) and header[0] <= _MAX_TITLE_ROWS:
            cells = sheet.rows[header[0]].cells
            if _count_filled(cells) > 1:
                rows = sheet.columns(header[0] + 1, header[1], len(cells))
                return [sheet.name(line, cell) for line, (cell,) in rows]
    is_table = path.suffix.lower() in {".csv", ".tsv"}
    for sheet in sheets:
        _require_one_column(sheet, is_table)
    names = [_parse_line(path, *numbered) for numbered in enumerate(text.split("\n"), 1)]
    return _drop_header(path, list(filter(None, names)), is_table)


def _require_one_column(sheet: Sheet, is_table: bool) -> None:
    """Raise an error if most rows have several columns.

    A single name may still contain a separator, as `tench, Tinca tinca` does.
    """
    rows = [row for row in sheet.rows if _count_filled(row.cells) > 1]
    if not is_table and len(sheet.rows) > 1 and sheet.separator != "\t":
        rows = [row for row in rows if not row.cells[1].startswith(" ")]
    if len(rows) > len(sheet.rows) / 2:
        raise sheet.error(
            rows[0].line,
            f"{sheet.separator!r} separates several columns. Put one name on each line, or give "
            "the column of names the header `name`.",
        )


def _parse_line(path: Path, number: int, line: str) -> str:
    """Return the name on a line, without surrounding quotes or empty cells ("" if none)."""
    line = re.sub(r'^(""(?=[,;|\t])|[\s\ufeff,;|])+', "", line)
    line = re.sub(r'((?<=[,;|\t])""|[\s,;|])+$', "", line)
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"', line):
        return trim(quoted[1].replace('""', '"'))
    if line.startswith('"') and line.count('"') % 2:
        raise InputError(f"{path}, line {number}: a quote is not closed. Keep a name on one line.")
    return "" if line == "sep=" or line.startswith("```") else trim(line)


def _drop_header(path: Path, names: list[str], is_table: bool) -> list[str]:
    """Drop the header of a one-column file, if it seems to have one.

    Such a header looks like a name, so an uncertain decision is reported on standard error.
    """
    top = [name.lower() for name in names[: _MAX_TITLE_ROWS + 1]]
    if top and _HEADER.fullmatch(top[0]):
        start = 1
    else:
        start = top.index("name") + 1 if is_table and "name" in top else 0
    if start and top[:start] != ["name"]:
        print(f"{path}: skipping {', '.join(names[:start])} as a header.", file=sys.stderr)
    elif not start and is_table and names:
        print(f"{path} has no header `name`, so {names[0]} is its first name.", file=sys.stderr)
    return names[start:]


def _count_filled(cells: list[str]) -> int:
    return sum(bool(trim(cell)) for cell in cells)
