"""Run folders to export, and the tables that an export writes."""

import csv
import json
from pathlib import Path

import yaml

from lightning_app.sheets import unescape_cell, write_csv


def make_run(images, names=None, tags=None):
    """Write a minimal run folder, with categories (`names`) or tag paths (`tags`) by key."""
    Path("run").mkdir()
    model = {"class_path": "my.Subclass", "init_args": {"tree": None} if tags else {}}
    config = {"data": {"init_args": {"images": images}}, "model": model}
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    if names:
        rows = [(key, name, "", 0.75) for key, name in names.items()]
        write_csv(Path("run/images.csv"), ["key", "name", "synset", "score"], rows)
    for key, paths in (tags or {}).items():
        own = [{"name": path[-1], "path": path, "score": 0.75} for path in paths]
        with Path("run/tags.jsonl").open("a") as file:
            print(json.dumps({"key": key, "tags": own}), file=file)


def read_table(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return [
            {name: unescape_cell(cell) for name, cell in row.items()}
            for row in csv.DictReader(file)
        ]
