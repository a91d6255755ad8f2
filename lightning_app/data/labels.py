"""Labels for some of the images: from the user's CSV, or from the GCD split of a labelled set."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from lightning_app.data.layouts import is_subset, open_subset
from lightning_app.errors import InputError, LineError, first_few
from lightning_app.files import fingerprint, read_text
from lightning_app.sheets import (
    MissingColumnError,
    Record,
    Row,
    detect_separator,
    read_name,
    read_table,
    trim,
)
from lightning_app.taxonomy.class_names import plain_class_name
from lightning_app.taxonomy.wordnet import normalise

log = logging.getLogger(__name__)

_COLUMNS = ["key", "name"]


def read_labels(path: Path) -> dict[str, str]:
    """Read a labels CSV, and return the name for each image key.

    The file has either two columns, or a header that includes `key` and `name`. Rows with a blank
    name are ignored. In place of a file, `FOLDER:SUBSET` gives the labels of a data set's subset.
    """
    if is_subset(str(path)) and (subset := open_subset(str(path))):
        return require_truth({key: subset.truth[key].label for key in subset.keys})
    labels: dict[str, str] = {}
    for line, row in _read_label_rows(path):
        key, name = row["key"], read_name(path, line, row["name"])
        if not normalise(name):
            continue
        if not key:
            problem = f"{name} has no key. Add the image's key, or delete the row."
            raise LineError(line, problem, path)
        if normalise(labels.setdefault(key, name)) != normalise(name):
            problem = f"{key} is both {labels[key]} and {name}. Keep one of them."
            raise LineError(line, problem, path)
    if not labels:
        raise InputError(f"{path} holds no labels: give it rows of key,name.")
    return labels


def _read_label_rows(path: Path) -> Iterator[Record]:
    """Read the columns `key` and `name`. In a file without that header, they are the only two."""
    with suppress(MissingColumnError):
        return read_table(path, _COLUMNS)
    sheet = detect_separator(path, read_text(path, newline=""))[0]
    if sum(any(map(trim, row.cells[2:])) for row in sheet.sample) > len(sheet.sample) / 2:
        raise InputError(f"{path} has more than two columns: add a header row with key and name.")
    return sheet.records(Row(0, _COLUMNS), _COLUMNS)


def keep_matching(labels: Mapping[str, str], keys: Collection[str]) -> dict[str, str]:
    """Match labels to images, and return them under the images' exact keys.

    Keys may differ in case, spacing or path separator if the match is unique. Labels that match no
    image are dropped with a warning.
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
    if unmatched := [it if it.isprintable() else repr(it) for it in given if it not in matches]:
        if not matches:
            advice = f"{unmatched[0]} should look like {min(keys)}" if keys else "none is readable"
            raise InputError(f"No {noun}'s key matches an image: {advice}.")
        shown = first_few(unmatched)
        log.warning("Ignoring %d %ss that match no readable image: %s", len(unmatched), noun, shown)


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
    """Warn of the images' true names that the vocabulary, with any labels' names, lacks."""
    counts, known = Counter(true), {normalise(plain_class_name(it)) for it in vocabulary}
    if missing := sorted(name for name in counts if normalise(name) not in known):
        shown = first_few(map(repr, missing))
        limit = 1 - sum(counts[name] for name in missing) / counts.total()
        log.warning(
            f"The vocabulary lacks {len(missing):,} of the {len(counts):,} true names ({shown}), "
            f"which limits sACC to {limit:.4f}: give a vocabulary that has them."
        )


def gcd_split(truth: Mapping[str, str], seed: int) -> dict[str, str]:
    """Return the labelled subset of a generalized category discovery (GCD) split of any images.

    The first half of the classes, sorted by name, are the Old classes. Half of the images of each
    Old class are labelled. The papers' own splits are in `layouts`.
    """
    classes: dict[str, list[str]] = {}
    # With a hash order, unlike a shuffle, one unreadable image barely changes the split.
    for key in sorted(truth, key=lambda key: fingerprint(seed, key)):
        classes.setdefault(normalise(truth[key]), []).append(key)
    old = [classes[name] for name in sorted(classes)[: len(classes) // 2]]
    return {key: truth[key] for keys in old for key in keys[: len(keys) // 2]}


def match_keys(given: Collection[str], keys: Collection[str]) -> dict[str, str]:
    """Map each given key to an image key: an exact match, or else a unique normalised match."""
    matches = {key: key for key in given if key in keys}
    for normaliser in (_normalise_key, lambda key: _normalise_key(key).casefold()):
        if not (forms := {key: normaliser(key) for key in given if key not in matches}):
            break
        images: dict[str, list[str]] = {form: [] for form in forms.values()}
        for key in keys:
            if (form := normaliser(key)) in images:
                images[form].append(key)
        matches |= {key: images[form][0] for key, form in forms.items() if len(images[form]) == 1}
    return matches


def _normalise_key(key: str) -> str:
    """Undo the changes that Windows, macOS, a spreadsheet or a browser may make to a key."""
    key = re.sub("[\ud800-\udfff]", "\ufffd", trim(key))
    key = re.sub(r"\s+", " ", key).replace("\\", "/").removeprefix("./")
    return unicodedata.normalize("NFC", key)
