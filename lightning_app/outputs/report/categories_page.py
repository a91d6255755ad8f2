"""The data of the discovery report."""

import hashlib
import json
from collections.abc import Container
from typing import Any

import numpy as np

from lightning_app.discovery.describe import Category, Findings
from lightning_app.outputs.report.headings import headings, search_names
from lightning_app.outputs.report.html import MAX_IMAGES, MAX_THUMBNAILS, percent
from lightning_app.outputs.report.layout import MAX_MAP_POINTS, layout_map
from lightning_app.outputs.report.similarity import embedding_codes

SCRIPTS = ("corrections.js", "editing.js", "selecting.js", "categories.js")


def page_content(findings: Findings, labelled: Container[str] = ()) -> dict[str, Any]:
    """Return the data that the report's scripts display.

    Images are listed category by category, the most typical first. A very large collection is
    subsampled, but keeps the most and least typical images of each category.

    Args:
        findings: The categories, and each image's assignment, score and embedding.
        labelled: The keys that the user labelled, which are kept when subsampling.
    """
    categories = findings.categories
    is_labelled = np.fromiter((key in labelled for key in findings.keys), bool, len(findings.keys))
    sizes = np.array([len(category.rows) for category in categories])
    thumbnail_counts = _allocate(sizes, MAX_THUMBNAILS)
    quotas = zip(categories, _allocate(sizes, MAX_IMAGES), thumbnail_counts, strict=True)
    chosen = [_rows_to_list(is_labelled, *quota) for quota in quotas]
    rows = np.concatenate(chosen)
    counts = np.array(list(map(len, chosen)))
    assignments, starts = findings.assignments[rows], counts.cumsum() - counts

    with_thumbnail = np.concatenate([*map(_head_and_tail, counts, thumbnail_counts)])
    with_thumbnail += starts.repeat(thumbnail_counts)
    map_counts = _allocate(counts, MAX_MAP_POINTS)
    on_map = np.concatenate([*map(_sample, counts, map_counts, thumbnail_counts)])
    on_map += starts.repeat(map_counts)
    positions, similar = layout_map(
        findings.embeddings[rows[on_map]].float().cpu().numpy(), assignments[on_map]
    )

    keys = [findings.keys[row] for row in rows.tolist()]
    tree, parents = headings(categories)
    names = [category.name for category in categories]
    return {
        # The browser stores corrections under this hash, so they never apply to other results.
        "identity": hashlib.sha256(json.dumps([names, counts.tolist(), keys]).encode()).hexdigest(),
        "total": len(findings.keys),
        "headings": tree,
        "categories": [
            {
                "name": category.name,
                "synset": category.synset,
                "definition": category.definition,
                "confidence": round(category.confidence, 2),
                "runnersUp": category.runners_up,
                **search_names(category),
                "size": len(category.rows),
                "heading": parents[index],
                "similar": similar[index].tolist() if index < len(similar) else [],
            }
            for index, category in enumerate(categories)
        ],
        "keys": keys,
        "assignments": assignments.astype(np.uint32),
        "scores": percent(findings.scores[rows]),
        "outliers": findings.outliers[rows].astype(np.uint8),
        "labelled": is_labelled[rows].astype(np.uint8),
        "codes": embedding_codes(findings.embeddings, rows),
        "withThumbnail": with_thumbnail.astype(np.uint32),
        "onMap": on_map.astype(np.uint32),
        "positions": positions.astype(np.float32),
    }


def _rows_to_list(
    is_labelled: np.ndarray, category: Category, num_listed: int, num_thumbnails: int
) -> np.ndarray:
    """Return the rows of a category's images to list on the page.

    These are `num_listed` sampled images, which include the `num_thumbnails` that get a thumbnail,
    and up to `num_listed` labelled ones.
    """
    size = len(category.rows)
    kept = np.zeros(size, bool)
    kept[_sample(size, num_listed, num_thumbnails)] = True
    kept[np.flatnonzero(is_labelled[category.rows])[:num_listed]] = True
    return category.rows[kept]


def _allocate(sizes: np.ndarray, total: int) -> np.ndarray:
    """Divide `total` among groups as evenly as possible, giving none more than its size."""
    allocated = (len(sizes) - np.bincount(sizes).cumsum()).cumsum()  # if each gets up to 1, 2, …
    shares = np.minimum(sizes, np.searchsorted(allocated, total, "right"))
    shares[np.flatnonzero(shares < sizes)[: total - shares.sum()]] += 1
    return shares


def _head_and_tail(size: int, count: int) -> np.ndarray:
    """Return `count` indices below `size`: two thirds from the start and the rest from the end."""
    return np.r_[: count - count // 3, size - count // 3 : size]


def _sample(size: int, count: int, at_ends: int) -> np.ndarray:
    """Return `count` sorted indices below `size`: `at_ends` at the ends, the rest evenly spaced."""
    ends = _head_and_tail(size, min(at_ends, count))
    between, wanted = np.delete(np.arange(size), ends), count - len(ends)
    return np.union1d(ends, between[(2 * np.arange(wanted) + 1) * len(between) // (2 * wanted)])
