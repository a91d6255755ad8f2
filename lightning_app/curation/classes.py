"""The classes and the splits of a labelled collection."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from lightning_app.data.folder_names import Folder, Place, find_places, not_classes
from lightning_app.data.labels import keep_matching
from lightning_app.data.locations import omitted_folders
from lightning_app.data.parquet import ParquetImages
from lightning_app.data.shards import Shards
from lightning_app.data.sources import Source
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.vectors.kmeans import UNLABELLED

log = logging.getLogger(__name__)

_NO_CLASS = "-1"  # the class index of an image whose label is withheld


class Classes(NamedTuple):
    """The labels of N images."""

    names: list[str]  # [C], each in the spelling that most of its images have
    labels: np.ndarray  # int [N], an index into `names`, or `UNLABELLED`

    @classmethod
    def of(cls, labels: Sequence[str], exact: Collection[str] = ()) -> Self:
        """Number the labels, of which "" is none, and warn of those that are merged.

        Case, `_`, `-` and spacing are ignored, except in names whose normalised form is in `exact`.
        """
        by_class = defaultdict(list)
        for label, _ in Counter(filter(None, labels)).most_common():
            by_class[normalise(label), _identity(label, exact)].append(label)
        spellings = [by_class[identity] for identity in sorted(by_class)]
        _warn("Reading as one class", spellings)
        numbers = {label: number for number, own in enumerate(spellings) for label in own}
        indices = np.array([numbers.get(label, UNLABELLED) for label in labels], int)
        return cls([own[0] for own in spellings], indices)

    def name_of(self, row: int) -> str:
        """Return an image's label, or "" if it has none."""
        return "" if self.labels[row] == UNLABELLED else self.names[self.labels[row]]


def classes_and_splits(
    source: Source, keys: Sequence[str], own: Sequence[str], given: Mapping[str, str] | None = None
) -> tuple[Classes, list[str]]:
    """Return the classes of N images, and each one's split: "train", "validation", "test" or "".

    `own` has each image's label from the source, or "". The user's `given` labels replace those.
    """
    folders = _folders(source, keys)
    places = find_places(set(folders))
    splits = [places[folder].split for folder in folders]
    if given:
        matched = keep_matching(given, set(keys))
        return Classes.of([matched.get(key, "") for key in keys]), splits

    # A label that is not the name of the image's folder is a stored one, and is taken as it is.
    pairs, has_folders = set(zip(folders, own, strict=True)), source.root is not None
    in_folders = {(it, label) for it, label in pairs if has_folders and it[-1:] == (label,)}
    stored = {(it, label) for it, label in pairs - in_folders if label not in ("", _NO_CLASS)}
    ignored = not_classes({label for _, label in stored})
    labels = {(it, label): label for it, label in stored if label not in ignored}
    # Two spellings are two classes if they are in one split's labels, or in one parent folder.
    siblings: set[tuple[Hashable, str]] = {(places[it].split, label) for it, label in labels}
    siblings |= {(it[:depth], name) for it, _ in in_folders for depth, name in enumerate(it)}
    exact = _spelled_apart(siblings)
    names = _class_names({places[folder] for folder, _ in in_folders}, exact)
    labels |= {(folder, label): names.get(places[folder], "") for folder, label in in_folders}
    # A class that is named by a path is compared exactly if any of its folders is.
    exact |= {normalise(it) for it in names.values() if exact & {*map(normalise, it.split("/"))}}
    return Classes.of([labels.get(it, "") for it in zip(folders, own, strict=True)], exact), splits


def _folders(source: Source, keys: Sequence[str]) -> list[Folder]:
    """Return each image's folders, with its shard and the folders that hold that."""
    omitted = omitted_folders(source.files) if isinstance(source, Shards | ParquetImages) else {}
    by_parent: dict[str, Folder] = {"": ()}
    for key in keys:
        if (parent := key.rpartition("/")[0]) not in by_parent:
            names = parent.split("/")
            by_parent[parent] = (*omitted.get(names[0], ()), *names)
    return [by_parent[key.rpartition("/")[0]] for key in keys]


def _spelled_apart(siblings: Iterable[tuple[Hashable, str]]) -> set[str]:
    """Return the normalised names that have two spellings with one parent, such as `a` and `A`."""
    spellings = defaultdict(list)
    for parent, name in siblings:
        spellings[parent, normalise(name)].append(name)
    _warn("Reading as different classes", spellings.values())
    return {form for (_, form), own in spellings.items() if len(own) > 1}


def _class_names(places: Iterable[Place], exact: Collection[str]) -> dict[Place, str]:
    """Name each class by its innermost folder or, if another class has that name, by its path."""

    def differ(first: Place, second: Place) -> bool:
        paths = [[_identity(name, exact) for name in it.classes] for it in (first, second)]
        # `extra/cat` beside `train/cat` is more of the same class.
        are_peers = first.split == second.split or len(first.classes) == len(second.classes)
        return are_peers and paths[0] != paths[1]

    by_name = defaultdict(list)
    for place in places:
        if place.classes:
            by_name[_identity(place.classes[-1], exact)].append(place)
    names: dict[Place, str] = {}
    ambiguous = []
    for namesakes in by_name.values():
        if any(differ(*pair) for pair in combinations(namesakes, 2)):
            names |= {place: "/".join(place.classes) for place in namesakes}
            ambiguous.append({names[place] for place in namesakes})
        else:
            names |= {place: place.classes[-1] for place in namesakes}
    _warn("Reading as different classes", ambiguous)
    return names


def _identity(name: str, exact: Collection[str]) -> str:
    """Return the form in which a class's name is compared."""
    form = normalise(name)
    return name if form in exact or not form else form


def _warn(message: str, groups: Iterable[Collection[str]]) -> None:
    """Warn about the groups that have more than one name, if any do."""
    if found := sorted({" and ".join(map(repr, sorted(it)[:3])) for it in groups if len(it) > 1}):
        log.warning(f"{message}: {'; '.join(found[:3])}{'; …' if found[3:] else '.'}")
