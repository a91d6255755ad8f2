"""A run's tables: images.csv and categories.csv, or tags.jsonl. Users may edit them."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from lightning_app.errors import InputError, LineError
from lightning_app.files import read_text
from lightning_app.results.labels import Label, category_named
from lightning_app.results.run import Command, Run, best_first
from lightning_app.sheets import read_name, read_number, read_table, write_csv
from lightning_app.taxonomy.wordnet import normalise

TABLES = {"discover": "images.csv", "tag": "tags.jsonl", "audit": "findings.csv"}
_CHUNK_SCORES = 200_000  # the average number of scores that are formatted at a time
_FINDINGS = {
    "label": "its label is probably wrong: it looks like {}",
    "outlier": "it is an outlier",
}
_json = json.JSONEncoder(ensure_ascii=False).encode

log = logging.getLogger(__name__)


def write_tables(folder: Path, run: Run) -> None:
    """Write the tables that decisions change in an existing folder."""
    if run.command == "tag":
        # backslashreplace turns a file name that is not UTF-8 into JSON's own escapes.
        with (folder / "tags.jsonl").open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(_json_lines(run))
    elif run.command == "discover":
        _write_categories(folder, run)
    else:
        decided = [(key, it.verdict, it.name) for key, [it] in run.decisions.items()]
        in_force = [row for row in decided if row[1] != "reopened"]
        write_csv(folder / "decided.csv", ["key", "decision", "label"], in_force)


def read_tables(folder: Path, command: Command) -> Run:
    """Read a run from its tables, without its pictures. An audit's only says what to leave out."""
    read = {"discover": _read_categories, "tag": _read_tags, "audit": _read_findings}[command]
    return read(folder / TABLES[command])


def _write_categories(folder: Path, run: Run) -> None:
    assert run.outliers is not None
    labels = map(run.labels.__getitem__, run.assignments)
    scores = map(float, run.scores.data.astype(float).round(4))
    columns = zip(run.keys, labels, scores, map(int, run.outliers), strict=True)
    images = ((key, label.name, label.synset, *values) for key, label, *values in columns)
    write_csv(folder / "images.csv", ["key", "name", "synset", "score", "outlier"], images)
    header = ["name", "synset", "definition", "size", "runners_up", "confidence"]
    categories = [
        (it.name, it.synset, it.definition, size, "; ".join(it.runners_up), round(it.confidence, 4))
        for it, size in zip(run.labels, run.sizes.tolist(), strict=True)
    ]
    write_csv(folder / "categories.csv", header, categories)


def _json_lines(run: Run) -> Iterator[str]:
    """Yield a JSON line for each image, with its best tag first."""
    # Encoding names is the slow part, so each tag's JSON up to its score is encoded only once.
    used = {tag: run.labels[tag] for tag in np.flatnonzero(run.sizes).tolist()}
    prefixes = {
        tag: f'{{"name": {_json(label.name)}, "path": {_json(label.path)}, "score": '
        for tag, label in used.items()
    }
    scores_per_image = run.scores.nnz // max(len(run.keys), 1) + 1
    step = _CHUNK_SCORES // scores_per_image + 1
    for start in range(0, len(run.keys), step):
        part = run.scores[start : start + step]
        pairs = zip(*(column.tolist() for column in best_first(part)), strict=True)
        tags = [f"{prefixes[tag]}{score:.6}}}" for tag, score in pairs]
        spans = pairwise(part.indptr.tolist())
        for key, (first, last) in zip(run.keys[start : start + step], spans, strict=True):
            yield f'{{"key": {_json(key)}, "tags": [{", ".join(tags[first:last])}]}}\n'


def _read_categories(path: Path) -> Run:
    """Read images.csv. A name has the sense that categories.csv gives it, not its row's."""
    table = path.with_name("categories.csv")
    described = _read_descriptions(table) if table.exists() else {}
    scored, outliers = {}, {}
    for line, row in read_table(path, ["key", "name"], ["synset", "score", "outlier"]):
        if not normalise(name := read_name(path, line, row["name"])):
            continue
        if name not in described:
            described[name] = category_named(name, "" if table.exists() else row["synset"])
        scored[row["key"]] = [((name,), _read_score(path, line, row["score"]))]
        outliers[row["key"]] = row["outlier"].lower() in ("1", "true")
    run = Run.of("discover", scored, outliers=np.array(list(outliers.values()), bool))
    labels = [described[label.name] for label in run.labels]
    return run.with_categories(labels, run.assignments, run.scores.data)


def _read_descriptions(path: Path) -> dict[str, Label]:
    labels = {}
    optional = ["synset", "definition", "runners_up", "confidence"]
    for line, row in read_table(path, ["name"], optional):
        texts = row["name"], row["synset"], row["definition"]
        runners_up = list(filter(None, row["runners_up"].split("; ")))
        labels[row["name"]] = Label(*texts, _read_score(path, line, row["confidence"]), runners_up)
    return labels


def _read_score(path: Path, line: int, cell: str) -> float:
    """Parse a number from 0 to 1. A row that the user added has none, and scores 1."""
    with suppress(InputError):
        if 0 <= (score := read_number(cell or "1")) <= 1:
            return score
    raise LineError(line, f"{cell!r:.80} is not a score from 0 to 1.", path)


def _read_tags(path: Path) -> Run:
    scored, unlike_paths = {}, []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            if line.strip():
                image = json.loads(line)
                tags = image["tags"]
                if not all(_is_tag_path(it["path"]) for it in tags):
                    raise LineError(number, 'write each path like ["animal", "dog"].', path)
                pairs = [(tuple(it["path"]), float(it.get("score", 1))) for it in tags]
                if not all(0 <= score <= 1 for _, score in pairs):
                    raise LineError(number, "each score must be from 0 to 1.", path)
                scored[str(image["key"])] = pairs
                named = (it for it in tags if "name" in it)
                unlike_paths += [it["name"] for it in named if it["name"] != it["path"][-1]]
        except (LookupError, TypeError, ValueError):
            raise LineError(number, "the results are damaged: run `tag` again.", path) from None
    if unlike_paths:
        log.warning(f"In {path}, {unlike_paths[0]!r} is not the end of its path. Only paths count.")
    return Run.of("tag", scored)


def _is_tag_path(names: object) -> bool:
    return isinstance(names, list) and bool(names) and all(map(str.strip, names))


def _read_findings(path: Path) -> Run:
    reasons, duplicates = defaultdict(list), {}
    for line, row in read_table(path, ["key", "kind"], ["other"]):
        if (kind := row["kind"].lower()) == "duplicate":
            duplicates[row["key"]] = row["other"]
        elif kind in _FINDINGS:
            reasons[row["key"]].append(_FINDINGS[kind].format(row["other"]))
        else:
            raise LineError(line, "the kind must be duplicate, label or outlier.", path)
    for _, row in read_table(path.with_name("skipped.csv"), ["key", "reason"]):
        reasons[row["key"]].append(row["reason"])
    skipped = [(key, "; ".join(own)) for key, own in reasons.items()]
    return Run.of("audit", {}, skipped=skipped, duplicates=duplicates)
