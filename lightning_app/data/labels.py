"""Labels for some of the images: from the user's CSV, or from the GCD split of a labelled set."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from lightning_app.data.layouts import is_subset, open_subset
from lightning_app.errors import InputError
from lightning_app.files import fingerprint, read_text
from lightning_app.sheets import SEPARATORS, Row, Sheet, read_sheet, trim, unescape_cell
from lightning_app.taxonomy.wordnet import normalise


def read_labels(path: Path) -> dict[str, str]:
    """Read a labels CSV, and return the name for each image key.

    The file has either two columns, or a header that includes `key` and `name`. Rows with a blank
    name are ignored. In place of a file, `FOLDER:SUBSET` gives the labels of a data set's subset.
    """
    if is_subset(str(path)) and (subset := open_subset(str(path))):
        return require_truth({key: subset.truth[key].label for key in subset.keys})
    sheet, rows = _parse_table(path, read_text(path, newline=""))
    labels: dict[str, str] = {}
    for line, (cell, name) in rows:
        key, name = unescape_cell(cell), sheet.name(line, name)
        if not normalise(name) or [trim(key).lower(), name.lower()] == ["key", "name"]:
            continue
        if not key:
            raise sheet.error(line, f"{name} has no key. Add the image's key, or delete the row.")
        if normalise(labels.setdefault(key, name)) != normalise(name):
            raise sheet.error(line, f"{key} is both {labels[key]} and {name}. Keep one of them.")
    if not labels:
        raise InputError(f"{path} holds no labels: give it rows of key,name.")
    return labels


def read_columns(path: Path, titles: Sequence[str]) -> tuple[Sheet, Iterator[Row]] | None:
    """Return a CSV's sheet and the columns with these titles, or None if it lacks any of them."""
    text = read_text(path, newline="")
    for sheet in _sheets(path, text) if titles[0] in text.lower() else []:
        if header := sheet.find_header(*titles):
            row, columns = header
            return sheet, sheet.columns(row + 1, columns, len(sheet.rows[row].cells))
    return None


def keep_matching(labels: Mapping[str, str], keys: Collection[str]) -> dict[str, str]:
    """Match labels to images, and return them under the images' exact keys.

    Keys may differ in case, spacing or path separator if the match is unique. Labels that match no
    image are dropped with a warning.

    Raises:
        InputError: If no label matches, or an image has two different labels.
    """
    matches = match_keys(labels, keys)
    kept: dict[str, str] = {}
    for given, key in matches.items():
        if normalise(kept.setdefault(key, labels[given])) != normalise(labels[given]):
            raise InputError(f"{key} is labelled both {kept[key]} and {labels[given]}: keep one.")
    warn_of_unmatched(labels, matches, keys, "label")
    return kept


def warn_of_unmatched(
    given: Collection[str], matches: Mapping[str, str], keys: Collection[str], noun: str
) -> None:
    """Warn of the given keys that `match_keys` left out. Raise `InputError` if that is all."""
    if unmatched := [_printable(key) for key in given if key not in matches]:
        if not matches:
            raise InputError(
                f"No {noun}'s key matches an image: {unmatched[0]} should look like {min(keys)}."
            )
        shown = ", ".join(unmatched[:5]) + (", …" if len(unmatched) > 5 else "")
        print(
            f"Ignoring {len(unmatched)} {noun}s that match no readable image: {shown}",
            file=sys.stderr,
        )


def require_truth(truth: Mapping[str, str | None]) -> dict[str, str]:
    """Return each image's ground-truth label by key. Raise `InputError` if any has none."""
    if unlabelled := [key for key, label in truth.items() if not label]:
        raise InputError(
            f"{len(unlabelled)} images have no true label, such as {unlabelled[0]}: put each image "
            'in a folder named for its class, or give each sample a .json with a "label". '
            "To supply only some labels, use --model.labels."
        )
    return {key: label for key, label in truth.items() if label}


def warn_of_missing_names(true: Iterable[str], vocabulary: Iterable[str]) -> None:
    """Warn of the true names that the vocabulary lacks, since no image can be given them.

    Args:
        true: The true name of each image that is scored.
        vocabulary: The names that images can be given, including those of any labels.
    """
    counts, known = Counter(true), set(map(normalise, vocabulary))
    if missing := sorted(name for name in counts if normalise(name) not in known):
        shown = ", ".join(map(repr, missing[:5])) + (", …" if missing[5:] else "")
        limit = 1 - sum(counts[name] for name in missing) / counts.total()
        print(
            f"The vocabulary lacks {len(missing):,} of the {len(counts):,} true names ({shown}), "
            f"which limits sACC to {limit:.4f}: give a vocabulary that has them.",
            file=sys.stderr,
        )


def gcd_split(truth: Mapping[str, str], seed: int) -> dict[str, str]:
    """Return the labelled subset of a generalized category discovery (GCD) split of any images.

    The first half of the classes, sorted by name, are the Old classes. Half of the images of each
    Old class are labelled. The papers' own splits are in `layouts`.

    Args:
        truth: Every image's ground-truth label, by key.
        seed: Selects which images are labelled.
    """
    classes: dict[str, list[str]] = {}
    # With a hash order, unlike a shuffle, one unreadable image barely changes the split.
    for key in sorted(truth, key=lambda key: fingerprint(seed, key)):
        classes.setdefault(normalise(truth[key]), []).append(key)
    old = [classes[name] for name in sorted(classes)[: len(classes) // 2]]
    return {key: truth[key] for keys in old for key in keys[: len(keys) // 2]}


def _parse_table(path: Path, text: str) -> tuple[Sheet, Iterator[Row]]:
    """Detect the separator, and return the parsed sheet and its rows as (key, name).

    A separator that gives a `key` and `name` header is preferred. Otherwise, the one that splits
    the most rows is used.
    """
    sheets = _sheets(path, text)
    for sheet in sheets:
        if header := sheet.find_header("key", "name"):
            start, columns, width = header[0] + 1, header[1], len(sheet.rows[header[0]].cells)
            break
    else:
        sheet = max(sheets, key=lambda sheet: sum(any(row.cells[1:]) for row in sheet.rows))
        start, columns, width = 0, [0, 1], 2
        if 2 * sum(any(map(trim, row.cells[2:])) for row in sheet.rows) > len(sheet.rows):
            raise InputError(
                f"{path} has more than two columns: add a header row with key and name."
            )
    # A row with one cell may be a title, or a label that was typed with another separator.
    if one_cell_lines := [row.line for row in sheet.rows[start:] if len(row.cells) == 1]:
        print(
            f"{path}: ignoring {len(one_cell_lines)} rows without {sheet.separator!r}, from line "
            f"{one_cell_lines[0]} on.",
            file=sys.stderr,
        )
    return sheet, sheet.columns(start, columns, width)


def _sheets(path: Path, text: str) -> list[Sheet]:
    """Parse a CSV file's text with each separator that it may have."""
    return [
        read_sheet(path, text, separator)
        for separator in SEPARATORS
        if separator in text or separator == ","
    ]


def match_keys(given: Collection[str], keys: Collection[str]) -> dict[str, str]:
    """Map each given key to an image key: an exact match, or else a unique normalised match."""
    matches = {key: key for key in given if key in keys}
    for normaliser in (_normalise_key, lambda key: _normalise_key(key).casefold()):
        if unmatched_spellings := {key: normaliser(key) for key in given if key not in matches}:
            candidates: dict[str, list[str]] = {
                spelling: [] for spelling in unmatched_spellings.values()
            }
            for key in keys:
                candidates.get(normaliser(key), []).append(key)
            matches |= {
                key: candidates[spelling][0]
                for key, spelling in unmatched_spellings.items()
                if len(candidates[spelling]) == 1
            }
    return matches


def _normalise_key(key: str) -> str:
    """Undo the changes that Windows, macOS, a spreadsheet or a browser may make to a key."""
    key = re.sub("[\ud800-\udfff]", "\ufffd", trim(key))
    key = re.sub(r"\s+", " ", key).replace("\\", "/").removeprefix("./")
    return unicodedata.normalize("NFC", key)


def _printable(key: str) -> str:
    return key if key.isprintable() else repr(key)
