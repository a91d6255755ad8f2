"""Applying decisions to what the models found. It needs no model, and clusters nothing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from lightning_app.results.decisions import (
    ABOUT_ONE_IMAGE,
    TAG_VERDICTS,
    Decision,
    latest_categories,
)
from lightning_app.results.following import Prediction, chances, predict
from lightning_app.results.labels import Label, TagIndex, category_named
from lightning_app.results.run import Run, sparse_rows
from lightning_app.taxonomy.wordnet import normalise


class Decided(NamedTuple):
    """A discovery of N images with the user's decisions, and the state of its review."""

    results: Run
    labels: Sequence[Label]  # the C found and decided categories, including empty ones
    examples: np.ndarray  # [N], the category that the user gave each image itself, or -1
    prediction: Prediction | None  # of those C, if the run has `points`


def apply_decisions(found: Run, decisions: Sequence[Decision]) -> Run:
    """Return a run as the user decided it. Decisions about other pictures have no effect."""
    if found.command != "discover":
        by_row = _by_row(found.pictures, (it for it in decisions if it.command == found.command))
        if found.command == "audit":  # The findings stay, and an export follows the decisions.
            holding_by_key = {found.keys[row]: own[-1:] for row, own in by_row.items()}
            return replace(found, decisions=holding_by_key)
        return _apply_to_tags(found, by_row) if by_row else found
    holding = holding_categories(found.keys, found.pictures, decisions)
    if not (holding and found.labels):
        return found
    return decide_categories(found, holding, decisions).results


def holding_categories(
    keys: Sequence[str], pictures: Sequence[str], decisions: Iterable[Decision]
) -> dict[int, Decision]:
    """Return the decision that holds for each image's category, by row."""
    relevant = (it for it in decisions if it.command == "discover" and it.verdict != "split")
    # One file may give exact copies different names, so each copy prefers its own key's.
    return {
        row: max(reversed(own), key=lambda it: (it.time, it.key == keys[row]))
        for row, own in _by_row(pictures, relevant).items()
    }


def decided_categories(found: Iterable[Label], decisions: Iterable[Decision]) -> dict[str, Label]:
    """Return the categories that decisions put pictures in, by normalised name.

    Args:
        found: The categories that the models found. One of the same name gives its description.
        decisions: The latest one on each picture's category.
    """
    known = {normalise(label.name): label for label in found}
    # A name takes its spelling and sense from its latest rename, or else from its latest answer.
    priorities = {"answered": 1, "named": 2}
    in_order = sorted(decisions, key=lambda it: (priorities.get(it.verdict, 0), it.time))
    by_name = {normalise(it.name): it for it in in_order if it.verdict != "shown"}

    def describe(decision: Decision, old: Label | None) -> Label:
        if old and decision.verdict not in priorities:
            return old
        if old and old.name == decision.name and decision.synset in ("", old.synset):
            return replace(old, confidence=1.0)
        return category_named(decision.name, decision.synset)

    return {name: describe(decision, known.get(name)) for name, decision in by_name.items()}


def decide_categories(
    found: Run, holding: Mapping[int, Decision], decisions: Iterable[Decision]
) -> Decided:
    """Apply those of the `decisions` that `holding_categories` returned.

    After a review, a classifier that is fitted to the answers reassigns the undecided images. An
    image leaves a named category only if a later answer moved another out of it to the same place.
    """
    assert found.outliers is not None
    labels = {normalise(label.name): label for label in found.labels}
    labels |= decided_categories(found.labels, holding.values())
    columns = {name: column for column, name in enumerate(labels)}
    as_found = np.array([columns[normalise(it.name)] for it in found.labels])[found.assignments]
    assignments, examples = as_found.copy(), np.full(len(as_found), -1)
    named_at = {}  # by row, when the user named the image's category
    for row, decision in holding.items():
        if decision.verdict in ABOUT_ONE_IMAGE:
            examples[row] = columns[normalise(decision.name)]
        elif decision.verdict == "named":
            assignments[row], named_at[row] = columns[normalise(decision.name)], decision.time

    scores, prediction = found.scores.data, None
    if found.points is not None:
        prediction = predict(found.points, assignments, examples, len(labels))
    if answers := {row: it for row, it in holding.items() if it.verdict == "answered"}:
        # Without points, a catalogue that was fitted to the answers has sorted the images.
        predicted = prediction.classes.copy() if prediction else as_found
        split_at = _split_times(answers, decisions, as_found, columns)
        for row, time in named_at.items():
            if time >= split_at.get((assignments[row], predicted[row]), 0):
                predicted[row] = assignments[row]
        assignments = predicted
        scores = chances(prediction.fits, assignments) if prediction else scores
    is_example, categories = examples >= 0, list(labels.values())
    assignments = np.where(is_example, examples, assignments)
    scores = np.where(is_example, 1, scores)
    results = replace(
        found.with_categories(categories, assignments, scores),
        outliers=found.outliers & ~is_example,
        decisions={found.keys[row]: [it] for row, it in holding.items() if it.time},
        points=None,
    )
    return Decided(results, categories, examples, prediction)


def _split_times(
    answers: Mapping[int, Decision],
    decisions: Iterable[Decision],
    as_found: np.ndarray,
    columns: Mapping[str, int],
) -> dict[tuple[int, int], int]:
    """Return when an answer last moved an image between two categories, by (from, to)."""
    answered = {it.picture for it in answers.values()}
    others = (it for it in decisions if it.verdict not in ("answered", "split"))
    before, times = latest_categories(it for it in others if it.picture in answered), {}
    for row, answer in sorted(answers.items(), key=lambda it: it[1].time):
        last, origin = before.get(answer.picture), int(as_found[row])
        if last and last.verdict != "shown":
            origin = columns.get(normalise(last.name), origin)
        times[origin, columns[normalise(answer.name)]] = answer.time
    return times


def _by_row(pictures: Sequence[str], decisions: Iterable[Decision]) -> dict[int, list[Decision]]:
    """Return the decisions about each image by its row, the earliest first."""
    by_picture = defaultdict(list)
    for decision in sorted(decisions, key=lambda it: it.time):
        by_picture[decision.picture].append(decision)
    rows = enumerate(pictures if by_picture else ())
    return {row: by_picture[picture] for row, picture in rows if picture in by_picture}


def _apply_to_tags(found: Run, by_row: Mapping[int, Sequence[Decision]]) -> Run:
    tags = TagIndex(found.labels)
    for decision in sorted(it for own in by_row.values() for it in own if it.verdict == "present"):
        tags.place(decision.path)
    decisions, new_scores = {}, {}
    for row, own in by_row.items():
        decisions[found.keys[row]] = holding = _latest_by_tag(own, tags)
        new_scores[row] = _decided_scores(found.scores_of(row), holding, tags)
    scores = _replace_rows(found.scores, new_scores, len(tags.labels))
    return replace(found, labels=tags.labels, scores=scores, decisions=decisions)


def _latest_by_tag(decisions: Iterable[Decision], tags: TagIndex) -> list[Decision]:
    """Return one picture's decisions that hold, with this tree's paths, in the order to apply."""
    by_path = {}
    for decision in decisions:
        path = decision.path
        tag = tags.place(path) if decision.verdict == "present" else tags.find(path)
        path = path if tag is None else tags.labels[tag].path
        by_path[path] = decision._replace(path=path)
    return sorted(by_path.values(), key=lambda it: (it.time, TAG_VERDICTS.index(it.verdict)))


def _decided_scores(
    scores: dict[int, float], decisions: Iterable[Decision], tags: TagIndex
) -> dict[int, float]:
    """Apply one picture's decisions to its scores by tag. An added tag scores 1."""
    for _, verdict, path, *_ in decisions:
        paths = {tag: tags.labels[tag].path for tag in scores}
        if verdict == "present":
            scores |= {tags.place(path[: depth + 1]): 1.0 for depth in range(len(path))}
        elif verdict == "absent":
            scores = {tag: it for tag, it in scores.items() if paths[tag][: len(path)] != path}
        elif verdict == "withdrawn":
            scores = {tag: it for tag, it in scores.items() if paths[tag] != path}
    return scores


def _replace_rows(
    scores: csr_array, new: Mapping[int, Mapping[int, float]], width: int
) -> csr_array:
    """Return sparse `scores` widened to `width`, with the `new` rows' values by column."""
    count = scores.shape[0]
    widened = csr_array((scores.data, scores.indices, scores.indptr), (count, width))
    appended = sparse_rows(list(new.values()), width).astype(scores.dtype)
    rows = np.arange(count)  # Assigning to sparse rows is slow, so select the appended ones.
    rows[list(new)] = count + np.arange(len(new))
    return vstack([widened, appended], format="csr")[rows].sorted_indices()
