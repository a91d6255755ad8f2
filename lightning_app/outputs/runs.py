"""The results of `discover`, `tag` or `audit` in the common form that all exports use."""

import csv
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import compress, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import yaml

from lightning_app.errors import InputError
from lightning_app.files import read_text
from lightning_app.outputs.category_paths import category_path
from lightning_app.sheets import unescape_cell

if TYPE_CHECKING:  # These import torch, which exporting a finished run does not need.
    from lightning_app.discovery.describe import Findings
    from lightning_app.tagging.pipeline import Tagged

Command = Literal["discover", "tag", "audit"]

_FINDINGS = {
    "label": "its label is probably wrong: it looks like {}",
    "outlier": "it is an outlier",
}


class Label(NamedTuple):
    """A category or a tag that was assigned to an image, with its score."""

    path: tuple[str, ...]  # from the top level down to its own name
    score: float

    @property
    def name(self) -> str:
        return self.path[-1]


@dataclass(frozen=True)
class Run:
    """The labels that one command assigned to each image."""

    command: Command
    labels: Mapping[str, Sequence[Label]]  # by image key, the highest score first
    outliers: Collection[str] | None = None  # None if the command does not look for them
    left_out: Sequence[tuple[str, str]] = ()  # the key of each image that was dropped, and why
    splits: Mapping[str, str] = field(default_factory=dict)  # by key, if the images came split
    duplicates: Mapping[str, str] = field(default_factory=dict)  # the image to keep, by key


def most_specific(labels: Sequence[Label]) -> list[Label]:
    """Return the labels that are not an ancestor of another label in the list."""
    ancestors = {label.path[:depth] for label in labels for depth in range(len(label.path))}
    return [label for label in labels if label.path not in ancestors]


def run_of_findings(findings: "Findings") -> Run:
    """Convert the results that `discover` has in memory."""
    paths = [category_path(category.name, category.synset) for category in findings.categories]
    images = zip(findings.keys, findings.assignments, findings.scores.tolist(), strict=True)
    labels = {key: [Label(paths[index], score)] for key, index, score in images}
    return Run("discover", labels, set(compress(findings.keys, findings.outliers)))


def run_of_tagged(tagged: "Tagged") -> Run:
    """Convert the results that `tag` has in memory. Among equal scores, parents come first."""
    path, scores = cache(lambda tag: tuple(tagged.tree.path(tag))), tagged.scores
    labels = {}
    for key, (start, end) in zip(tagged.keys, pairwise(scores.indptr.tolist()), strict=True):
        pairs = zip(
            scores.indices[start:end].tolist(), scores.data[start:end].tolist(), strict=True
        )
        best_first = sorted(pairs, key=lambda pair: (-pair[1], pair[0]))
        labels[key] = [Label(path(tag), score) for tag, score in best_first]
    return Run("tag", labels)


def read_run(folder: Path) -> tuple[Run, str | list[str] | None, dict[str, Any]]:
    """Read the folder that `discover`, `tag` or `audit` wrote.

    An audit's folder has no labels, so its run only lists the images to leave out.

    Returns:
        The results, the run's `IMAGES` argument, which is None for the demo, and its config.
    """
    try:
        config = yaml.safe_load(read_text(folder / "config.yaml"))
        images = config["data"]["init_args"]["images"]
        if (command := _detect_command(folder, config["model"])) == "audit":
            return _read_audit(folder), images, config
        if command == "tag":
            return Run("tag", _read_tags(folder / "tags.jsonl")), images, config
        return _read_categories(folder / "images.csv"), images, config
    except (FileNotFoundError, NotADirectoryError) as error:
        problem = f"{error.filename} is missing"
    except (csv.Error, yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
        problem = f"The results in {folder} are damaged"
    raise InputError(f"{problem}: name a folder that `discover`, `tag` or `audit` wrote.")


def _detect_command(folder: Path, model: Mapping[str, Any]) -> Command:
    """Return which command wrote the folder. `model` is the model section of its config.yaml."""
    if model.get("class_path", "").endswith("AuditModule"):
        return "audit"
    if not (folder / "images.csv").exists():
        return "tag" if (folder / "tags.jsonl").exists() else "discover"
    # If both commands wrote here, config.yaml is the later one's. Only tagging has a tree.
    tag_ran_last = (folder / "tags.jsonl").exists() and "tree" in model.get("init_args", {})
    return "tag" if tag_ran_last else "discover"


def _read_categories(path: Path) -> Run:
    path_of, labels, outliers = cache(category_path), {}, set()
    for row in read_rows(path):
        labels[row["key"]] = [Label(path_of(row["name"], row["synset"]), float(row["score"]))]
        if row.get("outlier", "").strip().lower() in ("1", "true"):
            outliers.add(row["key"])
    return Run("discover", labels, outliers)


def _read_audit(folder: Path) -> Run:
    """Read an audit's duplicates, and the other images that it flagged or could not read."""
    reasons, duplicates = defaultdict(list), {}
    for row in read_rows(folder / "findings.csv"):
        if row["kind"] == "duplicate":
            duplicates[row["key"]] = row["other"]
        else:
            reasons[row["key"]].append(_FINDINGS[row["kind"]].format(row["other"]))
    for row in read_rows(folder / "skipped.csv"):
        reasons[row["key"]].append(row["reason"])
    left_out = [(key, "; ".join(own)) for key, own in reasons.items()]
    return Run("audit", {}, outliers=(), left_out=left_out, duplicates=duplicates)


def read_rows(path: Path) -> Iterator[dict[str, str]]:
    """Yield the rows of a table that `write_csv` wrote, by column name."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file, restval=""):
            yield {column: unescape_cell(cell) for column, cell in row.items() if column}


def _read_tags(path: Path) -> dict[str, list[Label]]:
    interned: dict[tuple[str, ...], tuple[str, ...]] = {}  # Sharing equal paths saves memory.

    def labels(tags: Iterable[dict[str, Any]]) -> list[Label]:
        pairs = ((tuple(tag["path"]), float(tag["score"])) for tag in tags)
        return [Label(interned.setdefault(names, names), score) for names, score in pairs]

    with path.open(encoding="utf-8-sig") as file:
        return {image["key"]: labels(image["tags"]) for image in map(json.loads, file)}
