"""Expansion of globs and brace patterns into paths and URLs."""

import glob
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from braceexpand import braceexpand

from lightning_app.data.folder import find_files
from lightning_app.data.remote import Url, expand_url
from lightning_app.errors import InputError


def expand(pattern: str) -> list[Path]:
    """Return the paths that a glob or brace pattern matches. An existing path is kept as is.

    Every alternative must match something. Of extensions such as `*.{jpg,png}`, one is enough.
    """
    if Path(pattern).expanduser().exists():
        return [Path(pattern).expanduser()]
    if pattern.startswith("pipe:"):
        raise InputError(
            "A `pipe:` command is never run: give the shards' URL itself, such as "
            "'https://host/{000..099}.tar' or 's3://bucket/shards/'."
        )
    extensions = re.search(r"\*\.\{[^{}]*\}$", pattern)
    ending = extensions[0] if extensions else ""  # such as *.{jpg,png}
    paths: list[Path] = []
    for head in _alternatives(pattern.removesuffix(ending)):
        names = [head + tail for tail in _alternatives(ending)]
        if not (found := [path for name in names for path in _glob(Path(name).expanduser())]):
            raise InputError(f"{head}{ending} does not exist: check the path.")
        paths += found
    return paths


def expand_remote(pattern: str) -> list[Url]:
    """Return the shards or Parquet files that a URL names, as `expand` does for a path."""
    return [file for address in _alternatives(pattern) for file in expand_url(Url(address))]


def _alternatives(pattern: str) -> list[str]:
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError:  # unbalanced braces
        return [pattern]


def _glob(pattern: Path) -> list[Path]:
    """Return the sorted matches of a glob, in which `**` stands for any number of folders.

    Below `**`, folders are listed by `find_files`. Python's own recursive glob would follow links
    in circles, and enter system folders and exports.
    """
    parts = Path(re.sub(r"\*\*(?=[^*/\\])", "**/*", str(pattern))).parts  # **.jpg is **/*.jpg
    if "**" not in parts:
        return [Path(name) for name in sorted(glob.glob(str(pattern)))]  # noqa: PTH207
    start = parts.index("**")
    top = Path(*parts[:start])
    return [
        folder / key
        for folder in ([top] if top.exists() else _glob(top))
        if folder.is_dir()
        for key in find_files(folder)[0]
        if _matches(key.split("/"), parts[start:])
    ]


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Return whether a path, or one of its folders, matches a glob. Both are split into names."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatch(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
