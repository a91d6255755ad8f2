"""The file of tag corrections that a tagging report saves.

It is JSON: `{"format", "version", "images": [{"key", "present", "absent", "withdrawn"}]}`. The
last three list tags, each as its path of names from the top level down.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lightning_app.data.labels import match_keys, warn_of_unmatched
from lightning_app.errors import InputError
from lightning_app.files import read_text
from lightning_app.taxonomy.tree import MAX_LEVELS
from lightning_app.taxonomy.wordnet import normalise

FORMAT, FORMAT_VERSION = "imagetaxa tag corrections", 1

TagPath = tuple[str, ...]


class TagCorrection(NamedTuple):
    """One image's corrections. Whether it has any other tag is unknown.

    Attributes:
        present: Tags that it has, and so their ancestors too.
        absent: Tags that it lacks, and so their descendants too.
        withdrawn: Tags that it was given only as ancestors of an absent one. They are left out of
            the results, but are unknown: what was taken for a dog may still be an animal.
    """

    present: list[TagPath]
    absent: list[TagPath]
    withdrawn: list[TagPath]


def read_tag_corrections(path: Path) -> dict[str, TagCorrection]:
    """Return each corrected image's tags by key. Raise `InputError` for any other kind of file."""
    try:
        document = json.loads(read_text(path))
        if document["format"] != FORMAT:
            raise ValueError
        if document["version"] > FORMAT_VERSION:
            raise InputError(f"{path} is from a newer imagetaxa: upgrade to read it.")
        corrections = {
            str(image["key"]): TagCorrection(*(_paths(image, it) for it in TagCorrection._fields))
            for image in document["images"]
        }
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        raise InputError(
            f"{path} is not a file of tag corrections: give one that the report of `tag` saved."
        ) from None
    if not any(map(any, corrections.values())):
        raise InputError(f"{path} holds no corrections: add or remove a tag, and save it again.")
    return corrections


def keep_matching_corrections(
    corrections: Mapping[str, TagCorrection], keys: Collection[str]
) -> dict[str, TagCorrection]:
    """Return the corrections under the images' exact keys, as `keep_matching` does for labels."""
    matches = match_keys(corrections, keys)
    warn_of_unmatched(corrections, matches, keys, "correction")
    return {key: corrections[given] for given, key in matches.items()}


def place(path: TagPath, known: dict[str, TagPath]) -> TagPath:
    """Return a tag's path among the `known` paths, which are by normalised name, and add it there.

    A tag is identified by its name. An unknown one goes under its nearest known ancestor.
    """
    if path and (name := normalise(path[-1])) not in known:
        parent = place(path[:-1], known)
        known.setdefault(name, (*parent, path[-1]))
    return known[name] if path else ()


def by_name(paths: Iterable[TagPath]) -> dict[str, TagPath]:
    """Index paths by their tags' normalised names, for `place`."""
    return {normalise(path[-1]): path for path in paths}


def _paths(image: Mapping[str, Any], field: str) -> list[TagPath]:
    paths = image.get(field, [])
    for path in paths:
        if not (
            isinstance(path, list) and 0 < len(path) <= MAX_LEVELS and all(map(normalise, path))
        ):
            raise ValueError
    return list(map(tuple, paths))
