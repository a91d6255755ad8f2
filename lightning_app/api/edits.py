"""Turning the user's edits of the results' DataFrames into decisions, for an export.

Only `key` and `name` are needed. The order of rows, the index and other columns may be anything.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from lightning_app.errors import InputError
from lightning_app.results.applying import apply_decisions
from lightning_app.results.decisions import Decision, TagPath, now
from lightning_app.results.labels import TagIndex
from lightning_app.results.merging import changes
from lightning_app.results.run import Run

_DROPPED = "its rows were dropped from the results"


def edited_categories(run: Run, found: pd.DataFrame, categories: object, images: object) -> Run:
    """Return a discovery run as the user's DataFrames now describe it.

    Args:
        run: The run as it was found.
        found: `Categories.categories` as it was found.
        categories: `Categories.categories` as it is now.
        images: `Categories.images` as it is now.
    """
    renamed = {found["name"][row]: it for row, it in _category_names(found, categories).items()}
    current, old_names = set(renamed.values()), dict(zip(run.keys, run.names(), strict=True))
    rows = _image_rows(images, "images", old_names)
    if rows is None:
        rows = pd.DataFrame(old_names.items(), columns=["key", "name"], dtype=object)
    names: dict[str, str] = {}
    for key, typed in zip(rows["key"], rows["name"], strict=True):
        # An image follows its category's new name, as does one that was moved to that category.
        follows = typed == old_names[key] or (typed in renamed and typed not in current)
        name = renamed.get(typed) if follows else typed
        if name is not None and names.setdefault(key, name) != name:
            raise InputError(f"`images` names {key} both {names[key]} and {name}: keep one row.")
    changed = [(key, name) for key, name in names.items() if name != old_names[key]]
    # The keys serve as the pictures, so that copies of one picture may get different names.
    decisions = [Decision(now(), "named", (name,), key, key) for key, name in changed]
    edited = apply_decisions(replace(_with_values(run, rows), pictures=run.keys), decisions)
    dropped = {key: _DROPPED for key in run.keys if key not in names}
    return replace(edited, pictures=run.pictures).without(dropped)


def edited_tags(run: Run, tags: object) -> Run:
    """Return a tagging run as `tags`, the user's `Tags.tags`, now describes it."""
    old = run.by_key()
    if (rows := _image_rows(tags, "tags", old)) is None:
        return run
    index, by_key = TagIndex(run.labels), defaultdict(list)

    @cache
    def in_tree(name: str) -> TagPath | None:
        tag = index.find((name,))
        return None if tag is None else run.labels[tag].path

    paths = rows["path"] if "path" in rows else [None] * len(rows)
    for key, *row in zip(rows["key"], rows["name"], paths, _scores(rows), strict=True):
        by_key[key].append(row)
    labelled = {key: _image_tags(by_key[key], dict(own), in_tree) for key, own in old.items()}
    edited = Run.of("tag", labelled, pictures=run.pictures)
    # The table is the result itself. Its changes tell sidecars which keywords are the user's.
    decisions = defaultdict(list)
    for decision in changes(run, edited, now()):
        decisions[decision.key].append(decision)
    dropped = {key: _DROPPED for key, own in old.items() if own and not labelled[key]}
    return replace(edited, decisions=decisions).without(dropped)


def _with_values(run: Run, rows: pd.DataFrame) -> Run:
    """Return a discovery run with the scores and the outlier flags in `rows`, where valid."""
    assert run.outliers is not None
    row_of = {key: row for row, key in enumerate(run.keys)}
    scores, outliers = run.scores.astype(float), run.outliers.copy()
    for key, score in zip(rows["key"], _scores(rows), strict=True):
        if score is not None:
            scores.data[row_of[key]] = score
    if "outlier" in rows and rows["outlier"].dtype == bool:
        outliers[[row_of[key] for key in rows["key"]]] = rows["outlier"]
    return replace(run, scores=scores, outliers=outliers)


def _image_tags(
    rows: Iterable[Sequence[Any]],
    old: Mapping[TagPath, float],
    in_tree: Callable[[str], TagPath | None],
) -> list[tuple[TagPath, float]]:
    """Convert one image's rows of (name, path, score) to its tags. Tags of one name are merged.

    A tag that has a new name keeps its place in the tree, unless that name has a place of its own.
    """
    places = []
    for name, path, score in rows:
        is_known = isinstance(path, tuple) and path in old
        places.append((path if is_known else in_tree(name) or (name,), name, score))
    moved: dict[TagPath, TagPath] = {}  # the new path of each old one
    tags: dict[str | TagPath, tuple[TagPath, float]] = {}
    for place, name, score in sorted(places, key=lambda row: (len(row[0]), row[0], row[1])):
        # Parents come first, so a tag can follow its nearest ancestor, which may have been renamed.
        depth = max((n for n in range(len(place)) if place[:n] in moved), default=0)
        path = (*moved.get(place[:depth], ()), *place[depth:-1], name)
        path = path if name == place[-1] else in_tree(name) or path
        score = old.get(place, 1.0) if score is None else score
        is_namesake = name == place[-1] and place in old and in_tree(name) != place
        tag = place if is_namesake else name  # `dog > Max` and `cat > Max` stay two tags.
        first_path, first_score = tags.get(tag, (path, score))
        tags[tag] = first_path, max(first_score, score)
        moved[place] = first_path
    return list(tags.values())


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


def _image_rows(frame: object, attribute: str, known_keys: Container[str]) -> pd.DataFrame | None:
    """Return the rows that name an image of the run, or None if `frame` cannot be understood."""
    if (rows := _named_rows(frame, attribute, ["key", "name"])) is None:
        return None
    keys = [str(key) for key in rows["key"]]
    known = np.array([key in known_keys for key in keys], bool)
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
    is_numeric = scores is not None and pd.api.types.is_any_real_numeric_dtype(scores)
    if not (is_numeric and scores.dropna().between(0, 1).all()):
        return [None] * len(rows)
    return [None if pd.isna(score) else float(score) for score in scores.tolist()]


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
