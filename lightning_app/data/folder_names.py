"""What the names of a data set's folders and shards mean: splits, classes, or neither.

A name is read together with the names beside it. `valid` beside `train` is a split, and beside
`invalid` it is a class. `cars_train` is a split beside `cars_test`, and `bullet_train` is a class.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from lightning_app.data.parquet import is_parquet
from lightning_app.data.shards import is_shard
from lightning_app.taxonomy.wordnet import normalise

Folder = tuple[str, ...]  # the names of an image's folders and its shard, the outermost first

_FILLER = r"seg|set|split|data|dataset|imgs?|images?"
_SPLIT = re.compile(
    rf"(?<![^\W\d_])(?:{_FILLER})?(?:(?P<train>train[ _-]?val|train|training)"
    r"|(?P<test>test|testing|holdout)|(?P<validation>val|valid|validation|dev|eval|evaluation))"
    rf"(?:{_FILLER})?(?![^\W\d_])",
    re.IGNORECASE,
)
# The words around a split's name that do not change its meaning, such as counters and hashes.
_NOISE = re.compile(
    rf"(?:{_FILLER}|part|shard|of|v|tar|t?gz|parq|parquet|pq)?\d*|[\da-f]{{8,}}",
    re.IGNORECASE,
)
_CONTAINER = re.compile(r"(?:jpeg)?images?|imgs?|data")
_UNLABELLED = re.compile(r"unlabell?ed|unsorted")
_BATCH = re.compile(r"(?:19|20)\d\d(?:[ .]?\d\d){0,2}|(?:batch|part|chunk|fold|session|day) ?\d+")


class Place(NamedTuple):
    """What a folder says about its images."""

    split: str = ""  # "train", "validation", "test" or ""
    classes: tuple[str, ...] = ()  # the names that are classes, the outermost first


class _Role(NamedTuple):
    """What one name in a path stands for. `cat_train` may give both a split and a class."""

    split: str = ""
    name: str = ""
    is_batch: bool = False  # a date or a numbered batch, which is a class only as a last resort


def find_places(folders: Collection[Folder]) -> dict[Folder, Place]:
    """Return the split and the classes of each of a collection's folders.

    The outermost split counts. A folder that holds the whole collection is not a split, and is a
    class only if there is no other.
    """
    roles, shared_depth = _find_roles(folders), _common_length(folders)
    paths = {it: [roles[it[: depth + 1]] for depth in range(len(it))] for it in folders}
    named = {folder: [role for role in path if role.name] for folder, path in paths.items()}
    names = [[role.name for role in path] for path in named.values() if path]
    deepest = max(map(len, names), default=1)
    shared_names = min(_common_length(names), deepest - 1)  # One name is always left as a class.
    places = {}
    for folder, path in paths.items():
        own = named[folder][shared_names:]
        own = [role for role in own if not role.is_batch] or own
        split = next((role.split for role in path[shared_depth:] if role.split), "")
        places[folder] = Place(split, tuple(role.name for role in own))
    return places


def not_classes(labels: Collection[str]) -> set[str]:
    """Return the labels that name no class, which shards get if they are packed from folders."""
    unlabelled = {label for label in labels if _UNLABELLED.fullmatch(normalise(label))}
    parsed = [_parse(label) for label in labels if label not in unlabelled]
    splits = {role.split for role in parsed}
    are_splits = "train" in splits and len(splits) > 1 and not any(role.name for role in parsed)
    return set(labels) if are_splits else unlabelled


def _common_length(paths: Iterable[Sequence[str]]) -> int:
    """Return the number of names with which all the paths start."""
    return len(list(takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))


def _find_roles(folders: Collection[Folder]) -> dict[Folder, _Role]:
    """Return the role of the last name of each folder, and of each of their parents."""
    children: dict[Folder, set[str]] = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)

    def is_leaf(folder: Folder) -> bool:
        below = map(normalise, children.get(folder, ()))
        return all(_CONTAINER.fullmatch(name) or _BATCH.fullmatch(name) for name in below)

    roles: dict[Folder, _Role] = {}
    for parent in sorted(children, key=len):
        siblings = {name: is_leaf((*parent, name)) for name in children[parent]}
        in_batch = bool(parent) and roles[parent].is_batch
        roles |= {(*parent, name): role for name, role in _roles(siblings, in_batch).items()}
    # The class `train` of one split is a class in the others too, even if it is alone there.
    classes = {(len(folder), folder[-1]) for folder in roles if roles[folder].name == folder[-1]}
    for folder, role in roles.items():
        if not role.name and (len(folder), folder[-1]) in classes and is_leaf(folder):
            roles[folder] = _Role(name=folder[-1])
    return roles


def _roles(siblings: Mapping[str, bool], in_batch: bool) -> dict[str, _Role]:
    """Return the role of each name in one folder.

    Args:
        siblings: For each name, whether it is a leaf, which has no classes below it.
        in_batch: Whether their parent is a date or a batch, so that a number may be a month.
    """
    splits = _splits(siblings)
    forms = {name: normalise(name) for name in siblings}
    containers = {name for name in siblings if _CONTAINER.fullmatch(forms[name])}
    unlabelled = {name for name in siblings if _UNLABELLED.fullmatch(forms[name])}
    classes = siblings.keys() - splits.keys() - containers - unlabelled
    if any(siblings[name] for name in classes):  # `train` is a class if it is beside `bus`.
        is_only_split = len({role.split for role in splits.values()}) == 1
        plain_words = {name for name in splits if is_only_split and name.isalpha()}
        classes |= {name for name in plain_words | containers if siblings[name]}
    if "invalid" in forms.values():
        classes |= {name for name in splits if forms[name] == "valid"}
    batches = {it for it in classes if _BATCH.fullmatch(forms[it]) or (in_batch and it.isdigit())}
    if any(name.isdigit() for name in classes - batches):  # Then 2023 is a class's number.
        batches = set()
    return {
        name: _Role("", name, name in batches) if name in classes else splits.get(name, _Role())
        for name in siblings
    }


def _splits(siblings: Collection[str]) -> dict[str, _Role]:
    """Return the roles of the names that may be splits.

    A name with other words needs a sibling that has the same ones and another split. A file's name
    does not, if only noise follows its split, as in `imagenet-test-000.tar`.
    """
    roles = {name: role for name in siblings if (role := _parse(name)).split}
    splits_by_rest = defaultdict(set)
    for role in roles.values():
        splits_by_rest[normalise(role.name)].add(role.split)
    return {
        name: role
        for name, role in roles.items()
        if not role.name
        or len(splits_by_rest[normalise(role.name)]) > 1
        or ((is_shard(name) or is_parquet(name)) and not _words_after_split(name))
    }


def _parse(name: str) -> _Role:
    """Return the last split that a name mentions, if any, and the rest of the name."""
    if not (matches := list(_SPLIT.finditer(name))):
        return _Role(name=name)
    before = name[: matches[-1].start()].rstrip(" _-.")
    rest = [before] if _words(before) else []
    return _Role(str(matches[-1].lastgroup), " ".join(rest + _words_after_split(name)))


def _words_after_split(name: str) -> list[str]:
    return _words(_SPLIT.split(name)[-1])


def _words(text: str) -> list[str]:
    return [word for word in re.split(r"[\W_]+", text) if not _NOISE.fullmatch(word)]
