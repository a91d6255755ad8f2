"""The results of `discover` or `tag` in the common form that all exports use."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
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

Command = Literal["discover", "tag"]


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


def most_specific(labels: Sequence[Label]) -> list[Label]:
    """Return the labels that are not the parent of another label in the list."""
    parents = {label.path[:-1] for label in labels}
    return [label for label in labels if label.path not in parents]


def run_of_findings(findings: "Findings") -> Run:
    """Convert the results that `discover` has in memory."""
    paths = [category_path(category.name, category.synset) for category in findings.categories]
    images = zip(findings.keys, findings.assignments, findings.scores.tolist(), strict=True)
    return Run("discover", {key: [Label(paths[index], score)] for key, index, score in images})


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


def read_run(folder: Path) -> tuple[Run, str | list[str] | None]:
    """Read the folder that `discover` or `tag` wrote.

    Returns:
        The results, and the run's `IMAGES` argument, which is None for the demo.
    """
    try:
        config = yaml.safe_load(read_text(folder / "config.yaml"))
        images = config["data"]["init_args"]["images"]
        if _detect_command(folder, config["model"]) == "tag":
            return Run("tag", _read_tags(folder / "tags.jsonl")), images
        return Run("discover", _read_categories(folder / "images.csv")), images
    except (FileNotFoundError, NotADirectoryError) as error:
        problem = f"{error.filename} is missing"
    except (csv.Error, yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
        problem = f"The results in {folder} are damaged"
    raise InputError(f"{problem}: name a folder that `discover` or `tag` wrote.")


def _detect_command(folder: Path, model: Mapping[str, Any]) -> Command:
    """Return which command wrote the folder. `model` is the model section of its config.yaml."""
    if not (folder / "images.csv").exists():
        return "tag" if (folder / "tags.jsonl").exists() else "discover"
    # If both commands wrote here, config.yaml is the later one's. Only tagging has a tree.
    tag_ran_last = (folder / "tags.jsonl").exists() and "tree" in model.get("init_args", {})
    return "tag" if tag_ran_last else "discover"


def _read_categories(path: Path) -> dict[str, list[Label]]:
    path_of = cache(category_path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {
            unescape_cell(row["key"]): [
                Label(path_of(unescape_cell(row["name"]), row["synset"]), float(row["score"]))
            ]
            for row in csv.DictReader(file)
        }


def _read_tags(path: Path) -> dict[str, list[Label]]:
    interned: dict[tuple[str, ...], tuple[str, ...]] = {}  # Sharing equal paths saves memory.

    def labels(tags: Iterable[dict[str, Any]]) -> list[Label]:
        pairs = ((tuple(tag["path"]), float(tag["score"])) for tag in tags)
        return [Label(interned.setdefault(names, names), score) for names, score in pairs]

    with path.open(encoding="utf-8-sig") as file:
        return {image["key"]: labels(image["tags"]) for image in map(json.loads, file)}
