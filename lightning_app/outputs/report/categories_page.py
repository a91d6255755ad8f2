"""The data of the discovery report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lightning_app.discovery.corrections import NOTHING_CONFIRMED, Confirmed
from lightning_app.discovery.describe import Category, Findings
from lightning_app.outputs.report.headings import headings, names_under, search_names
from lightning_app.outputs.report.html import MAX_IMAGES, MAX_THUMBNAILS, identity, percent
from lightning_app.outputs.report.layout import MAX_MAP_POINTS, layout_map
from lightning_app.outputs.report.similarity import embedding_codes

SCRIPTS = ("corrections.js", "labels.js", "editing.js", "categories.js")
_IMAGE_LISTS = ("withThumbnail", "onMap")  # These hold indices of images.


def page_content(findings: Findings, confirmed: Confirmed = NOTHING_CONFIRMED) -> dict[str, Any]:
    """Return the data that the report's scripts display.

    Images are listed category by category, the most typical first. A very large collection is
    subsampled, but keeps the most and least typical images of each category.

    Args:
        findings: The categories, and each image's assignment, score and embedding.
        confirmed: What the user has vouched for. Those images are kept when subsampling.
    """
    categories = findings.categories
    is_labelled = np.fromiter((key in confirmed.keys for key in findings.keys), bool)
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

    return _results(findings, confirmed, rows, similar.tolist()) | {
        "codes": embedding_codes(findings.embeddings, rows),
        "withThumbnail": with_thumbnail.astype(np.uint32),
        "onMap": on_map.astype(np.uint32),
        "positions": positions.astype(np.float32),
    }


def sample_content(
    sample: Findings, confirmed: Confirmed, categories: Sequence[Category], sizes: Sequence[int]
) -> dict[str, Any]:
    """Return the data of a page that shows a sample, and counts the whole collection's images.

    Args:
        sample: The findings of the sample, which may be the whole collection.
        confirmed: What the user has vouched for.
        categories: The whole collection's categories. The sample may lack some.
        sizes: Their sizes.
    """
    sampled = {category.name for category in sample.categories}
    others = [replace(it, rows=np.empty(0, int)) for it in categories if it.name not in sampled]
    content = page_content(replace(sample, categories=sample.categories + others), confirmed)
    if sum(sizes) == len(sample.keys):
        return content
    size_of = {category.name: size for category, size in zip(categories, sizes, strict=True)}
    for category in content["categories"]:
        category["size"] = size_of.get(category["name"], category["size"])
    return content | {"total": sum(sizes)}


def corrected_content(
    page: Mapping[str, Any], findings: Findings, confirmed: Confirmed
) -> dict[str, Any]:
    """Return an existing page's data with corrected findings, which need no embeddings.

    The page keeps its images, their thumbnails and their places on the map.
    """
    row_of = {key: row for row, key in enumerate(findings.keys)}
    rows = np.array([row_of[key] for key in page["keys"]])
    old, new = page["assignments"], findings.assignments[rows]
    ranks = (np.arange(len(old)) - old.searchsorted(old)) / np.bincount(old)[old]
    order = np.lexsort((ranks, findings.outliers[rows], new))
    # A category looks like those that the one from which most of its images came looked like.
    shape = len(page["categories"]), len(findings.categories)
    overlaps = csr_array((np.ones(len(old)), (old, new)), shape)
    successors, sources = overlaps.argmax(axis=1), overlaps.argmax(axis=0)
    similar = [successors[page["categories"][source]["similar"]].tolist() for source in sources]
    return {
        **page,
        **_results(findings, confirmed, rows[order], similar),
        "codes": page["codes"].reshape(len(order), -1)[order],
        **{name: order.argsort().astype(np.uint32)[page[name]] for name in _IMAGE_LISTS},
    }


def _results(
    findings: Findings, confirmed: Confirmed, rows: np.ndarray, similar: Sequence[list[int]]
) -> dict[str, Any]:
    """Return the data that corrections change, for the images in `rows`.

    `similar` has the indices of each category's look-alikes. The last categories may have none.
    """
    keys = [findings.keys[row] for row in rows.tolist()]
    tree, parents = headings(findings.categories)
    categories = [
        {
            "name": category.name,
            "synset": category.synset,
            "definition": category.definition,
            "confidence": round(category.confidence, 2),
            "confirmed": category.name in confirmed.names,
            "runnersUp": category.runners_up,
            **search_names(category),
            "size": len(category.rows),
            "heading": parents[index],
            "similar": similar[index] if index < len(similar) else [],
        }
        for index, category in enumerate(findings.categories)
    ]
    images = {
        "keys": keys,
        "assignments": findings.assignments[rows].astype(np.uint32),
        "labelled": np.array([key in confirmed.keys for key in keys], np.uint8),
    }
    return {
        "identity": identity([(it["name"], it["confirmed"]) for it in categories], images),
        "total": len(findings.keys),
        "headings": [{**it, "names": own} for it, own in zip(tree, names_under(tree), strict=True)],
        "categories": categories,
        **images,
        "scores": percent(findings.scores[rows]),
        "outliers": findings.outliers[rows].astype(np.uint8),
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
