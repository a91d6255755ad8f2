"""What a discovery takes over from before: `labels`, `into`, the user's categories, a review."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from lightning_app.discovery.catalogue import Classifier
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.keeping import Memory, keep_categories
from lightning_app.discovery.space import Space
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.jobs.stored_runs import embed_all
from lightning_app.outputs.results_folder import is_unedited_result
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.applying import apply_decisions, decided_categories
from lightning_app.results.decisions import ABOUT_ONE_IMAGE, Decision, latest_categories, now
from lightning_app.results.labels import Label
from lightning_app.results.merging import as_shown, most_common_by
from lightning_app.results.run import Run
from lightning_app.results.saved_files import (
    SavedRow,
    plain_rows,
    read_saved_labels,
    saved_categories,
)
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.vectors.rows import UnitRows

_MAX_ABSENT = 20_000  # earlier pictures to take from the cache
_MAX_FITTED = 50_000  # images for `reviewed_classifier`
_RIDGE = 1.0

log = logging.getLogger(__name__)


def read_given_labels(labels: str | Mapping[str, str] | None) -> list[SavedRow]:
    """Read the setting `labels`. Plain labels are examples, which the method is given."""
    labels = labels or {}
    if not isinstance(labels, str):
        return plain_rows(labels, Decision(now(), "example", (), "", "", file_time=now()))
    if is_unedited_result(Path(labels)):
        log.warning(
            f"{labels} is as imagetaxa wrote it, so all its predictions become labels. If you "
            "edited it before the last run, give the .bak file beside it instead."
        )
    return read_saved_labels(Path(labels), "example")


def load_earlier(
    into: str | Classifier | None, fresh: bool = False
) -> tuple[Classifier | None, list[Decision]]:
    """Return the catalogue that `into` names, under the user's latest names, and the decisions."""
    if not isinstance(into, str) or not into:
        return into or None, []
    folder = RunFolder(Path(into))
    classifier = Classifier.load(folder.path)
    recorded = [] if fresh else folder.decisions()
    decisions = [it for it in recorded if not it.subject]
    if not decisions or folder.state.command != "discover":
        return classifier, decisions
    when_saved = apply_decisions(folder.found, recorded[: folder.state.in_catalogue])
    successors = _successors(when_saved, apply_decisions(folder.found, decisions))
    categories = [successors.get(label.name, label) for label in classifier.categories]
    return replace(classifier, categories=categories), decisions


def with_last_names(classifier: Classifier, folder: RunFolder) -> Classifier:
    """Add the name scores of the last run in a folder, which may have had other names."""
    with suppress(InputError):
        last = load_earlier(str(folder.path))[0]
        if last and last.models == classifier.models:
            names = torch.cat([classifier.names, last.names])
            return replace(
                classifier, categories=[*classifier.categories, *last.categories], names=names
            )
    return classifier


def with_user_categories(
    found: Run,
    images: EmbeddedImages,
    decisions: Sequence[Decision],
    saved: list[SavedRow],
    classifier: Classifier,
    from_cache: Callable[[Collection[str]], Batch],
    is_reused: bool,
) -> Run:
    """Return a method's result with the user's categories, and the new images that fit them.

    Args:
        found: The method's result.
        images: Its images.
        decisions: All the user's decisions.
        saved: The rows of `labels`. If a report saved them, all their categories are kept.
        classifier: The classifier of `found`.
        from_cache: Returns the embeddings of earlier pictures that are not among `images`.
        is_reused: Whether `classifier` is an earlier run's, which has most of the categories.
    """
    holding = latest_categories(decisions)
    holding = {picture: it for picture, it in holding.items() if it.verdict != "example"}
    kept = saved_categories(saved)
    kept |= decided_categories([*found.labels, *kept.values()], holding.values())
    for label in classifier.categories if is_reused else ():
        kept.pop(normalise(label.name), None)
    if not kept:
        return found
    parts = [images.subset(np.flatnonzero([it in holding for it in images.pictures]))]
    if absent := sorted(holding.keys() - set(images.pictures))[:_MAX_ABSENT]:
        parts.append(EmbeddedImages.from_batch(from_cache(absent)))
    earlier = EmbeddedImages.concatenate(parts) if any(part.keys for part in parts) else None
    moved = keep_categories(found, images, Memory(holding, kept, earlier), classifier, is_reused)
    return _with_saved_scores(moved, saved)


def answers_among(decisions: Sequence[Decision]) -> list[Decision]:
    """Return a review's answers that still hold."""
    return [it for it in latest_categories(decisions).values() if it.verdict == "answered"]


def is_reviewed(folder: RunFolder) -> bool:
    """Return whether the images of a folder's run follow some answers."""
    has_answers = bool(answers_among(folder.decisions()) and folder.last_pictures())
    return has_answers and folder.found.points is not None


def decisions_to_keep(
    decisions: list[Decision], pictures: Sequence[str], folder: RunFolder | None
) -> tuple[list[Decision], list[Decision]]:
    """Return the decisions that shape the categories of `pictures`, and any new ones.

    A review's answers are normally left out, since they relabel the images after the clustering.
    That fails for a class whose answered images are all absent. In that case, the categories that
    the review gave to the last run's images are recorded as new decisions, and so are kept.
    """
    answers = answers_among(decisions)
    present = set(pictures) if answers else set()
    with_example = {normalise(it.name) for it in answers if it.picture in present}
    if all(normalise(it.name) in with_example for it in answers):
        answered = {it.picture for it in answers}
        return [it for it in decisions if it.picture not in answered and it.verdict != "split"], []
    if not (folder and is_reviewed(folder)):
        return decisions, []
    results, holding = apply_decisions(folder.found, decisions), latest_categories(decisions)
    notes = as_shown(results, decisions)
    for key, picture, name in zip(results.keys, results.pictures, results.names(), strict=True):
        last = holding.get(picture)
        if last and last.verdict in ("named", "split") and normalise(last.name) != normalise(name):
            notes.append(Decision(last.time, "split", (name,), picture, key))
    return decisions + notes, notes


def reviewed_classifier(
    classifier: Classifier, folder: RunFolder, encoders: Mapping[str, ImageEncoder]
) -> Classifier:
    """Fit a run's catalogue again, to the categories that its images have now.

    The user's classes may differ in ways that the catalogue's space hides. So ridge regression
    from the embeddings to the classes adds a dimension for each class to that space.
    """
    results, images = folder.results(), embed_all(folder.source, encoders)
    # Keep the images that both have, in the same order, and drop any empty category.
    results = results.subset(np.flatnonzero(np.isin(results.keys, images.keys)))
    results = results.subset(results.keys.argsort())
    results = results.with_categories(results.labels, results.assignments, results.scores.data)
    images = images.subset(np.flatnonzero(np.isin(images.keys, results.keys)))
    space = _with_class_axes(classifier.space, images, torch.from_numpy(results.assignments).long())
    fitted = classifier.refit(images, results, space)
    return replace(fitted, names=torch.zeros_like(fitted.names))  # The user's names may be codes.


def _with_class_axes(space: Space, images: EmbeddedImages, classes: torch.Tensor) -> Space:
    """Extend a space's projection with the ridge regression weights for `classes` [N]."""
    rows = slice(None, None, len(classes) // _MAX_FITTED + 1)
    inputs = space.centred(UnitRows(images.embeddings)[rows], UnitRows(images.features)[rows])
    targets = F.one_hot(classes[rows], int(classes.max()) + 1).float()
    gram = inputs.T @ inputs + _RIDGE * torch.eye(inputs.shape[1])
    weights = torch.linalg.solve(gram, inputs.T @ targets)
    # Scale the old dimensions to a mean norm of 1, like the one-hot targets.
    mean_norm = (inputs @ space.projection).norm(dim=1).mean().clamp(min=1e-6)
    return space._replace(projection=torch.cat([weights, space.projection / mean_norm], 1))


def _successors(before: Run, after: Run) -> dict[str, Label]:
    """Return, by each earlier name, the category that most of its images have now.

    Images that the user moved one by one count only if all were moved.
    """
    moved = {key for key, [last] in after.decisions.items() if last.verdict in ABOUT_ONE_IMAGE}
    stayed = [key not in moved for key in after.keys]
    names, categories = before.names(), after.assignments.tolist()
    successors = most_common_by(names, categories)
    successors |= most_common_by(compress(names, stayed), compress(categories, stayed))
    return {name: after.labels[category] for name, category in successors.items()}


def _with_saved_scores(run: Run, saved: Sequence[SavedRow]) -> Run:
    """Give the images the scores and the outlier flags that the report showed."""
    assert run.outliers is not None
    # The first format has no pictures, and only the keys tell which image a row is about.
    shown = {it.decision.picture or it.decision.key: it for it in saved if it.score is not None}
    if not shown:
        return run
    for row, (key, picture) in enumerate(zip(run.keys, run.pictures, strict=True)):
        if own := shown.get(picture) or shown.get(key):
            run.scores.data[row], run.outliers[row] = own.score, own.is_outlier
    return run
