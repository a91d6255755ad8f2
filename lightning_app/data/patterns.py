"""Expansion of globs, brace patterns and remote folders into paths and URLs."""

import glob
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from braceexpand import braceexpand

from lightning_app.data.folder import find_files
from lightning_app.data.images.formats import PARQUET_SUFFIXES, SHARD_SUFFIXES, SUFFIXES, suffix_of
from lightning_app.data.remote import Url, with_retries
from lightning_app.errors import InputError
from lightning_app.files import user_path

_MAX_HTTP_DEPTH = 4  # The links of index pages may lead in circles.


def expand(pattern: str) -> list[Path]:
    """Return the paths that a glob or brace pattern matches. An existing path is kept as is.

    Every alternative must match something. Of extensions such as `*.{jpg,png}`, one is enough.
    """
    if (path := user_path(pattern)).exists():
        return [path]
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
        if not (found := [path for name in names for path in _glob(user_path(name))]):
            raise InputError(f"{head}{ending} does not exist: check the path.")
        paths += found
    return paths


def expand_remote(pattern: str) -> list[Url]:
    """Return the shards or Parquet files that a URL names, as `expand` does for a path."""
    return [file for address in _alternatives(pattern) for file in _expand_url(Url(address))]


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
    if pattern.exists():
        return [pattern]
    parts = Path(re.sub(r"\*\*(?=[^*/\\])", "**/*", str(pattern))).parts  # **.jpg is **/*.jpg
    if "**" not in parts:
        # The folders that exist are not a pattern, even if they are called `Trip [2024]`.
        top = next(filter(Path.exists, pattern.parents), pattern.parent)
        names = glob.glob(str(pattern.relative_to(top)), root_dir=top)  # noqa: PTH207
        return [top / name for name in sorted(names)]
    start = parts.index("**")
    return [
        folder / key
        for folder in _glob(Path(*parts[:start]))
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


def _expand_url(url: Url) -> list[Url]:
    """Return the shards in a remote folder or glob or, if it has none, its Parquet files.

    The URL of a file is returned as is, without checking that it exists.
    """
    path = str(url).partition("://")[2].partition("/")[2]
    is_glob = bool(re.search(r"[*\[]", path)) or ("?" in url.address and not url.is_http)
    if not is_glob and url.name.lower().endswith(SHARD_SUFFIXES + PARQUET_SUFFIXES):
        return [url]
    if suffix_of(url.name) in SUFFIXES:
        raise InputError(
            f"Only shards and Parquet files are read from URLs: download {url}, or pack the images."
        )
    if url.is_http and not is_glob and url.split_query()[1] and not path.endswith("/"):
        return [url]  # such as download?id=7
    found = with_retries(url, lambda: _list(url, is_glob))
    for suffixes in (SHARD_SUFFIXES, PARQUET_SUFFIXES):
        files = [file for file in found if file.name.lower().endswith(suffixes)]
        if files := [file for file in files if not file.name.startswith(".")]:
            return files
    raise InputError(
        f"Found no shards or Parquet files at {url}: check the URL or, if the server lists no "
        "files, name them as in {000..099}.tar."
    )


def _list(url: Url, is_glob: bool) -> list[Url]:
    """Return the sorted files that match a glob, or that are below a folder."""
    base, query = url.split_query()
    system, path = Url(base).file_system(decompress=True)
    if url.is_http:
        pattern = path if is_glob else f"{path.rstrip('/')}/**"
        return [Url(name + query) for name in sorted(_glob_pages(system, pattern))]
    system.invalidate_cache()
    names = system.glob(path) if is_glob else system.find(path)
    # A listed path lacks the protocol and, for some stores, the host and the user.
    top, address = (_fixed_folder(text) if is_glob else text.rstrip("/") for text in (path, base))
    return [Url(address + name.removeprefix(top)) for name in sorted(names)]


def _glob_pages(system: Any, pattern: str) -> set[str]:
    """Return the links of a server's index pages that match a glob.

    fsspec's own glob would take a page that fails to load for an empty folder.
    """
    from fsspec.utils import glob_translate

    top = _fixed_folder(pattern)
    glob = pattern.removeprefix(f"{top}/")
    folders, links = {f"{top}/"}, set[str]()
    for _ in range(_MAX_HTTP_DEPTH if "**" in glob else glob.count("/") + 1):
        found = {
            link.replace("/./", "/")
            for folder in folders
            for link in system.ls(folder, detail=False)
            if link.startswith(folder) and link != folder and not re.search(r"[?#]|/\.\./", link)
        }
        folders = {link for link in found - links if link.endswith("/")}
        links |= found
    matches = re.compile(glob_translate(glob)).match
    return {link for link in links if matches(link.removeprefix(f"{top}/"))}


def _fixed_folder(pattern: str) -> str:
    """Return the folder in which a glob's first wildcard is."""
    return re.split(r"[*?]|(?<!//)\[", pattern)[0].rpartition("/")[0]
