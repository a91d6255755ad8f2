"""Keeping the user's categories in a later run, and finding the new images that belong to them.

The method clusters the collection without knowing of these categories. A classifier of all the
categories that the user has seen then says where each new image would have gone.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from lightning_app.discovery.catalogue import Classifier
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.refine import cosine_to_own_cluster
from lightning_app.discovery.space import Space
from lightning_app.discovery.tuning import Tuning
from lightning_app.results.decisions import Decision
from lightning_app.results.labels import Label, category_named
from lightning_app.results.merging import most_common_by
from lightning_app.results.run import Run
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.vectors.kmeans import cluster_sums

# A cluster is a new category if its images' cosines to the earlier categories are, on average, less
# than this share of the cosine that those categories' own images have.
_MIN_FIT = 0.7
_MIN_TYPICAL = 0.5  # That cosine is taken as at least this, since a category of one image has none.
_MAX_ROWS_FOR_SPACE = 5000


class Memory(NamedTuple):
    """What the user has seen and decided."""

    decisions: Mapping[str, Decision]  # the latest on each picture's category
    kept: Mapping[str, Label]  # the categories to keep, by normalised name
    images: EmbeddedImages | None  # those of the pictures that have embeddings


def keep_categories(
    found: Run, images: EmbeddedImages, memory: Memory, classifier: Classifier, is_reused: bool
) -> Run:
    """Move the undecided images of `found` that belong to the user's categories into them.

    `classifier` is that of `found`. If it `is_reused` from an earlier run, an image's result
    depends on no other image.
    """
    found, earlier_names = _earlier_categories(found, images, memory, classifier, is_reused)
    is_kept = np.array([bool(it) and normalise(it) in memory.kept for it in earlier_names])

    # If most of a cluster goes to the user's categories, the rest is moved too. Otherwise it would
    # remain as a small category of the same subject.
    is_absorbed = np.bincount(found.assignments, is_kept) > found.sizes / 2
    usual_cluster = most_common_by(earlier_names, found.assignments.tolist())
    kept_names = compress(earlier_names, is_kept)
    usual_kept_name = most_common_by(found.assignments[is_kept].tolist(), kept_names)
    labels = {normalise(label.name): label for label in found.labels} | dict(memory.kept)
    names = [normalise(name) for name in found.names()]
    for row, (name, picture) in enumerate(zip(earlier_names, found.pictures, strict=True)):
        decision = memory.decisions.get(picture)
        if decision and decision.verdict != "shown":
            continue  # The decision moves it, and its undo must give the method's result back.
        cluster = found.assignments[row]
        if is_kept[row]:
            names[row] = normalise(name)
        elif name and is_absorbed[cluster] and not is_reused:
            if is_absorbed[usual_cluster[name]]:  # The method merged its category with the user's.
                names[row] = normalise(name)
                labels[names[row]] = labels.get(names[row]) or category_named(name)
            elif decision:  # The user saw it in another category, so it follows that one's images.
                names[row] = normalise(found.labels[usual_cluster[name]].name)
            else:  # A new image follows the rest of its cluster.
                names[row] = normalise(usual_kept_name[cluster])
    columns = {name: column for column, name in enumerate(labels)}
    assignments = np.array([columns[name] for name in names])
    return found.with_categories(list(labels.values()), assignments, found.scores.data)


def _earlier_categories(
    found: Run, images: EmbeddedImages, memory: Memory, classifier: Classifier, is_reused: bool
) -> tuple[Run, list[str]]:
    """Find the name of each image's earlier category, or "" for a new image that fits none.

    Returns `found`, with the scores of the new images that join a kept category, and the names.
    """
    decisions = [memory.decisions.get(picture) for picture in found.pictures]
    names = [decision.name if decision else "" for decision in decisions]
    is_new = np.array([decision is None for decision in decisions])
    if not (memory.images and is_new.any()):
        return found, names
    seen = _as_seen(memory.images, memory.decisions)
    space = classifier.space if is_reused else _fit_space(memory.images)
    assigned = classifier.refit(memory.images, seen, space).assign(images)
    assert found.outliers is not None and assigned.outliers is not None
    if is_reused:
        fits = ~assigned.outliers
    else:
        fit = np.where(is_new, _relative_fit(images, memory.images, seen, assigned.assignments), 1)
        cluster_fit = np.bincount(found.assignments, fit) / found.sizes
        fits = (cluster_fit >= _MIN_FIT)[found.assignments]

    scores, outliers = found.scores.copy(), found.outliers.copy()
    for row in np.flatnonzero(is_new & fits).tolist():
        names[row] = seen.labels[assigned.assignments[row]].name
        if normalise(names[row]) in memory.kept:
            scores.data[row], outliers[row] = assigned.scores.data[row], assigned.outliers[row]
    return replace(found, scores=scores, outliers=outliers), names


def _as_seen(images: EmbeddedImages, decisions: Mapping[str, Decision]) -> Run:
    """Return the run in which some earlier images have the categories that the user saw."""
    names = [decisions[picture].name for picture in images.pictures]
    labels = {normalise(name): Label(name) for name in names}
    columns = {name: column for column, name in enumerate(labels)}
    assignments = torch.tensor([columns[normalise(name)] for name in names])
    ones = torch.ones(len(names))
    return images.as_run(list(labels.values()), assignments, ones, ones == 0, ones)


def _fit_space(images: EmbeddedImages) -> Space:
    rows = slice(None, None, len(images.keys) // _MAX_ROWS_FOR_SPACE + 1)
    return Space.fit(images.views, rows, Tuning())


def _relative_fit(
    images: EmbeddedImages, earlier: EmbeddedImages, seen: Run, nearest: np.ndarray
) -> np.ndarray:
    """Return each image's cosine [N] to its `nearest` [N] category in `seen`, over a typical one.

    `seen` has the categories of the `earlier` images, whose median cosine is the typical one. The
    space is fitted to both sets, since one fitted to the earlier images hides what is new.
    """
    present = set(images.pictures)
    absent = earlier.subset(np.flatnonzero([it not in present for it in earlier.pictures]))
    space = _fit_space(EmbeddedImages.concatenate([images, absent]) if absent.keys else images)
    points, earlier_points = space(*images.views), space(*earlier.views)
    categories = torch.from_numpy(seen.assignments).long()
    sums = cluster_sums(earlier_points, categories)
    typical = float(cosine_to_own_cluster(earlier_points, categories, sums).median())
    cosines = (points * F.normalize(sums)[nearest]).sum(1)
    return (cosines / max(typical, _MIN_TYPICAL)).numpy()
