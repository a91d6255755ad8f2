"""Trees in files: JSON, indented text and plain lists (see docs/trees.md)."""

import json
import re
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.files import read_text, write_whole
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.tree_format import TagError

_LINE = re.compile(r"(?P<indent>\s*)(?:[-*•] +)?(?P<name>.*?)\s*(?::(?:\s+(?P<definition>.*))?)?")
_COMMENT = re.compile(r"\s*#(\s|$)")  # "#sunset" is a tag.
_JSON_STRING_OR_BRACKET = re.compile(r'"(?:\\.|[^"\\])*"|[\[\]{}\n]')


def read_tree(path: str | Path) -> Tree:
    """A file is JSON if its name ends in .json or it starts with a bracket, and text otherwise."""
    path = Path(path)
    text = read_text(path)
    is_json = path.suffix.lower() == ".json" or re.match(r'\s*(\{|\[\s*["{])', text)
    try:
        return _from_json(text) if is_json else _from_text(text)
    except _LineError as error:
        raise InputError(f"{path}, line {error.args[0]}: {error.args[1]}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write_tree(tree: Tree, path: str | Path) -> None:
    """Write JSON with a line for each tag, so that it is easy to edit and to compare."""
    document = tree.to_dict()
    tags = ",\n".join(json.dumps(tag, ensure_ascii=False) for tag in document.pop("tags"))
    write_whole(Path(path), f'{json.dumps(document)[:-1]}, "tags": [\n{tags}\n]}}\n')


class _LineError(Exception):
    """A line number and what is wrong there."""


def _from_json(text: str) -> Tree:
    try:
        return Tree.from_dict(json.loads(text))
    except json.JSONDecodeError as error:
        problem = f"this is not JSON ({error.msg}): correct it at column {error.colno}."
        raise _LineError(error.lineno, problem) from None
    except RecursionError:
        raise InputError("The JSON is nested too deeply: list the tags side by side.") from None
    except TagError as error:
        raise _LineError(_lines_of_tags(text)[error.index], error.problem) from None


def _lines_of_tags(text: str) -> list[int]:
    """The line where each object in "tags" opens. The json module keeps no positions."""
    lines, line, depth, key = [], 1, 0, ""
    for token in _JSON_STRING_OR_BRACKET.findall(text):
        if depth == 1 and token.startswith('"'):
            key = json.loads(token)
        elif depth == 2 and token == "{" and key == "tags":
            lines.append(line)
        line += token == "\n"
        depth += (token in "[{") - (token in "]}")
    return lines


def _from_text(text: str) -> Tree:
    tags: list[Tag] = []
    lines: list[int] = []
    branch: list[tuple[str, int]] = []  # The last tag and its ancestors: indentation and index.
    for number, line in enumerate(text.split("\n"), 1):
        parts = _LINE.fullmatch(line.rstrip())
        if not parts or not line.strip() or _COMMENT.match(line):
            continue
        if "\t" in parts["name"]:
            raise _LineError(number, "a tab splits the name: write it as name: definition.")
        indent = parts["indent"].replace("\N{NO-BREAK SPACE}", " ")
        branch = _ancestors(branch, indent, number)
        tags.append(Tag(parts["name"], branch[-1][1] if branch else -1, parts["definition"] or ""))
        branch.append((indent, len(lines)))
        lines.append(number)
    if len(tags) == 1 and re.search("[,;]", tags[0].name):
        raise _LineError(lines[0], "this looks like several tags: put each on its own line.")
    try:
        return Tree(tags)
    except TagError as error:
        raise _LineError(lines[error.index], error.problem) from None


def _ancestors(branch: list[tuple[str, int]], indent: str, line: int) -> list[tuple[str, int]]:
    """As in Python, a line is indented further than the one above, or just like an open level."""
    indents = [known for known, _ in branch]
    if indent in indents:
        return branch[: indents.index(indent)]
    if not branch:
        return branch
    if len(set(indent + indents[-1])) > 1:
        raise _LineError(line, "the indentation mixes tabs and spaces: use one of them.")
    if not indent.startswith(indents[-1]):
        raise _LineError(line, "the indentation matches no level above: line it up with one.")
    if indent == indents[-1] + " ":  # More often a slip than a child.
        raise _LineError(line, "the line is indented by one space: use none, or two or more.")
    return branch
