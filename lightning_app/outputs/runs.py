"""A run's results in the one form that every export takes, and the reading of a run's folder."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml

from lightning_app.errors import InputError
from lightning_app.files import read_text
from lightning_app.outputs.category_paths import category_path
from lightning_app.sheets import unguard

Command = Literal["discover", "tag"]


class Label(NamedTuple):
    """A category or a tag that an image was given."""

    path: tuple[str, ...]  # from the top level down to its own name
    score: float

    @property
    def name(self) -> str:
        return self.path[-1]


@dataclass(frozen=True)
class Run:
    command: Command
    labels: Mapping[str, Sequence[Label]]  # by key, the best first


def most_specific(labels: Sequence[Label]) -> list[Label]:
    parents = {label.path[:-1] for label in labels}
    return [label for label in labels if label.path not in parents]


def read_run(folder: Path) -> tuple[Run, str | list[str] | None]:
    """The results, and the `IMAGES` that they are of."""
    try:
        config = yaml.safe_load(read_text(folder / "config.yaml"))
        images = config["data"]["init_args"]["images"]
        if _command(folder, config["model"]) == "tag":
            return Run("tag", _tags(folder / "tags.jsonl")), images
        return Run("discover", _categories(folder / "images.csv")), images
    except (FileNotFoundError, NotADirectoryError) as error:
        problem = f"{error.filename} is missing"
    except (csv.Error, yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
        problem = f"The results in {folder} are damaged"
    raise InputError(f"{problem}: name a folder that `discover` or `tag` wrote.")


def _command(folder: Path, model: Mapping[str, Any]) -> Command:
    """Which command's results are in the folder. `model` is that part of its config.yaml."""
    if not (folder / "images.csv").exists():
        return "tag" if (folder / "tags.jsonl").exists() else "discover"
    # If both commands wrote here, config.yaml is the later one's. Only tagging has a tree.
    is_later = (folder / "tags.jsonl").exists() and "tree" in model.get("init_args", {})
    return "tag" if is_later else "discover"


def _categories(path: Path) -> dict[str, list[Label]]:
    path_of = cache(category_path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {
            unguard(row["key"]): [
                Label(path_of(unguard(row["name"]), row["synset"]), float(row["score"]))
            ]
            for row in csv.DictReader(file)
        }


def _tags(path: Path) -> dict[str, list[Label]]:
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}  # Millions of tags have few paths.

    def labels(tags: Iterable[dict[str, Any]]) -> list[Label]:
        pairs = ((tuple(tag["path"]), float(tag["score"])) for tag in tags)
        return [Label(shared.setdefault(names, names), score) for names, score in pairs]

    with path.open(encoding="utf-8-sig") as file:
        return {image["key"]: labels(image["tags"]) for image in map(json.loads, file)}
