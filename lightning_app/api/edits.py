"""Applying the user's edits of the results' DataFrames to the run that is exported.

Only `key` and `name` are needed. The order of rows, the index and other columns may be anything.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from lightning_app.errors import InputError
from lightning_app.outputs.category_paths import category_path
from lightning_app.outputs.runs import Label, Run
from lightning_app.taxonomy.tree import Tree

Names = tuple[str, ...]  # a label's path

_DROPPED = "its rows were dropped from the results"


def edited_categories(
    run: Run, assignments: np.ndarray, found: pd.DataFrame, categories: object, images: object
) -> Run:
    """Return a discovery run as the user's DataFrames now describe it.

    Args:
        run: The run as it was found.
        assignments: Each of its images' row in `found`.
        found: `Categories.categories` as it was found.
        categories: `Categories.categories` as it is now.
        images: `Categories.images` as it is now.
    """
    new_names = _category_names(found, categories)
    category_of = dict(zip(run.labels, assignments.tolist(), strict=True))
    renamed = {found["name"][row]: name for row, name in new_names.items()}
    current = set(new_names.values())
    paths = {label.name: label.path for [label] in run.labels.values()}
    path_of = cache(lambda name: paths.get(name) or category_path(name, ""))

    rows = _image_rows(images, "images", run)
    if rows is None:
        rows = pd.DataFrame({"key": list(run.labels)}, dtype=object)
        rows["name"] = [label.name for [label] in run.labels.values()]
    labels: dict[str, list[Label]] = {}
    for key, name, score in zip(rows["key"], rows["name"], _scores(rows), strict=True):
        [old] = run.labels[key]
        if name == old.name:
            name = new_names.get(category_of[key])
        elif name not in current:  # The image was moved to a category that may have a new name.
            name = renamed.get(name, name)
        if name is None:
            continue
        path = old.path if name == old.name else path_of(name)
        [first] = labels.setdefault(key, [Label(path, old.score if score is None else score)])
        if first.name != name:
            raise InputError(f"`images` names {key} both {first.name} and {name}: keep one row.")
    if "outlier" in rows and rows["outlier"].dtype == bool:
        run = replace(run, outliers=set(rows["key"][rows["outlier"]]))
    return _with_labels(run, labels)


def edited_tags(run: Run, tree: Tree, tags: object) -> Run:
    """Return a tagging run as `tags`, the user's `Tags.tags`, now describes it."""
    if (rows := _image_rows(tags, "tags", run)) is None:
        return run
    indices = {name: index for index, name in enumerate(tree.names)}
    in_tree = cache(lambda name: tuple(tree.path(indices[name])) if name in indices else None)
    by_key = defaultdict(list)
    paths = rows["path"] if "path" in rows else [None] * len(rows)
    for key, *row in zip(rows["key"], rows["name"], paths, _scores(rows), strict=True):
        by_key[key].append(row)
    labels = {key: _image_tags(own, run.labels[key], in_tree) for key, own in by_key.items()}
    return _with_labels(run, labels)


def _image_tags(
    rows: Iterable[Sequence[Any]], old: Sequence[Label], in_tree: Callable[[str], Names | None]
) -> list[Label]:
    """Convert one image's rows of (name, path, score) to labels. Tags of one name are merged.

    A tag that has a new name keeps its place in the tree, unless that name has a place of its own.
    """
    old_scores = dict(old)
    places = []
    for name, path, score in rows:
        is_known = isinstance(path, tuple) and path in old_scores
        places.append((path if is_known else in_tree(name) or (name,), name, score))
    moved: dict[Names, Names] = {}  # the new path of each old one
    labels: dict[str, Label] = {}
    for place, name, score in sorted(places, key=lambda row: (len(row[0]), row[0], row[1])):
        depth = max((n for n in range(len(place)) if place[:n] in moved), default=0)
        path = (*moved.get(place[:depth], ()), *place[depth:-1], name)
        path = path if name == place[-1] else in_tree(name) or path
        score = old_scores.get(place, 1.0) if score is None else score
        first = labels.get(name, Label(path, score))
        labels[name], moved[place] = Label(first.path, max(first.score, score)), first.path
    ranks = {label.name: rank for rank, label in enumerate(old)}
    return sorted(labels.values(), key=lambda it: (-it.score, ranks.get(it.name, len(ranks))))


def _with_labels(run: Run, labels: Mapping[str, list[Label]]) -> Run:
    """Replace a run's labels, in its order. An image that has lost them all is left out."""
    kept = {key: labels.get(key, []) for key, old in run.labels.items() if key in labels or not old}
    left_out = [(key, _DROPPED) for key in run.labels if key not in kept]
    return replace(run, labels=kept, left_out=left_out)


def _category_names(found: pd.DataFrame, categories: object) -> dict[int, str]:
    """Return the current name of each row of `found` that is still among `categories`.

    The user may have changed the name, the index or both. So rows are paired by how many of their
    cells agree, and the index only breaks ties.
    """
    rows = _named_rows(categories, "categories", ["name"])
    if rows is None or rows.equals(found):
        return dict(enumerate(found["name"]))
    # A repeated row, as from `explode`, must not pass for a dropped category under a new name.
    rows = rows[~pd.Index(list(zip(rows.index, rows["name"], strict=True))).duplicated()]
    agreement = _equal_cells(found.index, rows.index).astype(np.float32) / 2
    for column in found.columns.intersection(rows.columns):
        agreement += _equal_cells(found[column], rows[column])
    pairs = zip(*linear_sum_assignment(agreement, maximize=True), strict=True)
    return {int(old): rows["name"].iloc[new] for old, new in pairs if agreement[old, new]}


def _equal_cells(first: Iterable[object], second: Iterable[object]) -> np.ndarray:
    """Compare each of M cells with each of N, as text, since they may be lists. Returns [M, N]."""
    codes: dict[str, int] = {}
    left, right = ([codes.setdefault(str(it), len(codes)) for it in c] for c in (first, second))
    return np.equal.outer(left, right)


def _image_rows(frame: object, attribute: str, run: Run) -> pd.DataFrame | None:
    """Return the rows that name an image of the run, or None if `frame` cannot be understood."""
    if (rows := _named_rows(frame, attribute, ["key", "name"])) is None:
        return None
    keys = [str(key) for key in rows["key"]]
    known = np.array([key in run.labels for key in keys], bool)
    if keys and not known.any():
        _warn(f"No key in `{attribute}` is an image's, so its edits are not exported.")
        return None
    if not known.all():
        _warn(f"Ignoring rows of `{attribute}` with unknown keys, such as {keys[known.argmin()]}.")
    rows = rows.reset_index(drop=True).assign(key=pd.Series(keys, dtype=object))
    return rows[known]


def _named_rows(frame: Any, attribute: str, columns: list[str]) -> pd.DataFrame | None:
    """Return the rows that have a name, with `columns` moved out of the index if they are there.

    A frame that lacks one of them, such as a pivot table, gives None and a warning.
    """
    if isinstance(frame, pd.DataFrame) and frame.columns.nlevels == 1:
        frame = frame.loc[:, ~frame.columns.duplicated()]
        if levels := [it for it in frame.index.names if it in columns and it not in frame]:
            frame = frame.reset_index(levels)
        if all(column in frame for column in columns):
            frame = frame[frame["name"].notna()]
            frame = frame.assign(name=frame["name"].astype(str))
            return frame[frame["name"].str.strip() != ""]
    needed = " and ".join(f"`{column}`" for column in columns)
    _warn(f"`{attribute}` is no longer a DataFrame with {needed}, so its edits are not exported.")
    return None


def _scores(rows: pd.DataFrame) -> list[float | None]:
    """Return each row's score. None stands for one that is missing, or on another scale."""
    scores = rows.get("score")
    if scores is None or not pd.api.types.is_any_real_numeric_dtype(scores):
        return [None] * len(rows)
    if not scores.dropna().between(0, 1).all():
        return [None] * len(rows)
    return [None if pd.isna(score) else float(score) for score in scores.tolist()]


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
