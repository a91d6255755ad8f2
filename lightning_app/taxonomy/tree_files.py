"""Read trees and vocabularies from files, and write trees as JSON (see docs/trees.md)."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_app.errors import InputError, LineError
from lightning_app.files import read_text, refuse_url, user_path, write_atomic
from lightning_app.taxonomy.io.entries import Entry
from lightning_app.taxonomy.io.json_format import FORMAT, VERSION, TagError
from lightning_app.taxonomy.io.text_format import read_entries
from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.wordnet import normalise

MAX_TAGS, MAX_LINES, MAX_BYTES = 100_000, 1_000_000, 100_000_000
_SPREADSHEETS = {".xlsx", ".xls", ".ods", ".numbers"}
_DOCUMENTS = {".docx", ".doc", ".odt", ".pages", ".pdf"}
_MARKUP_LANGUAGES = {
    "rich text (RTF)": re.compile(r"\s*\{\\rtf"),
    "HTML or XML": re.compile(  # A list may have a name such as `<b>bold</b>`, even as its first.
        r"\s*<(\?xml|!doctype|!--|(html|head|body|meta|[ou]l|table|div|svg|rdf:RDF)\b"
        r"|(?P<tag>[a-z][\w:]*+)[^\n]*+\n\s*<(?P=tag)\b|[a-z][\w:]*( [^<>]*)?>\s*<\w)",
        re.IGNORECASE,
    ),
    "RDF (Turtle)": re.compile(r"\s*@(prefix|base)\s"),
}
_JSON_START = re.compile(r"""\s*(\{|\[\s*["'{\[\]])""")  # Not Lightroom's `[PLACES]`.
_JSON_STRING_OR_BRACKET = re.compile(r'"(?:\\.|[^"\\])*"|[\[\]{}\n]')


def read_tree(path: str | Path, *, allow_repeats: bool = False) -> Tree:
    """Read a tree from JSON, a list of tags or paths, indented text or a table.

    With `allow_repeats`, a flat list may repeat a name with the same definition. An invalid file
    raises `InputError`, with the file's name and, if known, the line.
    """
    with _reading(path := user_path(path)) as text:
        found = _parse(path, text, names_only=False)
        return found if isinstance(found, Tree) else _build_tree(found, allow_repeats)


def read_definitions(path: str | Path) -> list[tuple[str, str]]:
    """Read a vocabulary: the names at every level of any file that `read_tree` reads.

    Returns each name and its definition, which is empty if the name has a WordNet sense. Names may
    repeat, and there may be more than a tree can hold.
    """
    with _reading(path := user_path(path)) as text:
        found = _parse(path, text, names_only=True)
        tags = found.tags if isinstance(found, Tree) else found
        return [(tag.name, "" if tag.synset else tag.definition) for tag in tags]


def write_tree(tree: Tree, path: str | Path) -> None:
    """Write a tree as JSON with one tag per line, so that it is easy to edit and to diff."""
    document = tree.to_dict()
    tags = ",\n".join(json.dumps(tag, ensure_ascii=False) for tag in document.pop("tags"))
    write_atomic(user_path(path), f'{json.dumps(document)[:-1]}, "tags": [\n{tags}\n]}}\n')


@contextmanager
def _reading(path: Path) -> Iterator[str]:
    """Yield a file's text, and add the file's name to any error raised in the block."""
    refuse_url(path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB: split it, or check the path.")
    if path.suffix.lower() in _SPREADSHEETS:
        raise InputError(f"{path} is a spreadsheet: save it as CSV UTF-8.")
    if path.suffix.lower() in _DOCUMENTS:
        raise InputError(f"{path} is a document: save it as plain text in UTF-8.")
    text = read_text(path)
    try:
        yield text
    except LineError as error:
        raise LineError(error.line, error.problem, path) from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse(path: Path, text: str, names_only: bool) -> Tree | list[Entry]:
    """Detect the format, and parse the text. Only a JSON tree is complete as it is."""
    for name, start in _MARKUP_LANGUAGES.items():
        if start.match(text):
            raise InputError(f"This is {name}: save it as plain text, with one name on each line.")
    if path.suffix.lower() == ".json" or _JSON_START.match(text):
        return _from_json(text)
    if text.count("\n") > MAX_LINES:
        raise InputError(f"The file has over {MAX_LINES:,} lines: split it, or check the path.")
    return read_entries(path, text, names_only)


def _from_json(text: str) -> Tree | list[Entry]:
    """Parse a tree, or a list of names, none of which is interpreted."""
    try:
        document = json.loads(text)
        if isinstance(document, list) and all(isinstance(name, str) for name in document):
            entries = list(map(Entry, _lines_of_tags(text), map(str.strip, document)))
            for entry in entries:
                entry.check_name()
            return entries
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
    """Return the line of each name in a list, or object in "tags". `json` reports no positions."""
    is_list = text.lstrip().startswith("[")
    lines, line, depth, key = [], 1, 0, ""
    for token in _JSON_STRING_OR_BRACKET.findall(text):
        if (is_list and token.startswith('"')) or (depth, key, token) == (2, "tags", "{"):
            lines.append(line)
        elif depth == 1 and token.startswith('"'):
            key = json.loads(token)
        line += token == "\n"
        depth += (token in "[{") - (token in "]}")
    return lines


def _build_tree(entries: list[Entry], allow_repeats: bool) -> Tree:
    _check_count(len(entries))
    if allow_repeats and not any(entry.parent for entry in entries):
        first: dict[tuple[str, str], Entry] = {}
        for entry in entries:
            first.setdefault((normalise(entry.name), entry.definition), entry)
        entries = list(first.values())
    tags = [
        dict(zip(Entry._fields[1:], entry[1:], strict=True), aliases=list(entry.aliases))
        for entry in entries
    ]
    try:
        return Tree.from_dict({"format": FORMAT, "version": VERSION, "tags": tags})
    except TagError as error:
        raise LineError(entries[error.index].line, error.problem) from None


def _check_count(tags: int) -> None:
    if tags > MAX_TAGS:
        raise InputError(f"The tree has over {MAX_TAGS:,} tags: split it, or list fewer.")
