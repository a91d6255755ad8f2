"""Reads the result of `discover`, as evidence for tags."""

import csv
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.sheets import unescape_cell
from lightning_app.taxonomy.tree import Tree


def read_discovered(folder: Path, tree: Tree) -> dict[str, int]:
    """Return each image's discovered category as a tag index, by key. Outliers are left out."""
    path = folder / "images.csv"
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            rows = (row for row in csv.DictReader(file) if row.get("outlier") != "1")
            names = {unescape_cell(row["key"]): unescape_cell(row["name"]) for row in rows}
    except (FileNotFoundError, NotADirectoryError, csv.Error, KeyError, TypeError):
        raise InputError(
            f"{path} is missing or damaged: give a folder that `discover` wrote."
        ) from None
    tags = {name: tag for name in set(names.values()) if (tag := tree.find(name)) is not None}
    if missing := sorted(set(names.values()) - set(tags)):
        raise InputError(
            f"The tree lacks {len(missing)} of the discovered names, such as {missing[0]!r}: "
            f"run `taxonomy add {folder} --out tree.json`, and give --tree tree.json."
        )
    return {key: tags[name] for key, name in names.items()}
