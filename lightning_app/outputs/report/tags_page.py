"""The data of the tagging report: the tags that occur, and a sparse array of their scores."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from lightning_app.data.tag_corrections import TagCorrection
from lightning_app.outputs.report.html import MAX_IMAGES, MAX_THUMBNAILS, identity, percent
from lightning_app.outputs.report.layout import MAX_MAP_POINTS, layout_map
from lightning_app.outputs.report.similarity import embedding_codes, score_codes
from lightning_app.taxonomy.tree import Tree

SCRIPTS = ("tag_corrections.js", "tag_editing.js", "tags.js")
_MIN_SCORE = 0.1  # With lower scores, the report would show nearly every tag on every image.
_MAX_SCORES = 3_000_000  # 20 MB
_PROJECTION_DIM = 128  # of the random projection of the scores, for the map


def page_content(
    tree: Tree, keys: Sequence[str], scores: csr_array, embeddings: Tensor | None = None
) -> dict[str, Any]:
    """Return the data that the report's scripts display.

    A very large collection is subsampled, but keeps each tag's highest and lowest scoring images.

    Args:
        tree: The T tags.
        keys: The keys of the N images.
        scores: Sparse [N, T].
        embeddings: [N, D], for finding similar images. Without them, the scores are used.
    """
    scores = drop_low_scores(scores)
    lengths = np.diff(scores.indptr)
    ranked = _round_robin_order(scores)[:MAX_IMAGES]
    ranked = ranked[lengths[ranked].cumsum() <= _MAX_SCORES]
    rows = np.sort(ranked)
    listed = scores[rows]
    counts = np.bincount(scores.indices, minlength=len(tree))
    used = np.flatnonzero(counts)
    unused = np.flatnonzero(counts == 0).tolist()
    page_index = {tag: index for index, tag in enumerate(used.tolist() + unused)}
    on_map, top_tags, positions = _tag_map(tree, listed, rows.searchsorted(ranked))
    codes = (
        score_codes(listed[:, used]) if embeddings is None else embedding_codes(embeddings, rows)
    )
    listed_keys = [keys[row] for row in rows.tolist()]
    return {
        "identity": identity(tree.names, listed_keys, listed.indptr, listed.indices),
        "total": len(keys),
        "untagged": int((lengths == 0).sum()),
        "tags": [
            {
                "name": tree.names[tag],
                "definition": tree.tags[tag].definition,
                "aliases": tree.tags[tag].aliases,
                "parent": page_index.get(tree.parents[tag], -1),
                "size": int(counts[tag]),
            }
            for tag in used.tolist()
        ],
        "unused": [(tree.names[tag], page_index.get(tree.parents[tag], -1)) for tag in unused],
        "applied": [],
        "keys": listed_keys,
        "starts": listed.indptr.astype(np.uint32),
        "columns": used.searchsorted(listed.indices).astype(np.min_scalar_type(len(used))),
        "scores": percent(listed.data),
        "codes": codes,
        "withThumbnail": np.sort(rows.searchsorted(ranked[:MAX_THUMBNAILS])).astype(np.uint32),
        "onMap": on_map.astype(np.uint32),
        "topTags": used.searchsorted(top_tags).astype(np.uint32),
        "positions": positions.astype(np.float32),
    }


def corrected_content(
    page: Mapping[str, Any], corrections: Mapping[str, TagCorrection]
) -> dict[str, Any]:
    """Return an existing page's data, with corrections by key added to its `applied` ones.

    The page keeps them apart from the scores, so that the next file that it saves has them too.
    """
    applied = [(image, tuple(path), verdict) for image, path, verdict in page["applied"]]
    applied += [
        (image, path, verdict)
        for image, key in enumerate(page["keys"])
        if key in corrections
        for verdict in ("withdrawn", "absent", "present")
        for path in getattr(corrections[key], verdict)
    ]
    applied = list(dict.fromkeys(reversed(applied)))[::-1]  # Of repeats, only the last counts.
    return {**page, "applied": applied, "identity": identity(page["identity"], applied)}


def drop_low_scores(scores: csr_array) -> csr_array:
    """Remove the scores that are too low to show in the report or the summary."""
    if (scores.data >= _MIN_SCORE).all():
        return scores
    return csr_array(scores * (scores >= _MIN_SCORE))


def most_specific(tree: Tree, scores: csr_array) -> csr_array:
    """Return a sparse bool [images, tags]: whether an image has a tag but none of its children."""
    parents = np.array(tree.parents)
    children = np.flatnonzero(parents >= 0)
    edges = np.ones(len(children), bool), (children, parents[children])
    present = scores.astype(bool)
    return present > present @ csr_array(edges, shape=(len(tree), len(tree)))


def _tag_map(tree: Tree, scores: csr_array, ranked: np.ndarray) -> tuple[np.ndarray, ...]:
    """Lay out the first tagged images of `ranked` on the map, by the similarity of their scores.

    Returns:
        The images' rows [M], each one's highest scoring most specific tag [M], and their positions
        [M, 2].
    """
    rows = ranked[np.diff(scores.indptr)[ranked] > 0][:MAX_MAP_POINTS]
    if not len(rows):
        return rows, rows, rows
    top_tags = (scores[rows] * most_specific(tree, scores[rows])).argmax(axis=1)
    rows, top_tags = rows[np.argsort(top_tags, stable=True)], np.sort(top_tags)
    projection = np.random.default_rng(0).standard_normal((len(tree), _PROJECTION_DIM), np.float32)
    assignments = np.unique(top_tags, return_inverse=True)[1]
    return rows, top_tags, layout_map(scores[rows] @ projection, assignments).positions


def _round_robin_order(scores: csr_array) -> np.ndarray:
    """Order all rows so that any prefix represents every tag.

    Each tag in turn contributes its two highest scoring images, then its lowest, and so on. The
    untagged images count as one more tag.
    """
    untagged = np.diff(scores.indptr) == 0
    priority = np.where(untagged, untagged.cumsum(), 3.0 * len(untagged))
    by_tag = scores.tocsc()
    for start, stop in pairwise(by_tag.indptr.tolist()):
        if start < stop:
            rows = by_tag.indices[start:stop][np.argsort(-by_tag.data[start:stop], stable=True)]
            ranks = np.arange(len(rows))
            priority[rows] = np.minimum(priority[rows], np.minimum(ranks, 2 * ranks[::-1] + 1.5))
    return np.argsort(priority, stable=True)
