"""What tagging writes: tags.jsonl, skipped.csv and report.html.

Scores are a sparse array [images, tags] that holds those that reach the threshold.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from lightning_app.data.sources import Source
from lightning_app.files import staged
from lightning_app.outputs.report.html import write_report
from lightning_app.outputs.report.tags_page import SCRIPTS, likely, most_specific, page_content
from lightning_app.outputs.report.thumbnails import Fetch
from lightning_app.outputs.tables import write_skipped
from lightning_app.tagging.pipeline import Tagged
from lightning_app.taxonomy.tree import Tree

_CHUNK = 200_000  # scores, on average
_json = json.JSONEncoder(ensure_ascii=False).encode


def save_tagging(out: Path, tagged: Tagged, source: Source, notice: str) -> None:
    """Write all of a run's files to `out`, whole or not at all, and print a summary.

    `notice` is shown at the top of the report.
    """
    with staged(out) as stage:
        write_tags(stage, *tagged, source.fetch, notice, source.root)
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
) -> None:
    """With `root`, the images' folder, the report can show every image from its own file."""
    # backslashreplace turns a file name that is not UTF-8 into JSON's own escapes.
    with (folder / "tags.jsonl").open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(_lines(tree, keys, scores))
    write_skipped(folder, skipped)
    write_report(folder, SCRIPTS, page_content(tree, keys, scores), skipped, fetch, notice, root)


def format_tags(tree: Tree, scores: csr_array, most: int = 20) -> str:
    """The commonest of the images' most specific tags, for the terminal."""
    counts = np.bincount(most_specific(tree, likely(scores)).indices, minlength=len(tree))
    tags = np.argsort(-counts, stable=True)[: np.count_nonzero(counts)].tolist()
    lines = [f"{counts[tag]:7,}  {' > '.join(tree.path(tag))}" for tag in tags[:most]]
    if len(tags) > most:
        lines.append(f"{'':7}  and {len(tags) - most:,} more")
    return "\n".join(lines) or "No image has a likely tag of this tree."


def _lines(tree: Tree, keys: Sequence[str], scores: csr_array) -> Iterator[str]:
    """Each image's tags, the best first. Among equals, parents come first."""
    # A tag's JSON is the same on every line up to its score, and encoding it is most of the work.
    openings = {
        tag: f'{{"name": {_json(tree.names[tag])}, "path": {_json(tree.path(tag))}, "score": '
        for tag in np.flatnonzero(np.bincount(scores.indices)).tolist()
    }
    step = _CHUNK * len(keys) // (scores.nnz + len(keys) + 1) + 1
    for start in range(0, len(keys), step):
        part = scores[start : start + step]
        order = np.lexsort((part.indices, -part.data, part.tocoo().row))
        pairs = zip(part.indices[order].tolist(), part.data[order].tolist(), strict=True)
        tags = [f"{openings[tag]}{score:.6}}}" for tag, score in pairs]
        spans = pairwise(part.indptr.tolist())
        for key, (first, last) in zip(keys[start : start + step], spans, strict=True):
            yield f'{{"key": {_json(key)}, "tags": [{", ".join(tags[first:last])}]}}\n'
