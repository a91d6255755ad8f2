"""Names for some of the images: from the user's CSV, or from the GCD split of a labelled set."""

import csv
import io
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from lightning_app.encoders.hub import fingerprint
from lightning_app.errors import InputError
from lightning_app.files import read_text
from lightning_app.outputs.tables import unguard
from lightning_app.taxonomy.wordnet import normalise

_SEPARATORS = ",;\t|"
_Row = tuple[int, list[str]]  # line number, cells


def read_labels(path: Path) -> dict[str, str]:
    """Key to name, from two columns or from those headed `key` and `name`. A blank is no label."""
    labels: dict[str, str] = {}
    for line, (key, name) in _pairs(path):
        if normalise(name) and normalise(labels.setdefault(key, name)) != normalise(name):
            raise InputError(
                f"{path}, line {line}: {key} is both {labels[key]} and {name}. Keep one of them."
            )
    if not labels:
        raise InputError(f"{path} holds no labels: give it rows of key,name.")
    return labels


def keep_matching(labels: Mapping[str, str], keys: Collection[str]) -> dict[str, str]:
    """The labels whose key is an image's. The others are reported."""
    kept = {key: name for key, name in labels.items() if key in keys}
    if strays := [key for key in labels if key not in keys]:
        if not kept:
            raise InputError(
                f"No label's key matches an image: {strays[0]} should look like {min(keys)}."
            )
        shown = ", ".join(strays[:5]) + (", …" if len(strays) > 5 else "")
        print(f"Ignoring {len(strays)} labels of no readable image: {shown}", file=sys.stderr)
    return kept


def require_truth(truth: Mapping[str, str | None]) -> dict[str, str]:
    """Every image's own label, by key, or an error if one has none."""
    if bare := [key for key, label in truth.items() if not label]:
        raise InputError(
            f"{len(bare)} images have no true label, such as {bare[0]}: put each image in a "
            'folder named for its class, or give each sample a .json with a "label". '
            "To supply only some labels, use --model.labels."
        )
    return {key: label for key, label in truth.items() if label}


def gcd_split(truth: Mapping[str, str], seed: int) -> dict[str, str]:
    """The first half of the classes, by name, are Old, and half of their images are labelled."""
    classes: dict[str, list[str]] = {}
    # A key's place does not depend on the others, so one unreadable image barely moves the split.
    for key in sorted(truth, key=lambda key: fingerprint(seed, key)):
        classes.setdefault(normalise(truth[key]), []).append(key)
    old = [classes[name] for name in sorted(classes)[: len(classes) // 2]]
    return {key: truth[key] for keys in old for key in keys[: len(keys) // 2]}


def _pairs(path: Path) -> list[_Row]:
    text = read_text(path)
    try:
        readings = [_rows(text, separator) for separator in _SEPARATORS]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file ({error}): check its quotes.") from error
    for rows in readings:
        for start, (_, cells) in enumerate(rows):
            header = [cell.lower() for cell in cells]
            if "key" in header and "name" in header:
                columns = header.index("key"), header.index("name")
                return _columns(path, rows[start + 1 :], columns, len(header))
    rows = max(readings, key=lambda rows: sum(any(cells[1:]) for _, cells in rows))
    return _columns(path, rows, (0, 1), 2)


def _rows(text: str, separator: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, [unguard(cell.strip()) for cell in cells]) for cells in reader)
    return [(line, cells) for line, cells in rows if any(cells)]


def _columns(path: Path, rows: list[_Row], columns: tuple[int, int], width: int) -> list[_Row]:
    for line, cells in rows:
        if any(cells[width:]) or any("\n" in cell for cell in cells):
            raise InputError(
                f"{path}, line {line}: expected {width} columns on one line. Head the file with "
                "key,name and put quotes around any cell that holds the separator."
            )
    return [(line, [(cells + [""] * width)[column] for column in columns]) for line, cells in rows]
