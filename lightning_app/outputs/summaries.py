"""What the commands say about a run's results."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from lightning_app.outputs.tables import format_counts
from lightning_app.results.run import Run

_MIN_SCORE = 0.1  # With lower scores, nearly every tag would be shown on every image.
_MAX_CATEGORIES, _MAX_TAGS = 30, 20


def format_labels(run: Run) -> str:
    """Format the largest categories, or the most common of the images' most specific tags."""
    if run.command != "tag":
        names = [label.name for label in run.labels]
        return format_counts(list(zip(names, run.sizes.tolist(), strict=True)), _MAX_CATEGORIES)
    specific = without_ancestors(run.parents, drop_low_scores(run.scores))
    counts = np.bincount(specific.indices, minlength=len(run.labels))
    tags = np.argsort(-counts, stable=True)[: np.count_nonzero(counts)].tolist()
    rows = [(" > ".join(run.labels[tag].path), int(counts[tag])) for tag in tags]
    return format_counts(rows, _MAX_TAGS) or "No image has a likely tag of this tree."


def format_totals(run: Run) -> str:
    """Format the numbers of images and categories as a phrase."""
    images = f"{len(run.keys):,} images ({len(run.skipped):,} skipped)"
    if run.command == "tag":
        return f"Tagged {images}"
    return f"{len(run.labels):,} categories in {images}"


def drop_low_scores(scores: csr_array) -> csr_array:
    """Remove the scores that are too low to show in the report or the summary."""
    if (scores.data >= _MIN_SCORE).all():
        return scores
    return csr_array(scores * (scores >= _MIN_SCORE))


def without_ancestors(parents: Sequence[int], scores: csr_array) -> csr_array:
    """Return a sparse bool [images, tags]: whether an image has a tag but none of its children."""
    children = np.flatnonzero(np.array(parents) >= 0)
    edges = np.ones(len(children), bool), (children, np.array(parents)[children])
    child_to_parent = csr_array(edges, shape=(len(parents), len(parents)))
    has_tag = scores.astype(bool)
    has_child = has_tag @ child_to_parent
    return has_tag > has_child  # has_tag and not has_child
