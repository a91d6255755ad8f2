"""Reads the result of `discover`, as evidence for tags."""

from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.sheets import MissingColumnError, read_table
from lightning_app.taxonomy.tree import Tree


def read_discovered(folder: Path, tree: Tree) -> dict[str, int]:
    """Return each image's discovered category as a tag index, by key. Outliers are left out."""
    path = folder / "images.csv"
    try:
        rows = read_table(path, ["key", "name"], ["outlier"])
    except (FileNotFoundError, NotADirectoryError, MissingColumnError):
        raise InputError(
            f"{path} is missing or damaged: give a folder that `discover` wrote."
        ) from None
    names = {row["key"]: row["name"] for _, row in rows if row["outlier"] != "1"}
    tags = {name: tag for name in set(names.values()) if (tag := tree.find(name)) is not None}
    if missing := sorted(set(names.values()) - set(tags)):
        raise InputError(
            f"The tree lacks {len(missing)} of the discovered names, such as {missing[0]!r}: "
            f"run `taxonomy add {folder} --out tree.json`, and give --tree tree.json."
        )
    return {key: tags[name] for key, name in names.items()}
