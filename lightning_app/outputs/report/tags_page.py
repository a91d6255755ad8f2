"""The data of the tagging report: the tags that occur, and a sparse array of their scores."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lightning_app.outputs.report.html import MAX_IMAGES, MAX_THUMBNAILS, percent
from lightning_app.outputs.report.layout import MAX_MAP_POINTS, layout_map
from lightning_app.outputs.report.similarity import score_codes
from lightning_app.outputs.summaries import drop_low_scores, without_ancestors
from lightning_app.results.run import Run

_MAX_SCORES = 3_000_000  # 20 MB
_PROJECTION_DIM = 128  # of the random projection of the scores, for the map


def page_content(run: Run) -> dict[str, Any]:
    """Return the data that the report's scripts display.

    A very large collection is subsampled, but keeps each tag's highest and lowest scoring images.
    """
    scores, labels = drop_low_scores(run.scores), run.labels
    lengths = np.diff(scores.indptr)
    ranked = _round_robin_order(scores)[:MAX_IMAGES]
    ranked = ranked[lengths[ranked].cumsum() <= _MAX_SCORES]
    rows = np.sort(ranked)
    listed = scores[rows]
    counts = np.bincount(scores.indices, minlength=len(labels))
    used = np.flatnonzero(counts)
    unused = np.flatnonzero(counts == 0).tolist()
    page_index = {tag: index for index, tag in enumerate(used.tolist() + unused)}
    parents = [page_index.get(parent, -1) for parent in run.parents]
    on_map, positions = _tag_map(run.parents, listed, rows.searchsorted(ranked))
    return {
        "total": len(run.keys),
        "untagged": int((lengths == 0).sum()),
        "tags": [
            {
                "name": labels[tag].name,
                "definition": labels[tag].definition,
                "aliases": labels[tag].aliases,
                "parent": parents[tag],
                "size": int(counts[tag]),
            }
            for tag in used.tolist()
        ],
        "unused": [(labels[tag].name, parents[tag], labels[tag].aliases) for tag in unused],
        "keys": list(run.keys[rows]),
        "starts": listed.indptr.astype(np.uint32),
        "columns": used.searchsorted(listed.indices).astype(np.min_scalar_type(len(used))),
        "scores": percent(listed.data),
        "codes": score_codes(listed[:, used]),
        "withThumbnail": np.sort(rows.searchsorted(ranked[:MAX_THUMBNAILS])).astype(np.uint32),
        "onMap": on_map.astype(np.uint32),
        "positions": positions.astype(np.float32),
    }


def _tag_map(parents: list[int], scores: csr_array, ranked: np.ndarray) -> tuple[np.ndarray, ...]:
    """Lay out the first tagged images of `ranked` on the map, by the similarity of their scores.

    Returns:
        The images' rows [M], grouped by their best most specific tag, and their positions [M, 2].
    """
    rows = ranked[np.diff(scores.indptr)[ranked] > 0][:MAX_MAP_POINTS]
    if not len(rows):
        return rows, rows
    top_tags = (scores[rows] * without_ancestors(parents, scores[rows])).argmax(axis=1)
    rows, top_tags = rows[np.argsort(top_tags, stable=True)], np.sort(top_tags)
    shape = len(parents), _PROJECTION_DIM
    projection = np.random.default_rng(0).standard_normal(shape, np.float32)
    assignments = np.unique(top_tags, return_inverse=True)[1]
    return rows, layout_map(scores[rows] @ projection, assignments).positions


def _round_robin_order(scores: csr_array) -> np.ndarray:
    """Order all rows so that any prefix represents every tag.

    Each tag in turn contributes its two highest scoring images, then its lowest, and so on. The
    untagged images count as one more tag.
    """
    untagged = np.diff(scores.indptr) == 0
    turns = np.where(untagged, untagged.cumsum(), np.inf)  # each row's earliest turn in any tag
    by_tag = scores.tocsc()
    for start, stop in pairwise(by_tag.indptr.tolist()):
        if start < stop:
            rows = by_tag.indices[start:stop][np.argsort(-by_tag.data[start:stop], stable=True)]
            from_top = np.arange(len(rows))
            from_bottom = 2 * from_top[::-1] + 1.5  # after every second turn from the top
            turns[rows] = np.minimum(turns[rows], np.minimum(from_top, from_bottom))
    return np.argsort(turns, stable=True)
