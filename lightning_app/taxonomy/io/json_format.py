"""The versioned form of a tree that JSON files and checkpoints hold (see docs/trees.md).

A parent is named, not numbered, so that a person can add a line without counting.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_app.errors import InputError
from lightning_app.taxonomy.wordnet import normalise

FORMAT = "imagetaxa-tree"
VERSION = 1
MAX_NAME = 500  # characters

_FIELDS = {
    "name": (str, "text"),
    "parent": (str, "another tag's name"),
    "definition": (str, "text"),
    "aliases": (list, "a list of texts"),
    "synset": (str, "a WordNet 3.0 noun id such as n02084071"),
    "descriptions": (list, "a list of texts"),
    "sensitive": (bool, "true or false"),
}


class TagError(InputError):
    """A fault of one tag. A reader of files replaces its position with its line."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index = index
        self.problem = problem

    def __str__(self) -> str:
        return f"Tag {self.index + 1}: {self.problem}"


def index_names(names: Sequence[str]) -> dict[str, int]:
    """Each normalised name's position. Empty and repeated names are errors."""
    indices: dict[str, int] = {}
    for index, name in enumerate(names):
        key = normalise(name)
        if not key:
            raise TagError(index, "the tag has no name: give it one, or remove it.")
        if key in indices:
            earlier = names[indices[key]]
            raise TagError(index, f"{name!r} repeats {earlier!r}: remove or rename one of them.")
        indices[key] = index
    return indices


def encode(tags: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The document for tags' fields. Empty fields are left out."""
    entries = []
    for tag in tags:
        fields = {**tag, "parent": tags[tag["parent"]]["name"] if tag["parent"] >= 0 else None}
        entries.append({k: list(v) if isinstance(v, tuple) else v for k, v in fields.items() if v})
    return {"format": FORMAT, "version": VERSION, "tags": entries}


def decode(document: object) -> dict[int, dict[str, Any]]:
    """Each tag's fields under its position in the document, parents first."""
    entries = [_checked(index, entry) for index, entry in enumerate(_entries(document))]
    names = [entry.get("name", "") for entry in entries]
    indices = index_names(names)
    parents = []
    for index, entry in enumerate(entries):
        parent = entry.get("parent")
        if parent and normalise(parent) not in indices:
            raise TagError(index, f"its parent {parent!r} is no tag: add it, or correct the name.")
        parents.append(indices[normalise(parent)] if parent else -1)
    order = _parents_first(parents, names)
    moved = {-1: -1} | {old: new for new, old in enumerate(order)}
    return {old: entries[old] | {"parent": moved[parents[old]]} for old in order}


def _entries(document: object) -> list[Any]:
    if not isinstance(document, Mapping) or document.get("format") != FORMAT:
        raise InputError(f'This is not a tree: it needs "format": "{FORMAT}", or use plain text.')
    if (version := document.get("version")) != VERSION:
        newer = isinstance(version, int) and version > VERSION
        advice = "upgrade imagetaxa" if newer else f'set "version": {VERSION}'
        raise InputError(f"The tree's version is {version!r}, not {VERSION}: {advice}.")
    if not isinstance(document.get("tags"), list):
        raise InputError('The tree has no list of "tags": add one.')
    return document["tags"]


def _checked(index: int, entry: object) -> dict[str, Any]:
    if not isinstance(entry, Mapping):
        raise InputError(f'Tag {index + 1} is not an object: write it as {{"name": "dog"}}.')
    fields = {key: value for key, value in entry.items() if value is not None}
    for key, value in fields.items():
        if key not in _FIELDS:
            raise TagError(index, f"{key!r} is no field of a tag: use {', '.join(_FIELDS)}.")
        kind, expected = _FIELDS[key]
        if (
            not isinstance(value, kind)
            or (isinstance(value, list) and not all(isinstance(text, str) for text in value))
            or (key == "synset" and not re.fullmatch(r"n\d{8}", str(value)))
        ):
            raise TagError(index, f"{key!r} is {value!r:.80}: make it {expected}.")
    if len(fields.get("name", "")) > MAX_NAME:
        raise TagError(index, f"the name has over {MAX_NAME} characters: shorten it.")
    return {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}


def _parents_first(parents: list[int], names: list[str]) -> list[int]:
    placed: dict[int, None] = {}
    for index in range(len(parents)):
        waiting: dict[int, None] = {}
        while index >= 0 and index not in placed:
            if index in waiting:
                cycle = [*list(waiting)[list(waiting).index(index) :], index]
                path = " > ".join(names[step] for step in reversed(cycle))
                raise TagError(index, f"{path:.200} is a cycle: give one of them another parent.")
            waiting[index] = None
            index = parents[index]
        placed |= dict.fromkeys(reversed(waiting))
    return list(placed)
