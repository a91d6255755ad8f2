"""What a discovery takes over from before: `labels`, `into`, and the user's categories."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from lightning_app.discovery.catalogue import Classifier
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.keeping import Memory, keep_categories
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.outputs.results_folder import is_unedited_result
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.applying import apply_decisions, decided_categories
from lightning_app.results.decisions import ABOUT_ONE_IMAGE, Decision, latest_categories, now
from lightning_app.results.labels import Label
from lightning_app.results.merging import most_common_by
from lightning_app.results.run import Run
from lightning_app.results.saved_files import (
    SavedRow,
    plain_rows,
    read_saved_labels,
    saved_categories,
)
from lightning_app.taxonomy.wordnet import normalise

_MAX_ABSENT = 20_000  # earlier pictures to take from the cache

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
    then = apply_decisions(folder.found, recorded[: folder.state.in_catalogue])
    successors = _successors(then, apply_decisions(folder.found, decisions))
    categories = [successors.get(label.name, label) for label in classifier.categories]
    return replace(classifier, categories=categories), decisions


def with_last_names(classifier: Classifier, folder: RunFolder | None) -> Classifier:
    """Add the name scores of the last run in a folder, which may have had other names."""
    with suppress(InputError):
        last = load_earlier(str(folder.path))[0] if folder else None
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
    from_cache: Callable[[Collection[str]], Batch] | None,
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
    if from_cache and (absent := sorted(holding.keys() - set(images.pictures))[:_MAX_ABSENT]):
        parts.append(EmbeddedImages.from_batch(from_cache(absent)))
    earlier = EmbeddedImages.concatenate(parts) if any(part.keys for part in parts) else None
    moved = keep_categories(found, images, Memory(holding, kept, earlier), classifier, is_reused)
    return _with_saved_scores(moved, saved)


def _successors(then: Run, now: Run) -> dict[str, Label]:
    """Return, by each earlier name, the category that most of its images have now.

    Images that the user moved one by one count only if all were moved.
    """
    moved = {key for key, [last] in now.decisions.items() if last.verdict in ABOUT_ONE_IMAGE}
    stayed = [key not in moved for key in now.keys]
    names, categories = then.names(), now.assignments.tolist()
    successors = most_common_by(names, categories)
    successors |= most_common_by(compress(names, stayed), compress(categories, stayed))
    return {name: now.labels[category] for name, category in successors.items()}


def _with_saved_scores(run: Run, saved: Sequence[SavedRow]) -> Run:
    """Give the images the scores and the outlier flags that the report showed."""
    assert run.outliers is not None
    # The first format has no pictures, and only the keys tell which image a row is about.
    shown = {it.decision.picture or it.decision.key: it for it in saved if it.score is not None}
    for row, (key, picture) in enumerate(zip(run.keys, run.pictures, strict=True) if shown else ()):
        if own := shown.get(picture) or shown.get(key):
            run.scores.data[row], run.outliers[row] = own.score, own.is_outlier
    return run
