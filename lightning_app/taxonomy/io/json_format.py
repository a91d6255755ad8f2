"""The versioned format of a tree in JSON files and checkpoints (see docs/trees.md).

A tag refers to its parent by name, not by index, so that the file is easy to edit by hand.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_app.errors import InputError
from lightning_app.taxonomy.wordnet import normalise

FORMAT = "imagetaxa-tree"
VERSION = 1
MAX_NAME_LENGTH = 500  # characters

_FIELDS = {
    "name": (str, "a string"),
    "parent": (str, "another tag's name"),
    "definition": (str, "a string"),
    "aliases": (list, "a list of strings"),
    "synset": (str, "a WordNet 3.0 noun id such as n02084071"),
    "descriptions": (list, "a list of strings"),
    "sensitive": (bool, "true or false"),
}


class TagError(InputError):
    """An error in the tag at `index`. File readers report its line number instead."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(f"Tag {index + 1}: {problem}")
        self.index, self.problem = index, problem


def index_names(names: Sequence[str]) -> dict[str, int]:
    """Map each normalised name to its first position. Raise TagError on empty or repeated names.

    A stored tree may have a name twice, with its accents encoded in two ways.
    """
    indices: dict[str, int] = {}
    seen: dict[tuple[str, bool], int] = {}
    for index, name in enumerate(names):
        if not (key := normalise(name)):
            raise TagError(index, "the tag has no name: give it one, or remove it.")
        first = seen.setdefault((key, unicodedata.is_normalized("NFC", name)), index)
        if first != index:
            problem = f"{name!r} repeats {names[first]!r}: remove or rename one of them."
            raise TagError(index, problem)
        indices.setdefault(key, index)
    return indices


def encode(tags: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Build a document from the tags' non-empty fields, replacing parent indices with names."""
    entries = []
    for tag in tags:
        fields = {**tag, "parent": tags[tag["parent"]]["name"] if tag["parent"] >= 0 else None}
        entries.append({k: list(v) if isinstance(v, tuple) else v for k, v in fields.items() if v})
    return {"format": FORMAT, "version": VERSION, "tags": entries}


def decode(document: object) -> dict[int, dict[str, Any]]:
    """Validate a document, and return the fields of each `Tag` by its position in the document.

    Parents come first in the result, and each "parent" field is an index into that order.
    """
    entries = [_validate_tag(index, entry) for index, entry in enumerate(_entries(document))]
    names = [entry.get("name", "") for entry in entries]
    indices, by_exact_name = index_names(names), {name: at for at, name in enumerate(names)}
    parents = []
    for index, entry in enumerate(entries):
        parent = entry.get("parent")
        if parent and normalise(parent) not in indices:
            raise TagError(index, f"its parent {parent!r} is missing: add it, or correct the name.")
        parents.append(by_exact_name.get(parent, indices[normalise(parent)]) if parent else -1)
    order = _parents_first(parents, names)
    new_index = {-1: -1} | {old: new for new, old in enumerate(order)}
    return {old: entries[old] | {"parent": new_index[parents[old]]} for old in order}


def _entries(document: object) -> list[Any]:
    """Check the document's format and version, and return its list of tags."""
    if not isinstance(document, Mapping) or document.get("format") != FORMAT:
        raise InputError(
            f'This JSON is not a tree or a list of names: write ["dog", "cat"], give it "format": '
            f'"{FORMAT}", or use plain text.'
        )
    if (version := document.get("version")) != VERSION:
        newer = isinstance(version, int) and version > VERSION
        advice = "upgrade imagetaxa" if newer else f'set "version": {VERSION}'
        raise InputError(f"The tree's version is {version!r}, not {VERSION}: {advice}.")
    if not isinstance(document.get("tags"), list):
        raise InputError('The tree has no list of "tags": add one.')
    return document["tags"]


def _validate_tag(index: int, entry: object) -> dict[str, Any]:
    """Check one tag's field names and types. Return them without nulls, with lists as tuples."""
    if not isinstance(entry, Mapping):
        raise InputError(f'Tag {index + 1} is not an object: write it as {{"name": "dog"}}.')
    fields = {key: value for key, value in entry.items() if value is not None}
    for key, value in fields.items():
        if key not in _FIELDS:
            raise TagError(index, f"unknown field {key!r}: use one of {', '.join(_FIELDS)}.")
        kind, expected = _FIELDS[key]
        if (
            not isinstance(value, kind)
            or (isinstance(value, list) and not all(isinstance(text, str) for text in value))
            or (key == "synset" and not re.fullmatch(r"n\d{8}", str(value)))
        ):
            raise TagError(index, f"{key!r} is {value!r:.80}: make it {expected}.")
    if len(fields.get("name", "")) > MAX_NAME_LENGTH:
        raise TagError(index, f"the name has over {MAX_NAME_LENGTH} characters: shorten it.")
    return {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}


def _parents_first(parents: list[int], names: list[str]) -> list[int]:
    """Return the indices ordered with parents before children. Raise TagError on a cycle."""
    placed: dict[int, None] = {}  # Both dicts are ordered sets.
    for index in range(len(parents)):
        chain: dict[int, None] = {}  # this tag and its ancestors that are not placed yet
        while index >= 0 and index not in placed:
            if index in chain:
                cycle = [*list(chain)[list(chain).index(index) :], index]
                path = " > ".join(names[step] for step in reversed(cycle))
                raise TagError(index, f"{path:.200} is a cycle: give one of them another parent.")
            chain[index] = None
            index = parents[index]
        placed |= dict.fromkeys(reversed(chain))
    return list(placed)
