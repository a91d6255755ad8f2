"""A run's contact sheet and map, drawn with matplotlib."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from PIL import Image, ImageOps

from lightning_app.data.sources import Source
from lightning_app.data.thumbnails import thumbnails
from lightning_app.errors import InputError
from lightning_app.outputs.exports.embeddings import RunVectors, unit_array
from lightning_app.outputs.report.layout import MAX_MAP_POINTS, layout_map
from lightning_app.outputs.summaries import without_ancestors
from lightning_app.results.run import Run

_CELL, _GAP = 128, 4  # pixels
_MAX_NAMES = 20  # in a plot, unless the user lists them


def contact_sheet(
    run: Run, source: Source, names: Sequence[str] | None, columns: int, ax: Axes | None
) -> Axes:
    """Draw a row of the best images for each name, by default the most common."""
    known = [label.name for label in run.labels]
    if unknown := [name for name in names or () if name not in known]:
        raise InputError(f"The results have no {unknown[0]!r}: choose from their `name` column.")
    shown = list(map(known.index, names)) if names else _most_common(_specific(run).indices)
    if not shown or columns < 1:
        raise InputError("There is nothing to show: it needs a name and at least one column.")
    rows = [_best_keys(run, label)[:columns] for label in shown]
    uris = thumbnails(source.fetch, {key for keys in rows for key in keys}, source.root)
    sheet = Image.new("RGB", (columns * _CELL, len(rows) * _CELL), "white")
    for row, keys in enumerate(rows):
        for column, key in enumerate(key for key in keys if key in uris):
            image = Image.open(io.BytesIO(base64.b64decode(uris[key].partition(",")[2])))
            cell = ImageOps.pad(image, (_CELL - _GAP, _CELL - _GAP), color="white")
            sheet.paste(cell, (column * _CELL, row * _CELL))
    ax = ax or plt.subplots(figsize=(columns + 2, len(rows) + 0.2), layout="constrained")[1]
    ax.imshow(sheet)
    titles = [f"{known[label]} ({run.sizes[label]:,})" for label in shown]
    ax.set_yticks((np.arange(len(rows)) + 0.5) * _CELL, titles, parse_math=False)
    ax.set(xticks=[], frame_on=False)
    return ax


def plot_map(run: Run, vectors: RunVectors, ax: Axes | None) -> Axes:
    """Draw the report's layout of the images, coloured by category or by best specific tag."""
    if not run.keys:
        raise InputError("There is nothing to show: every image was dropped from the results.")
    labels = run.assignments
    if run.command == "tag":
        best = (run.scores * _specific(run)).argmax(axis=1) if run.scores.nnz else -1
        labels = np.where(np.diff(run.scores.indptr) > 0, best, -1)  # -1 is for no tag.
    rows = labels.argsort(stable=True)[:: math.ceil(len(labels) / MAX_MAP_POINTS)]
    labels, row_of = labels[rows], {key: row for row, key in enumerate(vectors.keys)}
    points = unit_array(vectors.embeddings, [row_of[key] for key in run.keys[rows]], np.float32)
    groups = np.unique(labels, return_inverse=True)[1]
    positions = layout_map(points, groups).positions
    ax = ax or plt.subplots(figsize=(8, 8), layout="constrained")[1]
    colours = [f"C{group % 10}" for group in groups]
    ax.scatter(positions[:, 0], positions[:, 1], 12, np.where(labels < 0, "lightgrey", colours))
    for label in _most_common(labels[labels >= 0]):
        x, y = np.median(positions[labels == label], axis=0)
        ax.text(x, y, run.labels[label].name, ha="center", parse_math=False)
    ax.set_axis_off()
    return ax


def _specific(run: Run) -> Any:
    """Return a sparse [N, L] that stores each image's category, or its most specific tags."""
    return without_ancestors(run.parents, run.scores) if run.command == "tag" else run.scores


def _most_common(labels: np.ndarray) -> list[int]:
    found, counts = np.unique(labels, return_counts=True)
    return found[np.argsort(-counts, stable=True)[:_MAX_NAMES]].tolist()


def _best_keys(run: Run, label: int) -> Sequence[str]:
    if run.command != "tag":
        return run.keys[run.members()[label]]
    column = run.scores[:, [label]].tocoo()
    return run.keys[column.row[np.argsort(-column.data, stable=True)]]
