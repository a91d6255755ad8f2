"""A `discover` result as evidence for tags."""

import csv
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.sheets import unguard
from lightning_app.taxonomy.tree import Tree


def read_discovered(folder: Path, tree: Tree) -> dict[str, int]:
    """Each image's category as a tag of the tree, by key. Outliers have none."""
    path = folder / "images.csv"
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            rows = (row for row in csv.DictReader(file) if row.get("outlier") != "1")
            names = {unguard(row["key"]): unguard(row["name"]) for row in rows}
    except (FileNotFoundError, NotADirectoryError, csv.Error, KeyError, TypeError):
        raise InputError(
            f"{path} is missing or damaged: name a folder that `discover` wrote."
        ) from None
    tags = {name: tag for name in set(names.values()) if (tag := tree.find(name)) is not None}
    if lacking := sorted(set(names.values()) - set(tags)):
        raise InputError(
            f"The tree lacks {len(lacking)} of the discovered names, such as {lacking[0]!r}: "
            f"run `taxonomy add {folder} --out tree.json`, and give --tree tree.json."
        )
    return {key: tags[name] for key, name in names.items()}
