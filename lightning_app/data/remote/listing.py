"""Expansion of remote folders and globs into files."""

import re
from typing import Any

from lightning_app.data.images.formats import PARQUET_SUFFIXES, SHARD_SUFFIXES, SUFFIXES, suffix_of
from lightning_app.data.remote.retries import with_retries
from lightning_app.data.remote.urls import Url
from lightning_app.errors import InputError

_CONTAINERS = SHARD_SUFFIXES + PARQUET_SUFFIXES
_MAX_HTTP_DEPTH = 4  # The links of index pages may lead in circles.


def expand_url(url: Url) -> list[Url]:
    """Return the shards in a remote folder or glob or, if it has none, its Parquet files.

    The URL of a file is returned as is, without checking that it exists.
    """
    path = str(url).partition("://")[2].partition("/")[2]
    is_glob = bool(re.search(r"[*\[]", path)) or ("?" in url.address and not url.is_http)
    if not is_glob and url.name.lower().endswith(_CONTAINERS):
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
