"""Names for some of the images: from the user's CSV, or from the GCD split of a labelled set."""

import re
import sys
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.files import fingerprint, read_text
from lightning_app.sheets import SEPARATORS, Row, Sheet, read_sheet, trim, unguard
from lightning_app.taxonomy.wordnet import normalise


def read_labels(path: Path) -> dict[str, str]:
    """Key to name, from two columns or from those headed `key` and `name`. A blank is no label."""
    sheet, rows = _table(path, read_text(path, newline=""))
    labels: dict[str, str] = {}
    for line, (cell, name) in rows:
        key, name = unguard(cell), sheet.name(line, name)
        if not normalise(name) or [trim(key).lower(), name.lower()] == ["key", "name"]:
            continue
        if not key:
            raise sheet.error(line, f"{name} has no key. Add the image's key, or delete the row.")
        if normalise(labels.setdefault(key, name)) != normalise(name):
            raise sheet.error(line, f"{key} is both {labels[key]} and {name}. Keep one of them.")
    if not labels:
        raise InputError(f"{path} holds no labels: give it rows of key,name.")
    return labels


def keep_matching(labels: Mapping[str, str], keys: Collection[str]) -> dict[str, str]:
    """The labels by their images' own keys. Those of no image are reported."""
    matches = _match(labels, keys)
    kept: dict[str, str] = {}
    for given, key in matches.items():
        if normalise(kept.setdefault(key, labels[given])) != normalise(labels[given]):
            raise InputError(f"{key} is labelled both {kept[key]} and {labels[given]}: keep one.")
    if strays := [_shown(key) for key in labels if key not in matches]:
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


def _table(path: Path, text: str) -> tuple[Sheet, Iterator[Row]]:
    """The reading that has a header, or else the one that splits most rows, as key and name."""
    sheets = [read_sheet(path, text, mark) for mark in SEPARATORS if mark in text or mark == ","]
    for sheet in sheets:
        if header := sheet.headed("key", "name"):
            start, columns, width = header[0] + 1, header[1], len(sheet.rows[header[0]].cells)
            break
    else:
        sheet = max(sheets, key=lambda sheet: sum(any(row.cells[1:]) for row in sheet.rows))
        start, columns, width = 0, [0, 1], 2
        if 2 * sum(any(map(trim, row.cells[2:])) for row in sheet.rows) > len(sheet.rows):
            raise InputError(f"{path} has more than two columns: head two of them key and name.")
    # Such a row may be a title, or a label that was typed with another separator.
    if single := [row.line for row in sheet.rows[start:] if len(row.cells) == 1]:
        print(
            f"{path}: ignoring {len(single)} rows without {sheet.separator!r}, from line "
            f"{single[0]} on.",
            file=sys.stderr,
        )
    return sheet, sheet.columns(start, columns, width)


def _match(given: Collection[str], keys: Collection[str]) -> dict[str, str]:
    """An image's key for each given one: itself, or else the only one that is spelled like it."""
    matches = {key: key for key in given if key in keys}
    for spell in (_tidy, lambda key: _tidy(key).casefold()):
        if left := {key: spell(key) for key in given if key not in matches}:
            alike: dict[str, list[str]] = {spelling: [] for spelling in left.values()}
            for key in keys:
                alike.get(spell(key), []).append(key)
            matches |= {key: alike[its][0] for key, its in left.items() if len(alike[its]) == 1}
    return matches


def _tidy(key: str) -> str:
    """Without what Windows, macOS, a spreadsheet or a browser may have changed in a key."""
    key = re.sub("[\ud800-\udfff]", "\ufffd", trim(key))
    key = re.sub(r"\s+", " ", key).replace("\\", "/").removeprefix("./")
    return unicodedata.normalize("NFC", key)


def _shown(key: str) -> str:
    return key if key.isprintable() else repr(key)
