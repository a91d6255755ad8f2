"""What the tagging report holds: the tags that occur, and a sparse array of their scores."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lightning_app.outputs.report.html import MOST_IMAGES, MOST_THUMBNAILS, percent
from lightning_app.outputs.report.layout import MOST_MAPPED, draw_map
from lightning_app.taxonomy.tree import Tree

SCRIPTS = ("tags.js",)
_FLOOR = 0.1  # Lower scores are for programs: a person who browses them sees every tag everywhere.
_MOST_SCORES = 3_000_000  # 20 MB
_DIMENSIONS = 128  # that the scores are projected to, for the map


def page_content(tree: Tree, keys: Sequence[str], scores: csr_array) -> dict[str, Any]:
    scores = likely(scores)
    lengths = np.diff(scores.indptr)
    ranked = _by_turns(scores)[:MOST_IMAGES]
    ranked = ranked[lengths[ranked].cumsum() <= _MOST_SCORES]
    rows = np.sort(ranked)
    listed = scores[rows]
    counts = np.bincount(scores.indices, minlength=len(tree))
    used = np.flatnonzero(counts)
    places = {tag: place for place, tag in enumerate(used.tolist())}
    mapped, leading, dots = _map(tree, listed, rows.searchsorted(ranked))
    return {
        "total": len(keys),
        "untagged": int((lengths == 0).sum()),
        "tags": [
            {
                "name": tree.names[tag],
                "definition": tree.tags[tag].definition,
                "aliases": tree.tags[tag].aliases,
                "parent": places.get(tree.parents[tag], -1),
                "size": int(counts[tag]),
            }
            for tag in places
        ],
        "keys": [keys[row] for row in rows.tolist()],
        "starts": listed.indptr.astype(np.uint32),
        "columns": used.searchsorted(listed.indices).astype(np.min_scalar_type(len(used))),
        "scores": percent(listed.data),
        "pictured": np.sort(rows.searchsorted(ranked[:MOST_THUMBNAILS])).astype(np.uint32),
        "mapped": mapped.astype(np.uint32),
        "leading": used.searchsorted(leading).astype(np.uint32),
        "places": dots.astype(np.float32),
    }


def likely(scores: csr_array) -> csr_array:
    return scores if (scores.data >= _FLOOR).all() else csr_array(scores * (scores >= _FLOOR))


def most_specific(tree: Tree, scores: csr_array) -> csr_array:
    """[images, tags]: whether the image has the tag, and none of its children."""
    parents = np.array(tree.parents)
    children = np.flatnonzero(parents >= 0)
    edges = np.ones(len(children), bool), (children, parents[children])
    has = scores.astype(bool)
    return has > has @ csr_array(edges, shape=(len(tree), len(tree)))


def _map(tree: Tree, scores: csr_array, ranked: np.ndarray) -> tuple[np.ndarray, ...]:
    """The first `ranked` rows that have a tag, the surest most specific tag of each, and places."""
    rows = ranked[np.diff(scores.indptr)[ranked] > 0][:MOST_MAPPED]
    if not len(rows):
        return rows, rows, rows
    leading = (scores[rows] * most_specific(tree, scores[rows])).argmax(axis=1)
    rows, leading = rows[np.argsort(leading, stable=True)], np.sort(leading)
    projection = np.random.default_rng(0).standard_normal((len(tree), _DIMENSIONS), np.float32)
    homes = np.unique(leading, return_inverse=True)[1]
    return rows, leading, draw_map(scores[rows] @ projection, homes).places


def _by_turns(scores: csr_array) -> np.ndarray:
    """Every row, as the tags take turns: each its two surest, then its least sure, and so on.

    The images that have no tag take turns too.
    """
    untagged = np.diff(scores.indptr) == 0
    turns = np.where(untagged, untagged.cumsum(), 3.0 * len(untagged))
    by_tag = scores.tocsc()
    for start, stop in pairwise(by_tag.indptr.tolist()):
        if start < stop:
            rows = by_tag.indices[start:stop][np.argsort(-by_tag.data[start:stop], stable=True)]
            ranks = np.arange(len(rows))
            turns[rows] = np.minimum(turns[rows], np.minimum(ranks, 2 * ranks[::-1] + 1.5))
    return np.argsort(turns, stable=True)
