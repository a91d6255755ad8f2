"""Parse lists, indented text and Lightroom's keyword lists into tags.

The marks around the names are removed first: drawings, bullets, numbers and quotes.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from lightning_app.errors import LineError
from lightning_app.sheets import trim
from lightning_app.taxonomy.io.entries import COMMENT, Entry
from lightning_app.taxonomy.tree import MAX_LEVELS

_NO_TEXT = re.compile(r"(```|~~~).*|sep=.?|[\s│┃║|]*|(?=.*--)[-|:+\s]+")
_BRANCH = re.compile(r"([\s│┃║|]*)(?:[├└┣┗╰╠╚][─━═┬-]*|[|`+\\](?:--+|-(?= )))")
_DRAWING_ROOT = re.compile(r"([A-Z]:)?\./?")  # `tree` prints the current folder as . or C:.
_DRAWING_SUMMARY = re.compile(r"\d+ director(y|ies)(, \d+ files?)?")
_BULLET = re.compile(r"(?:[-*+–—·]\s+|[•◦▪‣●○■☐\uf0b7]\s*|o\t|[a-z]\)\s+)(?:\[[ xX]\]\s+)?")
_NUMBER = re.compile(r"\(?(\d{1,9})(?:[.)](?!\d)\s*|:\s+|\t\s*| [-–] (?!\d))(?=[^\s,;|])")
_LETTER = re.compile(r"([a-z]|[ivx]{2,4})\.\s+")
_SECTION = re.compile(r"(\d{1,9}(?:\.\d{1,9})*)[.)]?\s+(?=\S)")
_EMPTY_CELLS = re.compile(r'\A(?:""(?=[,;|\t])|[\s,;|])+')
_SYNONYM = re.compile(r"\{([^{}]+)\}")
_HEADING = re.compile(r"\[([^\[\]]+)\]")  # a keyword that Lightroom does not export
_EMPHASIS = re.compile(r"(\*\*|`)([^*`]+)\1")
_SYNSET = re.compile(r"(n\d{8})\s+(?=\S)")  # as in ImageNet's list of classes
_END_COMMENT = re.compile(r"\s# (?!\d)")


class Line(NamedTuple):
    """A non-blank line of text, with its indentation set apart."""

    number: int
    indent: str
    text: str


def clean_lines(numbered: Iterable[tuple[int, str]]) -> list[Line]:
    """Return the numbered lines that hold a tag, without their drawing, bullet or numbering."""
    lines, is_drawn = [], False
    for number, text in numbered:
        if _NO_TEXT.fullmatch(text.strip()) or COMMENT.match(text):
            continue
        if branch := _BRANCH.match(text):
            indent, text, is_drawn = "  " * (len(branch[1]) + 1), text[branch.end() :], True
        else:
            indent = text[: len(text) - len(text.lstrip())]
        text = text.strip()
        bullet = _BULLET.match(text)
        lines.append(Line(number, indent, text[bullet.end() if bullet else 0 :].lstrip()))
    return _without_numbers(_without_frame(lines) if is_drawn else lines)


def unquote(line: Line) -> tuple[Line, bool]:
    """Remove the quotes and empty cells around a line's text. Also return whether it was quoted."""
    text = _EMPTY_CELLS.sub("", line.text)
    text = _EMPTY_CELLS.sub("", text[::-1])[::-1]  # Searching for them at the end is quadratic.
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"', text):
        text = quoted[1].replace('""', '"')
    elif line.text.endswith("',") and (quoted := re.fullmatch(r"'(.*)'", text)):
        text = quoted[1]
    elif text.startswith('"') and text.count('"') % 2:
        raise LineError(line.number, "a quote is not closed. Keep a name on one line.")
    return line._replace(text=trim(text)), bool(quoted)


def read_lines(lines: Sequence[Line], strict: bool = True) -> list[Entry]:
    """Parse lines of the form `name[: definition]`. `strict` refuses uneven indentation."""
    entries: list[Entry] = []
    aliases: dict[int, list[str]] = {}  # by index in `entries`
    branch: list[tuple[str, int]] = []  # (indentation, index) from the top level to the last tag
    has_synonyms = any(line.indent and _SYNONYM.fullmatch(line.text) for line in lines)
    for line, following in zip(lines, [*lines[1:], *lines[-1:]], strict=True):
        if strict:
            _check_indent([indent for indent, _ in branch], line)
        branch = [step for step in branch if len(step[0]) < len(line.indent)]
        if branch and (synonym := _SYNONYM.fullmatch(line.text)):
            aliases.setdefault(branch[-1][1], []).append(synonym[1].strip())
            continue
        entry = _parse(line, entries[branch[-1][1]].name if branch else "")
        has_children = len(following.indent) > len(line.indent)
        if (has_synonyms or has_children) and (heading := _HEADING.fullmatch(entry.name)):
            entry = entry._replace(name=heading[1].strip())
        if len(branch) >= MAX_LEVELS:  # `Tree` checks this too, but only after the last line.
            problem = f"{entry.name!r:.80} is over {MAX_LEVELS} levels deep: move it up."
            raise LineError(line.number, problem)
        branch.append((line.indent, len(entries)))
        entries.append(entry)
    for index, names in aliases.items():
        entries[index] = entries[index]._replace(aliases=tuple(names))
    return entries


def _parse(line: Line, parent: str) -> Entry:
    synset = _SYNSET.match(line.text)
    text = line.text[synset.end() if synset else 0 :]
    name, definition = [*re.split(r":(?:\s|$)", text, maxsplit=1), ""][:2]  # Not at `16:9`.
    if comment := _END_COMMENT.search(name):
        name, definition = name[: comment.start()], ""
    if emphasis := _EMPHASIS.fullmatch(name.strip()):
        name = emphasis[2].removesuffix(":")
    if re.fullmatch(r"\[[^\[\]]*,[^\[\]]*\]|\[\]|\{.*\}", definition.strip()):
        raise LineError(line.number, "this is a list in brackets: put each name on its own line.")
    synset_id = synset[1] if synset else None
    return Entry(line.number, name.strip(), parent, definition.strip(), synset_id)


def _check_indent(indents: list[str], line: Line) -> None:
    """As in Python, a line must be indented more than the last one, or match an enclosing level."""
    if not indents or line.indent in indents:
        return
    if len(set(line.indent + indents[-1])) > 1:
        raise LineError(line.number, "the indentation mixes tabs and spaces: use one of them.")
    if not line.indent.startswith(indents[-1]):
        raise LineError(line.number, "the indentation matches no level above: line it up with one.")
    if line.indent == indents[-1] + " ":  # One extra space is usually a typo.
        raise LineError(line.number, "the line is indented by one space: use none, or two or more.")


def _without_frame(lines: list[Line]) -> list[Line]:
    """Remove what the `tree` command prints above and below its drawing, and after a folder."""
    roots = [i for i, line in enumerate(lines) if _DRAWING_ROOT.fullmatch(line.text)]
    return [
        line._replace(text=line.text.removesuffix("/"))
        for line in lines[roots[0] + 1 if roots else 0 :]
        if not _DRAWING_SUMMARY.fullmatch(line.text)
    ]


def _without_numbers(lines: list[Line]) -> list[Line]:
    """Remove a list's numbering. One line cannot show that it is numbered: `1. FC Köln` is a name.

    Section numbers, such as 1 and 1.1, become indentation.
    """
    sections = [found for line in lines if (found := _SECTION.match(line.text))]
    numbers = [[int(part) for part in found[1].split(".")] for found in sections]
    all_numbered = len(sections) == len(lines) > 1
    has_sections = all_numbered and _are_consecutive(numbers) and _texts_differ(sections)
    if has_sections and any(len(number) > 1 for number in numbers):
        return [
            Line(line.number, "  " * len(number), line.text[found.end() :])
            for line, number, found in zip(lines, numbers, sections, strict=True)
        ]
    marks = [found for line in lines if (found := _NUMBER.match(line.text))]
    values = {int(found[1]) for found in marks}
    is_list = {1, 2} <= values or (len(values) > 1 and 2 * len(marks) > len(lines))
    if is_list and min(values) <= 1 and _texts_differ(marks):  # Years do not start at 1.
        return [_without_number(line) for line in lines]
    is_lettered = len(lines) > 1 and all(
        line.text.startswith(f"{letter}. ") for line, letter in zip(lines, "abc", strict=False)
    )
    if has_sections or is_lettered or (len(marks) == len(lines) > 1 and _texts_differ(marks)):
        raise LineError(
            lines[0].number,
            "the lines are numbered: remove the numbers. If they are part of the names, save the "
            "names as a JSON list.",
        )
    return lines


def _without_number(line: Line) -> Line:
    found = _NUMBER.match(line.text) or _LETTER.match(line.text)
    if not found and (section := _SECTION.match(line.text)) and "." in section[1] and line.indent:
        found = section
    return line._replace(text=line.text[found.end() :].lstrip()) if found else line


def _are_consecutive(numbers: Sequence[list[int]]) -> bool:
    """Return whether section numbers run without a gap, as 1, 1.1, 1.2, 2 do."""
    for old, new in pairwise(numbers):
        *section, last = old[: len(new)]
        if new not in ([*old, 1], [*section, last + 1]):  # the first child, or a next sibling
            return False
    return numbers[0] in ([0], [1])


def _texts_differ(marks: Sequence[re.Match[str]]) -> bool:
    """Return whether the texts after the marks mostly differ, unlike `1 euro` and `2 euro`."""
    return 2 * len({found.string[found.end() :] for found in marks}) > len(marks)
