"""What later runs and exported models take over from a review."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from lightning_app.discovery.catalogue import Classifier
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.space import Space
from lightning_app.embedding.image import ImageEncoder
from lightning_app.jobs.stored_runs import embed_all
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.applying import apply_decisions
from lightning_app.results.decisions import Decision, latest_categories
from lightning_app.results.merging import as_shown
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.vectors.rows import UnitRows

_RIDGE = 1.0
_MAX_FITTED = 50_000  # images


def answers_among(decisions: Sequence[Decision]) -> list[Decision]:
    """Return a review's answers that still hold."""
    return [it for it in latest_categories(decisions).values() if it.verdict == "answered"]


def is_reviewed(folder: RunFolder) -> bool:
    """Return whether the images of a folder's run follow some answers."""
    has_answers = bool(answers_among(folder.decisions()) and folder.last_pictures())
    return has_answers and folder.found.points is not None


def has_absent_class(answers: Sequence[Decision], pictures: Sequence[str]) -> bool:
    """Return whether some answered name has no example among a run's pictures."""
    present = set(pictures) if answers else set()
    with_example = {normalise(it.name) for it in answers if it.picture in present}
    return any(normalise(it.name) not in with_example for it in answers)


def last_labels(folder: RunFolder, decisions: Sequence[Decision]) -> list[Decision]:
    """Return decisions that note the categories to which a folder's images followed the answers."""
    if not is_reviewed(folder):
        return []
    results, holding = apply_decisions(folder.found, decisions), latest_categories(decisions)
    notes = as_shown(results, decisions)
    for key, picture, name in zip(results.keys, results.pictures, results.names(), strict=True):
        last = holding.get(picture)
        if last and last.verdict in ("named", "split") and normalise(last.name) != normalise(name):
            notes.append(Decision(last.time, "split", (name,), picture, key))
    return notes


def reviewed_classifier(
    classifier: Classifier, folder: RunFolder, encoders: Mapping[str, ImageEncoder]
) -> Classifier:
    """Fit a run's catalogue again, to the categories that its images have now.

    The user's classes may differ in ways that the catalogue's space hides. So ridge regression
    from the embeddings to the classes adds a dimension for each class to that space.
    """
    results, images = folder.results(), embed_all(folder.source, encoders)
    results = results.subset(np.flatnonzero(np.isin(results.keys, images.keys)))
    results = results.subset(results.keys.argsort())
    results = results.with_categories(results.labels, results.assignments, results.scores.data)
    images = images.subset(np.flatnonzero(np.isin(images.keys, results.keys)))
    space = _with_class_axes(classifier.space, images, torch.from_numpy(results.assignments).long())
    fitted = classifier.refit(images, results, space)
    return replace(fitted, names=torch.zeros_like(fitted.names))  # The user's names may be codes.


def _with_class_axes(space: Space, images: EmbeddedImages, classes: torch.Tensor) -> Space:
    rows = slice(None, None, len(classes) // _MAX_FITTED + 1)
    joint = space.centred(UnitRows(images.embeddings)[rows], UnitRows(images.features)[rows])
    targets = F.one_hot(classes[rows], int(classes.max()) + 1).float()
    gram = joint.T @ joint + _RIDGE * torch.eye(joint.shape[1])
    class_axes = torch.linalg.solve(gram, joint.T @ targets)
    length = (joint @ space.projection).norm(dim=1).mean().clamp(min=1e-6)
    return space._replace(projection=torch.cat([class_axes, space.projection / length], 1))
