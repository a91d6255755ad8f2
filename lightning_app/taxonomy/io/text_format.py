"""Parse a tree or a vocabulary from text or a table (see docs/trees.md)."""

import re
import unicodedata
from collections import Counter
from pathlib import Path

from lightning_app.errors import LineError
from lightning_app.taxonomy.io import checks, paths
from lightning_app.taxonomy.io.entries import MAX_TITLE_ROWS, NAME_HEADERS, Entry, warn
from lightning_app.taxonomy.io.lines import Line, clean_lines, read_lines, unquote
from lightning_app.taxonomy.io.tables import read_outline, read_with_header

_TABLE_SUFFIXES = {".csv", ".tsv"}
_YAML_SUFFIXES = {".yaml", ".yml"}
# Joined files have a byte-order mark in the middle, and copied text has other invisible marks.
_INVISIBLE = re.compile("[\ufeff\u200b\u2060\xad]")
_MARKUP = re.compile(r"```|~~~|##+ |[=*]{3,}$|[─-╿]|[\[\]{}(),;]+$|\w+ ?= ?[\[{(]|\[[^\]]*\]\(")
_SENSE = re.compile(r"n\d{8}|\S+\.n\.\d\d")
_HEADING_ABOVE_BULLET = re.compile(r"^# .*\n\n?[-*+] ", re.MULTILINE)


def read_entries(path: Path, text: str, names_only: bool) -> list[Entry]:
    """Parse a list, indented text, paths or a table.

    `names_only` reads a vocabulary. No name can then get a wrong parent, so uneven indentation,
    quotes and a header are accepted, and a title is only reported.
    """
    text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text)).replace("\xa0", " ")
    if not names_only and len(_HEADING_ABOVE_BULLET.findall(text)) > 1:
        warn(path, "'# ' starts a comment. For a parent, remove the # and indent the list below.")
    is_table = path.suffix.lower() in _TABLE_SUFFIXES
    entries = read_with_header(path, text, is_table, names_only)
    if entries is None:
        entries = (_read_vocabulary if names_only else _read_tree)(path, text, is_table)
    for entry in entries:
        entry.check_name()
        if _MARKUP.match(entry.name):
            raise LineError(entry.line, "this is markup, not a name: remove it.")
    return entries


def _read_tree(path: Path, text: str, is_table: bool) -> list[Entry]:
    numbered, has_header = read_outline(path, text) if is_table else (_numbered(text), False)
    entries = _read_hierarchy(path, clean_lines(numbered), strict=True)
    for entry in [] if is_table else entries:
        checks.check_not_row(entry)
    if entries and not has_header:
        checks.check_list(entries)
    return entries


def _read_vocabulary(path: Path, text: str, is_table: bool) -> list[Entry]:
    unquoted = [unquote(line) for line in clean_lines(_numbered(text))]
    lines = [line for line, _ in unquoted if line.text]
    quoted = {line.number for line, is_quoted in unquoted if is_quoted}
    lines = [line._replace(indent="") if line.indent == " " else line for line in lines]
    entries = _read_hierarchy(path, _without_header(path, lines, is_table), strict=False)
    checks.check_one_column(entries, quoted, is_table)
    if checks.has_title(entries):
        warn(path, f"reading {entries[0].name!r:.80} as a name. If it is a title, remove it.")
    return restore_colons(entries)


def _numbered(text: str) -> list[tuple[int, str]]:
    return list(enumerate(text.split("\n"), 1))


def _read_hierarchy(path: Path, lines: list[Line], strict: bool) -> list[Entry]:
    """Parse lines whose parents are given by indentation or by paths."""
    entries = paths.expand_arrows(read_lines(lines, strict))
    if path.suffix.lower() in _YAML_SUFFIXES:
        checks.check_not_settings(entries)
    return paths.expand_separator(path, entries)


def _without_header(path: Path, lines: list[Line], is_table: bool) -> list[Line]:
    """Drop the header of a one-column vocabulary, if it seems to have one.

    Such a header looks like a name, so an uncertain decision is reported.
    """
    top = [line.text.lower().removesuffix(":") for line in lines[: MAX_TITLE_ROWS + 1]]
    if top and NAME_HEADERS.fullmatch(top[0]):
        start = 1
    else:
        start = top.index("name") + 1 if is_table and "name" in top else 0
    if start and top[:start] != ["name"]:
        warn(path, f"skipping {', '.join(line.text for line in lines[:start]):.200} as a header.")
    elif not start and is_table and lines:
        warn(path, f"there is no header `name`, so {lines[0].text:.80} is its first name.")
    return lines[start:]


def restore_colons(entries: list[Entry]) -> list[Entry]:
    """Put the text after a colon back in the name, unless most such texts are definitions."""
    defined = [entry for entry in entries if entry.definition]
    counts = Counter(entry.name for entry in defined)
    are_definitions = 2 * sum(_is_definition(it, counts[it.name]) for it in defined) > len(defined)

    def restore(entry: Entry) -> Entry:
        if entry.definition and not are_definitions:
            return entry._replace(name=f"{entry.name}: {entry.definition}", definition="")
        return entry._replace(definition="") if _SENSE.fullmatch(entry.definition) else entry

    return list(map(restore, entries))


def _is_definition(entry: Entry, repeats: int) -> bool:
    """Tell a definition from a subtitle (`Alien: The Return`) or one of many `bird: …` lines."""
    first, *others = entry.definition.split()
    if others and (first.islower() or others[-1].islower()):
        return True
    is_code = re.fullmatch(r"\S*\d\S*", entry.name)
    is_gloss = repeats == 1 and (is_code or entry.definition.islower())
    return bool(is_gloss or _SENSE.fullmatch(first))
