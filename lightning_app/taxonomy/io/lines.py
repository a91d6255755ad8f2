"""Parse lists, indented text and Lightroom's keyword lists into tags."""

import re
from collections.abc import Sequence

from lightning_app.errors import LineError
from lightning_app.taxonomy.io.entries import Entry, Line
from lightning_app.taxonomy.tree import MAX_LEVELS

_SYNONYM = re.compile(r"\{([^{}]+)\}")
_HEADING = re.compile(r"\[([^\[\]]+)\]")  # a keyword that Lightroom does not export
_EMPHASIS = re.compile(r"(\*\*|`)([^*`]+)\1")
_SYNSET = re.compile(r"(n\d{8})\s+(?=\S)")  # as in ImageNet's list of classes
_END_COMMENT = re.compile(r"\s# (?!\d)")


def read_lines(lines: Sequence[Line], strict: bool = True) -> list[Entry]:
    """Parse lines of the form `name[: definition]`. `strict` refuses uneven indentation."""
    entries: list[Entry] = []
    aliases: dict[int, list[str]] = {}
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
    name, definition = [*re.split(r":(?:\s|$)", text, maxsplit=1), ""][:2]
    if comment := _END_COMMENT.search(name):
        name, definition = name[: comment.start()], ""
    if emphasis := _EMPHASIS.fullmatch(name.strip()):
        name = emphasis[2].removesuffix(":")
    if re.fullmatch(r"\[[^\[\]]*,[^\[\]]*\]|\[\]|\{.*\}", definition.strip()):
        raise LineError(line.number, "this is a list in brackets: put each name on its own line.")
    return Entry(
        line.number, name.strip(), parent, definition.strip(), synset[1] if synset else None
    )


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
