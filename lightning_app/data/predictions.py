"""Reading predictions that any program made, and pairing them with the images' ground truth."""

import json
import logging
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.labels import match_keys, warn_of_unmatched
from lightning_app.data.sources import Source
from lightning_app.errors import InputError, LineError
from lightning_app.files import read_text
from lightning_app.sheets import MissingColumnError, read_number, read_table

log = logging.getLogger(__name__)

T = TypeVar("T")
TagScores = dict[str, dict[str, float]]  # each tag's score, by image key


def read_tag_scores(path: Path) -> TagScores | None:
    """Read a tags.jsonl, or a CSV with the columns `key`, `tag` and perhaps `score`.

    A tag without a score has the score 1. A blank tag stands for an image that has no tags. A CSV
    without a `tag` column gives None.
    """
    try:
        rows = _json_rows(path) if path.suffix.lower() in (".jsonl", ".json") else _csv_rows(path)
    except MissingColumnError:
        return None
    scores: TagScores = {}
    for line, key, tag, score in rows:
        own = scores.setdefault(key, {})
        if tag:
            own[sys.intern(tag)] = max(_probability(score, path, line), own.get(tag, 0))
    if not scores:
        raise InputError(f"{path} holds no predictions: give it a row for each image.")
    return scores


def read_truth(source: Source) -> dict[str, Sample]:
    """Return a source's samples by key, without their images."""
    samples = tqdm(source.deferred().read(), "Reading the labels", len(source), delay=2)
    return {sample.key: replace(sample, data=b"", stamp=None) for sample in samples}


def match_predictions(
    predictions: Mapping[str, T], source: Source, keys: Collection[str], optional: Collection[str]
) -> dict[str, T]:
    """Return the predictions under the images' exact keys.

    Every readable image needs a prediction unless its key is `optional`, since leaving it out could
    raise a score.
    """
    matches = match_keys(predictions, keys)
    warn_of_unmatched(predictions, matches, keys, "prediction")
    matched: dict[str, T] = {}
    for given, key in matches.items():
        if matched.setdefault(key, predictions[given]) != predictions[given]:
            raise InputError(f"{key} has two predictions, under two spellings: keep one.")
    missing = sorted(key for key in keys if key not in matched and key not in optional)
    if readable := next(filter(_is_readable, source.fetch(missing)), None):
        raise InputError(
            f"{len(missing):,} images have no prediction, such as {readable.key}: give every "
            "image a row, or name only the images that were predicted."
        )
    if missing:
        log.warning("Leaving out %d images that cannot be read.", len(missing))
    return matched


def _csv_rows(path: Path) -> Iterator[tuple[int, str, str, object]]:
    """Return (line, key, tag, score) for each row. A blank score is not taken for 1."""
    try:
        rows = read_table(path, ("key", "tag", "score"))
    except MissingColumnError:
        rows = read_table(path, ("key", "tag"))
    return ((line, row["key"], row["tag"], row.get("score", 1)) for line, row in rows)


def _json_rows(path: Path) -> Iterator[tuple[int, str, str, object]]:
    """Yield (line, key, tag, score) for each tag, and once with a blank tag for each image."""
    for line, text in enumerate(read_text(path).split("\n"), 1):
        if not text.strip():
            continue
        try:
            image = json.loads(text)
            key, listed = image["key"], image["tags"]
            tags = [
                (it, 1) if isinstance(it, str) else (it["name"], it.get("score", 1))
                for it in listed
            ]
            is_valid = all(isinstance(it, str) for it in (key, *(name for name, _ in tags)))
        except (ValueError, LookupError, TypeError, RecursionError):
            is_valid = False
        if not is_valid or not isinstance(listed, list):
            example = '{"key": "a.jpg", "tags": [{"name": "dog", "score": 0.9}]}'
            raise LineError(line, f"expected one object such as {example}.", path)
        yield from ((line, key, tag, score) for tag, score in [("", 0), *tags])


def _probability(score: object, path: Path, line: int) -> float:
    with suppress(InputError):
        if 0 <= (value := read_number(str(score))) <= 1:
            return value
    raise LineError(line, f"a score must be from 0 to 1, got {score!r}.", path)


def _is_readable(sample: Sample) -> bool:
    try:
        sample.decode(at_least=1)
    except UnreadableImageError:
        return False
    return True
