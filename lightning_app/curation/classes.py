"""The classes of a labelled collection, and the train and test folders that are not classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from lightning_app.discovery.kmeans import UNLABELLED
from lightning_app.taxonomy.wordnet import normalise

# Such as `train`, `val2017`, `test_set` and `seg_train`, but not `test tube` or `bullet train`.
_FILLER = r"(?:seg|set|split|data|dataset|img|imgs|images?)"
_SPLIT = re.compile(
    rf"(?:{_FILLER} ?)?(?:(?P<train>train|training|trainval)|(?P<test>test|testing|holdout)"
    rf"|(?P<validation>val|valid|validation|dev|eval|evaluation))(?: ?(?:{_FILLER}|v?\d+))*"
)
_CONTAINER = re.compile(r"(?:jpeg)?images?|imgs?|data|unlabell?ed|unsorted")
_NO_CLASS = "-1"  # the class index of an image whose label is withheld


class Classes(NamedTuple):
    """The labels of N images."""

    names: list[str]  # [C], each in the spelling that most of its images have
    labels: np.ndarray  # int [N], an index into `names`, or `UNLABELLED`

    @classmethod
    def of(cls, labels: Sequence[str]) -> Self:
        """Number the labels, of which "" is none. Case, `_`, `-` and spacing are ignored."""
        counts = Counter(labels)
        spellings: dict[str, str] = {}
        for label, _ in counts.most_common():
            if normalise(label):
                spellings.setdefault(normalise(label), label)
        order = {name: number for number, name in enumerate(sorted(spellings))}
        numbers = {label: order.get(normalise(label), UNLABELLED) for label in counts}
        return cls(
            [spellings[name] for name in order], np.array([numbers[label] for label in labels], int)
        )

    def name_of(self, row: int) -> str:
        """Return an image's label, or "" if it has none."""
        return "" if self.labels[row] == UNLABELLED else self.names[self.labels[row]]


def own_labels(keys: Sequence[str], given: Sequence[str]) -> list[str]:
    """Return each image's label, or "", leaving out the folders that are not classes.

    An image's class is its nearest folder that is neither a split, such as `train` or `val2017`,
    nor a container, such as `images`. `train` beside `bus` and `car`, with no other split, is a
    class.

    Args:
        keys: The images' keys.
        given: The labels that their source gave them: a folder's name, a shard's label, or "".
    """
    paths = [_label_path(key, label) for key, label in zip(keys, given, strict=True)]
    distinct = set(paths)
    levels: dict[int, set[str]] = defaultdict(set)
    for path in distinct:
        for depth, name in enumerate(path):
            levels[depth].add(normalise(name))
    classes = {depth: _class_names(names) for depth, names in levels.items()}
    labels = {}
    for path in distinct:
        found = [name for depth, name in enumerate(path) if normalise(name) in classes[depth]]
        labels[path] = found[-1] if found else ""
    return [labels[path] for path in paths]


def split_of(key: str) -> str:
    """Return "train", "validation" or "test" if an image's folder or shard is one, else ""."""
    for folder in key.split("/")[:-1]:
        if match := _SPLIT.fullmatch(normalise(folder.partition(".")[0])):
            return str(match.lastgroup)
    return ""


def _label_path(key: str, label: str) -> tuple[str, ...]:
    """Return the image's folders if its label is the last of them, and else only the label."""
    folders = key.split("/")[:-1]
    if folders and folders[-1] == label:
        return tuple(folders)
    return () if label in ("", _NO_CLASS) else (label,)


def _class_names(names: set[str]) -> set[str]:
    """Return which of the normalised folder names at one depth are classes."""
    splits = set(filter(_SPLIT.fullmatch, names))
    classes = {name for name in names - splits if not _CONTAINER.fullmatch(name)}
    return classes | splits if classes and splits == {"train"} else classes
