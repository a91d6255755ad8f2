"""The data of the discovery report."""

from typing import Any

import numpy as np

from lightning_app.outputs.report.headings import headings, names_under, search_names
from lightning_app.outputs.report.html import MAX_IMAGES, MAX_THUMBNAILS, percent
from lightning_app.outputs.report.layout import MAX_MAP_POINTS, layout_map
from lightning_app.outputs.report.similarity import embedding_codes
from lightning_app.results.run import Run
from lightning_app.vectors.rows import UnitRows


def page_content(sample: Run, whole: Run) -> dict[str, Any]:
    """Return the data that the report's scripts display.

    Images are listed category by category, the most typical first. A very large collection is
    subsampled, but keeps the most and least typical images of each category.

    Args:
        sample: What the models found for the images that have embeddings.
        whole: The same for the whole collection, whose images the page counts.
    """
    assert sample.embeddings is not None and sample.outliers is not None
    members, sizes = sample.members(), sample.sizes
    counts, thumbnail_counts = _allocate(sizes, MAX_IMAGES), _allocate(sizes, MAX_THUMBNAILS)
    quotas = zip(members, counts, thumbnail_counts, strict=True)
    rows = np.concatenate([own[_sample(len(own), *quota)] for own, *quota in quotas])
    assignments, starts = sample.assignments[rows], counts.cumsum() - counts

    with_thumbnail = np.concatenate([*map(_head_and_tail, counts, thumbnail_counts)])
    with_thumbnail += starts.repeat(thumbnail_counts)
    map_counts = _allocate(counts, MAX_MAP_POINTS)
    on_map = np.concatenate([*map(_sample, counts, map_counts, thumbnail_counts)])
    on_map += starts.repeat(map_counts)
    embeddings = UnitRows(sample.embeddings)
    positions, similar = layout_map(embeddings[rows[on_map]].cpu().numpy(), assignments[on_map])

    return _categories(sample, whole, similar.tolist()) | {
        "total": len(whole.keys),
        "keys": list(sample.keys[rows]),
        "assignments": assignments.astype(np.uint32),
        "scores": percent(sample.scores.data[rows]),
        "outliers": sample.outliers[rows].astype(np.uint8),
        "codes": embedding_codes(embeddings, rows),
        "withThumbnail": with_thumbnail.astype(np.uint32),
        "onMap": on_map.astype(np.uint32),
        "positions": positions.astype(np.float32),
    }


def _categories(sample: Run, whole: Run, similar: list[list[int]]) -> dict[str, Any]:
    """Return the sample's categories, then any that it lacks, and their headings.

    `similar` has the indices of each category's look-alikes. The last categories may have none.
    """
    labels = list({label.name: label for label in (*sample.labels, *whole.labels)}.values())
    sizes = dict(zip((label.name for label in whole.labels), whole.sizes.tolist(), strict=True))
    tree, parents = headings(labels)
    categories = [
        {
            "name": label.name,
            "synset": label.synset,
            "definition": label.definition,
            "confidence": round(label.confidence, 2),
            "runnersUp": label.runners_up,
            **search_names(label),
            "size": sizes[label.name],
            "heading": parents[index],
            "similar": similar[index] if index < len(similar) else [],
        }
        for index, label in enumerate(labels)
    ]
    named = [{**it, "names": own} for it, own in zip(tree, names_under(tree), strict=True)]
    return {"categories": categories, "headings": named}


def _allocate(sizes: np.ndarray, total: int) -> np.ndarray:
    """Divide `total` among groups as evenly as possible, giving none more than its size."""
    larger_groups = len(sizes) - np.bincount(sizes).cumsum()  # than 0, 1, 2, …
    cap = np.searchsorted(larger_groups.cumsum(), total, "right")  # the highest that `total` allows
    shares = np.minimum(sizes, cap)
    remainder = total - shares.sum()
    shares[np.flatnonzero(shares < sizes)[:remainder]] += 1
    return shares


def _head_and_tail(size: int, count: int) -> np.ndarray:
    """Return `count` indices below `size`: two thirds from the start and the rest from the end."""
    return np.r_[: count - count // 3, size - count // 3 : size]


def _sample(size: int, count: int, at_ends: int) -> np.ndarray:
    """Return `count` sorted indices below `size`: `at_ends` at the ends, the rest evenly spaced."""
    ends = _head_and_tail(size, min(at_ends, count))
    between, wanted = np.delete(np.arange(size), ends), count - len(ends)
    midpoints = (2 * np.arange(wanted) + 1) * len(between) // (2 * wanted)  # of equal intervals
    return np.union1d(ends, between[midpoints])
