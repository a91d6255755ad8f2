"""`Run`, the one type that holds the results of `discover` and `tag`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np
from scipy.sparse import csr_array, vstack

from lightning_app.errors import InputError, check_version
from lightning_app.results.decisions import Command, Decision, TagPath
from lightning_app.results.labels import Label
from lightning_app.strings import Strings

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1  # of the file that `Run.save` writes
_SPARSE_ARRAYS = ("data", "indices", "indptr")
_OPTIONAL_ARRAYS = ("outliers", "points")
_label_fields = attrgetter(*Label.__dataclass_fields__)

Skipped = list[tuple[str, str]]  # the key of each image that is left out, and the reason


class Scored(NamedTuple):
    """One label of one image."""

    path: TagPath  # from the top level down to its own name
    score: float

    @property
    def name(self) -> str:
        return self.path[-1]


@dataclass(frozen=True)
class Run:
    """N images, and their scores for L labels.

    With `tag`, an image has any number of labels, and otherwise one. It has exactly those for which
    a score is stored. `decisions` are those in force, the earliest first. All mappings are by key.
    A key is an image's name, and a picture is the ID of its content, which exact copies share.
    """

    command: Command
    keys: Strings
    pictures: Strings  # each image's `picture_id`, or "" if unknown
    labels: Sequence[Label]  # the categories, largest first, or the tags, parents first
    scores: csr_array  # [N, L]
    outliers: np.ndarray | None = None  # bool [N]: unlike their categories. None for tags.
    typicality: np.ndarray | None = None  # [N], higher if typical of its category. None for tags.
    embeddings: "Tensor | None" = None  # float16 [N, D], if they were kept
    skipped: Sequence[tuple[str, str]] = ()  # the images that are not among the N
    splits: Mapping[str, str] = field(default_factory=dict)  # if the images came in splits
    duplicates: Mapping[str, str] = field(default_factory=dict)  # the image that an audit keeps
    decisions: Mapping[str, Sequence[Decision]] = field(default_factory=dict)
    identity: str = ""  # the same for all the runs in a folder, until `--fresh`
    points: np.ndarray | None = None  # float16 [N, R], for following.py. A review adds them.

    @classmethod
    def of(
        cls,
        command: Command,
        labelled: Mapping[str, Iterable[tuple[TagPath, float]]],
        **fields: Any,
    ) -> Self:
        """Build a run from each image's (path, score) pairs, by key."""
        columns: dict[TagPath, int] = {}
        rows = [
            {columns.setdefault(path, len(columns)): score for path, score in pairs}
            for pairs in labelled.values()
        ]
        labels = [Label(path[-1], ancestors=path[:-1]) for path in columns]
        fields = {"pictures": Strings([""] * len(rows))} | fields
        scores = sparse_rows(rows, len(labels))
        return cls(command, Strings(labelled), labels=labels, scores=scores, **fields)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join runs that have the same labels."""
        import torch

        def joined(name: str, join: Any) -> Any:
            columns = [getattr(part, name) for part in parts if part.keys]
            return join(columns) if columns and all(it is not None for it in columns) else None

        return replace(
            parts[0],
            keys=Strings.concatenate(part.keys for part in parts),
            pictures=Strings.concatenate(part.pictures for part in parts),
            scores=vstack([part.scores for part in parts], format="csr"),
            outliers=joined("outliers", np.concatenate),
            typicality=joined("typicality", np.concatenate),
            embeddings=joined("embeddings", torch.cat),
            skipped=[pair for part in parts for pair in part.skipped],
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file of `save`."""
        try:
            with np.load(path) as file:
                header = json.loads(file["header"].item())
                check_version(path.parent, header["version"], FORMAT_VERSION)
                keys, pictures = (Strings.from_bytes(file[name]) for name in ("keys", "pictures"))
                labels = [Label(*fields) for fields in header["labels"]]
                sparse = tuple(file[name] for name in _SPARSE_ARRAYS)
                scores = csr_array(sparse, (len(keys), len(labels)))
                optional = {name: file.get(name) for name in _OPTIONAL_ARRAYS}
                skipped = list(map(tuple, header["skipped"]))
        except (FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError):
            raise InputError(f"{path} is missing or damaged: run the command again.") from None
        return cls(header["command"], keys, pictures, labels, scores, skipped=skipped, **optional)

    def save(self, path: Path) -> None:
        """Write a NumPy archive of the arrays, without the embeddings, and a JSON `header`."""
        header = {"version": FORMAT_VERSION, "command": self.command, "skipped": self.skipped}
        header["labels"] = list(map(_label_fields, self.labels))
        arrays = {name: getattr(self.scores, name) for name in _SPARSE_ARRAYS}
        arrays |= {name: it for name in _OPTIONAL_ARRAYS if (it := getattr(self, name)) is not None}
        text = json.dumps(header).encode()
        np.savez(path, header=text, keys=self.keys, pictures=self.pictures, **arrays)

    @property
    def assignments(self) -> np.ndarray:
        """[N], each image's category."""
        return self.scores.indices

    @property
    def sizes(self) -> np.ndarray:
        """[L], the number of images that have each label."""
        return np.bincount(self.scores.indices, minlength=len(self.labels))

    @cached_property
    def parents(self) -> list[int]:
        """The index of each tag's parent, or -1 at the top level."""
        indices = {label.path: index for index, label in enumerate(self.labels)}
        return [indices.get(label.path[:-1], -1) for label in self.labels]

    def members(self) -> list[np.ndarray]:
        """Return the rows of each category's images, the most typical first."""
        typicality = self.scores.data if self.typicality is None else self.typicality
        return np.split(np.lexsort((-typicality, self.assignments)), self.sizes.cumsum()[:-1])

    def names(self) -> list[str]:
        """Return the name of each image's category."""
        return [self.labels[category].name for category in self.assignments.tolist()]

    def scores_of(self, row: int) -> dict[int, float]:
        """Return one image's scores, by the label's index."""
        span = slice(*self.scores.indptr[row : row + 2])
        columns, scores = self.scores.indices[span].tolist(), self.scores.data[span].tolist()
        return dict(zip(columns, scores, strict=True))

    def by_key(self) -> dict[str, list[Scored]]:
        """Return each image's labels, the highest score first. At equal scores, parents lead."""
        columns, scores = best_first(self.scores)
        pairs = zip(columns.tolist(), scores.tolist(), strict=True)
        scored = [Scored(self.labels[column].path, score) for column, score in pairs]
        spans = zip(self.keys, pairwise(self.scores.indptr.tolist()), strict=True)
        return {key: scored[start:end] for key, (start, end) in spans}

    def subset(self, rows: np.ndarray) -> Self:
        """Return the run of the images in `rows`, with the same labels."""
        names = ("keys", "pictures", "scores", "outliers", "typicality", "embeddings", "points")
        columns = {name: getattr(self, name) for name in names}
        return replace(self, **{name: it[rows] for name, it in columns.items() if it is not None})

    def without(self, reasons: Mapping[str, str]) -> Self:
        """Return the run with some images moved to `skipped`. `reasons` is by key."""
        rows = np.flatnonzero([key not in reasons for key in self.keys])
        return replace(self.subset(rows), skipped=[*self.skipped, *reasons.items()])

    def with_categories(
        self, labels: Sequence[Label], assignments: np.ndarray, scores: np.ndarray
    ) -> Self:
        """Return the run with each image in the given category, as `as_categories` orders them."""
        return replace(self, **as_categories(labels, assignments, scores))


def as_categories(
    labels: Sequence[Label], assignments: np.ndarray, scores: np.ndarray
) -> dict[str, Any]:
    """Return the `labels` and `scores` of a `Run` in which each image has one category.

    `assignments` [N] are indices into `labels`, and `scores` [N] are for those categories.
    Categories of one name are merged, empty ones are dropped, and the largest comes first.
    """
    first: dict[str, int] = {}  # the index of the first label of each name
    merged = np.array([first.setdefault(it.name, index) for index, it in enumerate(labels)], int)
    assignments = merged[assignments]
    sizes = np.bincount(assignments, minlength=len(labels))
    order = np.argsort(-sizes, stable=True)
    kept = [labels[index] for index in order[: np.count_nonzero(sizes)]]
    ranks = order.argsort()
    return {"labels": kept, "scores": one_hot(ranks[assignments], scores, len(kept))}


def one_hot(columns: np.ndarray, values: np.ndarray, width: int) -> csr_array:
    """Return a sparse [N, width] that has one of `values` [N] in each row, at `columns` [N]."""
    return csr_array((values, columns, np.arange(len(columns) + 1)), (len(columns), width))


def sparse_rows(rows: Sequence[Mapping[int, float]], width: int) -> csr_array:
    """Return a sparse [len(rows), width] from each row's values by column."""
    columns = np.array([column for row in rows for column in row], int)
    values = np.array([value for row in rows for value in row.values()], float)
    starts = np.cumsum([0, *map(len, rows)])
    return csr_array((values, columns, starts), (len(rows), width))


def best_first(scores: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the stored columns and values, with each row's sorted by descending value."""
    order = np.lexsort((scores.indices, -scores.data, scores.tocoo().row))
    return scores.indices[order], scores.data[order]


def most_specific(labels: Sequence[Scored]) -> list[Scored]:
    """Return the labels that are not an ancestor of another label in the list."""
    ancestors = {label.path[:depth] for label in labels for depth in range(len(label.path))}
    return [label for label in labels if label.path not in ancestors]
