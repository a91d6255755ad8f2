"""Choosing the images of a run that go into a data set, and their splits."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import TYPE_CHECKING

from lightning_app.errors import InputError, whole_number
from lightning_app.outputs.exports.splits import TRAIN, VALIDATION, stratified_split
from lightning_app.outputs.exports.staging import DataSet
from lightning_app.results.run import Run, Scored, most_specific

if TYPE_CHECKING:  # It imports torch, which a plain export does not need.
    from lightning_app.outputs.exports.embeddings import RunVectors


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which images to export, and how to split them. `ExportOptions` describes the fields."""

    min_score: float = 0
    drop_outliers: bool = False
    drop_duplicates: bool = False
    validation: float = 0
    seed: int = 0
    keep_metadata: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.min_score, Real) and 0 <= float(self.min_score) <= 1):
            raise InputError(f"The minimum score must be from 0 to 1, got {self.min_score!r}.")
        if not (isinstance(self.validation, Real) and 0 <= float(self.validation) < 1):
            raise InputError(
                f"`validation` must be a fraction below 1, such as 0.2, got {self.validation!r}."
            )
        whole_number("seed", self.seed)


def select(run: Run, selection: Selection, load: Callable[[], "RunVectors"]) -> DataSet:
    """Filter a run's images by score, then outliers, then duplicates, and split the rest.

    `load` is called at most once, and only if the embeddings are needed.
    """
    # Copy it, so that its cache of compared files, which may be deleted, lasts only one export.
    embedded = cache(lambda: copy(load()))
    labels, reasons = run.by_key(), {}
    if selection.min_score:
        for key, own in labels.items():
            labels[key] = [label for label in own if label.score >= selection.min_score]
            if not labels[key]:
                reasons[key] = f"it has no score of at least {selection.min_score:g}"
    if selection.drop_outliers:
        outliers = embedded().outliers() if run.outliers is None else set(run.keys[run.outliers])
        reasons = dict.fromkeys(labels.keys() & outliers, "it is an outlier") | reasons
    labels = {key: own for key, own in labels.items() if key not in reasons}
    for key, kept in _duplicates(run, labels, selection, embedded).items():
        reasons[key] = f"it is a duplicate of {kept}"
        del labels[key]
    left_out = [*run.skipped, *reasons.items()]
    if not labels:
        example = " ({}: {})".format(*min(left_out)) if left_out else ""
        raise InputError(f"No image is left to export{example}: leave out fewer.")
    splits = {key: run.splits[key] for key in labels} if run.splits else {}
    if selection.validation:
        splits |= _split_off_validation(labels, splits, embedded().similar_groups(), selection)
    return DataSet(labels, run.command == "tag", splits, left_out, selection.keep_metadata)


def _duplicates(
    run: Run,
    labels: Mapping[str, Sequence[Scored]],
    selection: Selection,
    embedded: Callable[[], "RunVectors"],
) -> dict[str, str]:
    """Return the image that replaces each duplicate, by key. Both are among `labels`.

    If the image that an audit kept is gone or left out, its copies are compared with each other.
    """
    listed = {key: kept for key, kept in run.duplicates.items() if key in labels}
    found = {key: kept for key, kept in listed.items() if kept in labels and kept not in listed}
    unchecked = listed.keys() - found.keys()
    if selection.drop_duplicates:
        unchecked = labels.keys() - found.keys() - set(found.values())
    if len(unchecked) > 1:
        found |= embedded().duplicates(unchecked, {key for key in unchecked if not labels[key]})
    return found


def _split_off_validation(
    labels: Mapping[str, Sequence[Scored]],
    given: Mapping[str, str],
    groups: Mapping[str, str],
    selection: Selection,
) -> dict[str, str]:
    """Split all the images or, if they have `given` splits, those that are for training."""
    if VALIDATION in given.values():
        raise InputError("The images have a validation folder already: leave out `validation`.")
    classes = {
        key: {label.name for label in most_specific(own)}
        for key, own in labels.items()
        if given.get(key, TRAIN) == TRAIN
    }
    splits = stratified_split(classes, groups, selection.validation, selection.seed)
    if VALIDATION not in splits.values():
        raise InputError(
            "No class has two different images, so none can be split: leave out `validation`."
        )
    return splits
