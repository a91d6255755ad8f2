"""Read trees from JSON, indented text, lists or tables, and write JSON (see docs/trees.md)."""

import json
import re
import unicodedata
from itertools import islice
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.files import read_text, write_atomic
from lightning_app.taxonomy.io.json_format import FORMAT, VERSION, TagError
from lightning_app.taxonomy.io.lines import Entry, LineError, check_list, check_name, read_lines
from lightning_app.taxonomy.io.tables import read_table
from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.wordnet import normalise

MAX_TAGS, MAX_LINES, MAX_BYTES = 100_000, 1_000_000, 100_000_000
_TABLE_SUFFIXES = {".csv", ".tsv"}
_JSON_STRING_OR_BRACKET = re.compile(r'"(?:\\.|[^"\\])*"|[\[\]{}\n]')


def read_tree(path: str | Path, *, allow_repeats: bool = False) -> Tree:
    """Read a tree from a file, detecting the format from its extension and content.

    Args:
        path: A JSON tree, indented text, a list with one tag per line, or a CSV or TSV table.
        allow_repeats: In a flat list, skip a line with the same name and definition as an earlier
            one instead of raising an error.

    Raises:
        InputError: If the file is invalid. The message gives the file and, if known, the line.
    """
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB: split it, or check the path.")
    text = read_text(path)
    try:
        if path.suffix.lower() == ".json" or re.match(r'\s*(\{|\[\s*["{])', text):
            return _from_json(text)
        return _from_text(path, text, allow_repeats)
    except LineError as error:
        raise InputError(f"{path}, line {error.args[0]}: {error.args[1]}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write_tree(tree: Tree, path: str | Path) -> None:
    """Write a tree as JSON with one tag per line, so that it is easy to edit and to diff."""
    document = tree.to_dict()
    tags = ",\n".join(json.dumps(tag, ensure_ascii=False) for tag in document.pop("tags"))
    write_atomic(Path(path), f'{json.dumps(document)[:-1]}, "tags": [\n{tags}\n]}}\n')


def _from_json(text: str) -> Tree:
    try:
        document = json.loads(text)
        if isinstance(document, dict) and isinstance(document.get("tags"), list):
            _check_count(len(document["tags"]))
        return Tree.from_dict(document)
    except json.JSONDecodeError as error:
        problem = f"invalid JSON ({error.msg}): correct it at column {error.colno}."
        raise LineError(error.lineno, problem) from None
    except RecursionError:
        raise InputError("The JSON is nested too deeply: use one flat list of tags.") from None
    except TagError as error:
        raise LineError(_lines_of_tags(text)[error.index], error.problem) from None


def _lines_of_tags(text: str) -> list[int]:
    """Return the line where each object in "tags" starts. `json` does not report positions."""
    lines, line, depth, key = [], 1, 0, ""
    for token in _JSON_STRING_OR_BRACKET.findall(text):
        if depth == 1 and token.startswith('"'):
            key = json.loads(token)
        elif depth == 2 and token == "{" and key == "tags":
            lines.append(line)
        line += token == "\n"
        depth += (token in "[{") - (token in "]}")
    return lines


def _from_text(path: Path, text: str, allow_repeats: bool) -> Tree:
    """Parse indented text, a plain list or a table."""
    if text.count("\n") > MAX_LINES:
        raise InputError(f"The file has over {MAX_LINES:,} lines: split it, or check the path.")
    # Concatenated files can have a byte-order mark in the middle.
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\ufeff", "")
    if is_table := path.suffix.lower() in _TABLE_SUFFIXES:
        found, has_header = read_table(path, text)
    else:
        found, has_header = read_lines(enumerate(text.split("\n"), 1)), False
    entries = list(islice(found, MAX_TAGS + 1))
    _check_count(len(entries))
    for entry in entries:
        check_name(entry, is_table)
    if entries and not has_header:
        check_list(entries)
    if allow_repeats and not any(entry.parent for entry in entries):
        first: dict[tuple[str, str], Entry] = {}
        for entry in entries:
            first.setdefault((normalise(entry.name), entry.definition), entry)
        entries = list(first.values())
    tags = [dict(zip(Entry._fields[1:], entry[1:], strict=True)) for entry in entries]
    try:
        return Tree.from_dict({"format": FORMAT, "version": VERSION, "tags": tags})
    except TagError as error:
        raise LineError(entries[error.index].line, error.problem) from None


def _check_count(tags: int) -> None:
    if tags > MAX_TAGS:
        raise InputError(f"The tree has over {MAX_TAGS:,} tags: split it, or list fewer.")
