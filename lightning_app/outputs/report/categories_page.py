"""What the discovery report holds. Its images go category by category, the most typical first."""

import hashlib
import json
from collections.abc import Container
from typing import Any

import numpy as np

from lightning_app.discovery.describe import Category, Findings
from lightning_app.outputs.report.headings import headings
from lightning_app.outputs.report.html import MOST_IMAGES, MOST_THUMBNAILS, percent
from lightning_app.outputs.report.layout import MOST_MAPPED, draw_map

SCRIPTS = ("corrections.js", "editing.js", "selecting.js", "categories.js")


def page_content(findings: Findings, labelled: Container[str] = ()) -> dict[str, Any]:
    categories = findings.categories
    given = np.fromiter((key in labelled for key in findings.keys), bool, len(findings.keys))
    sizes = np.array([len(category.rows) for category in categories])
    quotas = _shares(sizes, MOST_IMAGES), _shares(sizes, MOST_THUMBNAILS)
    chosen = [_choose(given, *choice) for choice in zip(categories, *quotas, strict=True)]
    rows = np.concatenate(chosen)
    counts = np.array(list(map(len, chosen)))
    homes, starts = findings.assignments[rows], counts.cumsum() - counts

    pictured = np.concatenate([*map(_ends, counts, quotas[1])]) + starts.repeat(quotas[1])
    dots = _shares(counts, MOST_MAPPED)
    mapped = np.concatenate([*map(_sample, counts, dots, quotas[1])]) + starts.repeat(dots)
    places, alike = draw_map(findings.embeddings[rows[mapped]].float().cpu().numpy(), homes[mapped])

    keys = [findings.keys[row] for row in rows.tolist()]
    tree, parents = headings(categories)
    names = [category.name for category in categories]
    return {
        # The browser keeps corrections under this, so they never meet other results.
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
                "size": len(category.rows),
                "heading": parents[home],
                "alike": alike[home].tolist() if home < len(alike) else [],
            }
            for home, category in enumerate(categories)
        ],
        "keys": keys,
        "homes": homes.astype(np.uint32),
        "scores": percent(findings.scores[rows]),
        "outliers": findings.outliers[rows].astype(np.uint8),
        "labelled": given[rows].astype(np.uint8),
        "pictured": pictured.astype(np.uint32),
        "mapped": mapped.astype(np.uint32),
        "places": places.astype(np.float32),
    }


def _choose(given: np.ndarray, category: Category, listed: int, pictured: int) -> np.ndarray:
    """The category's rows that the page lists: all of them, unless the collection is huge."""
    size = len(category.rows)
    kept = np.zeros(size, bool)
    kept[_sample(size, listed, pictured)] = True
    kept[np.flatnonzero(given[category.rows])[:listed]] = True
    return category.rows[kept]


def _shares(sizes: np.ndarray, total: int) -> np.ndarray:
    """Deal out `total` in rounds of one each, giving none more than its size."""
    dealt = (len(sizes) - np.bincount(sizes).cumsum()).cumsum()  # after each round
    shares = np.minimum(sizes, np.searchsorted(dealt, total, "right"))
    shares[np.flatnonzero(shares < sizes)[: total - shares.sum()]] += 1
    return shares


def _ends(size: int, count: int) -> np.ndarray:
    """`count` of `size` places: two thirds from the front, and a third from the back."""
    return np.r_[: count - count // 3, size - count // 3 : size]


def _sample(size: int, count: int, at_ends: int) -> np.ndarray:
    """`count` of `size` places, in order: those of `_ends`, and others spread evenly between."""
    ends = _ends(size, min(at_ends, count))
    between, wanted = np.delete(np.arange(size), ends), count - len(ends)
    return np.union1d(ends, between[(2 * np.arange(wanted) + 1) * len(between) // (2 * wanted)])
