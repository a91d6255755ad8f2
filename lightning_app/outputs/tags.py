"""What tagging writes: tags.jsonl, skipped.csv and report.html.

Scores are a sparse array [images, tags] that holds those that reach the threshold.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from lightning_app.images import Sample
from lightning_app.outputs.html import thumbnails, write_report
from lightning_app.outputs.tables import write_skipped
from lightning_app.taxonomy.tree import Tree

_MOST_THUMBNAILS = 2000  # about 13 MB
_FLOOR = 0.1  # Lower scores are for programs: a person who browses them sees every tag everywhere.


def write_tags(
    folder: Path,
    tree: Tree,
    keys: Sequence[str],
    scores: csr_array,
    skipped: Sequence[tuple[str, str]],
    fetch: Callable[[Collection[str]], Iterable[Sample]],
    notice: str = "",
) -> None:
    path = cache(tree.path)
    # backslashreplace turns a file name that is not UTF-8 into JSON's own escapes.
    with (folder / "tags.jsonl").open("w", encoding="utf-8", errors="backslashreplace") as file:
        for row, key in enumerate(keys):
            tags = [
                {"name": tree.names[tag], "path": path(tag), "score": float(f"{score:.6g}")}
                for tag, score in _ranked(scores, row)
            ]
            file.write(json.dumps({"key": key, "tags": tags}, ensure_ascii=False) + "\n")
    write_skipped(folder, skipped)

    scores = _above_floor(scores)
    counts = np.bincount(scores.indices, minlength=len(tree)).tolist()
    children: dict[int, list[int]] = {}
    for tag in sorted(np.flatnonzero(counts).tolist(), key=lambda tag: -counts[tag]):
        children.setdefault(tree.parents[tag], []).append(tag)
    shown = {keys[row]: _ranked(scores, row) for row in _to_show(scores)}
    write_report(
        folder,
        "tags.html",
        tree=tree,
        counts=counts,
        children=children,
        total=len(keys),
        photos=[(key, tags, _most_specific(tree, tags)) for key, tags in shown.items()],
        thumbnails=thumbnails(fetch(shown), shown),
        skipped=sorted(skipped),
        notice=notice,
    )


def format_tags(tree: Tree, scores: csr_array, most: int = 20) -> str:
    """The commonest of the images' most specific tags, for the terminal."""
    scores = _above_floor(scores)
    counts = Counter(
        tag
        for row in range(scores.shape[0])
        for tag, _ in _most_specific(tree, _ranked(scores, row))
    )
    lines = [f"{count:7,}  {' > '.join(tree.path(tag))}" for tag, count in counts.most_common(most)]
    if len(counts) > most:
        lines.append(f"{'':7}  and {len(counts) - most:,} more")
    return "\n".join(lines) or "No image has a likely tag of this tree."


def _ranked(scores: csr_array, row: int) -> list[tuple[int, float]]:
    """An image's tags and scores, the best first. Among equals, parents come first."""
    own = slice(*scores.indptr[row : row + 2])
    pairs = zip(scores.indices[own].tolist(), scores.data[own].tolist(), strict=True)
    return sorted(pairs, key=lambda pair: (-pair[1], pair[0]))


def _most_specific(tree: Tree, tags: list[tuple[int, float]]) -> list[tuple[int, float]]:
    parents = {tree.parents[tag] for tag, _ in tags}
    return [(tag, score) for tag, score in tags if tag not in parents]


def _above_floor(scores: csr_array) -> csr_array:
    return csr_array(scores.multiply(scores >= _FLOOR))


def _to_show(scores: csr_array) -> list[int]:
    """Every tag's best image, then every tag's second best, and so on; last, those with no tag."""
    turn = np.full(scores.shape[0], scores.shape[0])
    by_tag = scores.tocsc()
    for start, stop in zip(by_tag.indptr, by_tag.indptr[1:], strict=False):
        rows = by_tag.indices[start:stop][np.argsort(-by_tag.data[start:stop], kind="stable")]
        turn[rows] = np.minimum(turn[rows], np.arange(len(rows)))
    return np.sort(np.argsort(turn, kind="stable")[:_MOST_THUMBNAILS]).tolist()
