"""Writing tagging results: tags.jsonl, skipped.csv and report.html.

Scores are a sparse array [images, tags], which stores only those that reach the threshold.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from lightning_app.data.sources import Source
from lightning_app.outputs.report.html import write_report
from lightning_app.outputs.report.tags_page import (
    SCRIPTS,
    drop_low_scores,
    most_specific,
    page_content,
)
from lightning_app.outputs.report.thumbnails import Fetch
from lightning_app.outputs.results_folder import staged_results
from lightning_app.outputs.tables import format_counts, write_skipped
from lightning_app.tagging.pipeline import Tagged
from lightning_app.taxonomy.tree import Tree

_CHUNK_SCORES = 200_000  # the average number of scores that are formatted at a time
_json = json.JSONEncoder(ensure_ascii=False).encode


def save_tagging(out: Path, tagged: Tagged, source: Source, notice: str) -> None:
    """Write all of a tagging run's files to `out` atomically, and print a summary.

    `source` is read for the report's thumbnails, and `notice` is shown at the top of the report.
    """
    with staged_results(out) as stage:
        write_tags(
            stage,
            tagged.tree,
            tagged.keys,
            tagged.scores,
            tagged.skipped,
            source.fetch,
            notice,
            source.root,
            tagged.embeddings,
        )
    print(format_tags(tagged.tree, tagged.scores))
    counts = f"{len(tagged.keys):,} images ({len(tagged.skipped):,} skipped)"
    print(f"Tagged {counts}: {out / 'report.html'}")


def write_tags(
    folder: Path,
    tree: Tree,
    keys: Sequence[str],
    scores: csr_array,
    skipped: Sequence[tuple[str, str]],
    fetch: Fetch,
    notice: str = "",
    root: Path | None = None,
    embeddings: Tensor | None = None,
) -> None:
    """Write tags.jsonl, skipped.csv and report.html.

    Args:
        folder: An existing folder to write to.
        tree: The T tags.
        keys: The keys of the N images.
        scores: Sparse [N, T].
        skipped: The key of each unreadable image, and the reason.
        fetch: Reads samples by key, for the thumbnails.
        notice: A message for the top of the report.
        root: The images' folder, if any. It lets the report show images from their own files.
        embeddings: [N, D], by which the report finds similar images. Without them, it uses scores.
    """
    # backslashreplace turns a file name that is not UTF-8 into JSON's own escapes.
    with (folder / "tags.jsonl").open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(_json_lines(tree, keys, scores))
    write_skipped(folder, skipped)
    content = page_content(tree, keys, scores, embeddings)
    write_report(folder, SCRIPTS, content, skipped, fetch, notice, root)


def format_tags(tree: Tree, scores: csr_array, max_rows: int = 20) -> str:
    """Format the most common tags for the terminal, counting each image's most specific ones."""
    counts = np.bincount(most_specific(tree, drop_low_scores(scores)).indices, minlength=len(tree))
    tags = np.argsort(-counts, stable=True)[: np.count_nonzero(counts)].tolist()
    rows = [(" > ".join(tree.path(tag)), int(counts[tag])) for tag in tags]
    return format_counts(rows, max_rows) or "No image has a likely tag of this tree."


def _json_lines(tree: Tree, keys: Sequence[str], scores: csr_array) -> Iterator[str]:
    """Yield a JSON line for each image, with its tags by descending score.

    Among equal scores, parents come first.
    """
    # Encoding names is the slow part, so each tag's JSON up to its score is encoded only once.
    prefixes = {
        tag: f'{{"name": {_json(tree.names[tag])}, "path": {_json(tree.path(tag))}, "score": '
        for tag in np.flatnonzero(np.bincount(scores.indices)).tolist()
    }
    step = _CHUNK_SCORES * len(keys) // (scores.nnz + len(keys) + 1) + 1
    for start in range(0, len(keys), step):
        part = scores[start : start + step]
        order = np.lexsort((part.indices, -part.data, part.tocoo().row))
        pairs = zip(part.indices[order].tolist(), part.data[order].tolist(), strict=True)
        tags = [f"{prefixes[tag]}{score:.6}}}" for tag, score in pairs]
        spans = pairwise(part.indptr.tolist())
        for key, (first, last) in zip(keys[start : start + step], spans, strict=True):
            yield f'{{"key": {_json(key)}, "tags": [{", ".join(tags[first:last])}]}}\n'
