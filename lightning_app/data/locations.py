"""What shards and Parquet files have in common, whether they are local or remote."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path, PurePosixPath
from typing import TypeVar

from tqdm import tqdm

from lightning_app.data.metadata import CLASS_NAMES_FILE, MAX_METADATA_BYTES
from lightning_app.data.remote import RemoteFile, UnavailableInputError
from lightning_app.taxonomy.class_names import plain_class_list

Location = Path | RemoteFile
_CONNECTIONS = 8

T = TypeVar("T")


def by_name(files: Sequence[Location]) -> dict[str, Location]:
    """Return the distinct files, by the names with which their images' keys start.

    That is the file name or, if two are the same, the path relative to the common folder. Of URLs
    that differ only in their query, the later ones get the suffix `~2`, `~3` and so on.
    """
    distinct: list[Location] = list(
        dict.fromkeys(Path(os.path.abspath(f)) if isinstance(f, Path) else f for f in files)  # noqa: PTH100
    )
    names = [file.name for file in distinct]
    if len(set(names)) < len(names):
        names = _relative_paths(distinct)
    named, seen = {}, Counter[str]()
    for name, file in zip(names, distinct, strict=True):
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name}~{seen[name]}"] = file
    return named


def omitted_folders(named: Mapping[str, Location]) -> dict[str, tuple[str, ...]]:
    """Return, for each file that `by_name` named, the folders that its name leaves out.

    They start below the common folder: `train/0.tar` beside `test/1.tar` gives `("train",)`.
    """
    paths = _relative_paths(list(named.values()))
    return {
        name: PurePosixPath(path).parent.parts
        for name, path in zip(named, paths, strict=True)
        if "/" not in name
    }


def full_path(file: Location) -> PurePosixPath:
    """Return a file's absolute path, or its URL's host and path."""
    return PurePosixPath("/", file.as_posix()) if isinstance(file, Path) else file.url.path


def _relative_paths(files: Sequence[Location]) -> list[str]:
    """Return each file's path from the common folder."""
    paths = list(map(full_path, files))
    shared = posixpath.commonpath([path.parent for path in paths])
    return [str(path).removeprefix(shared).lstrip("/") for path in paths]


def map_files(function: Callable[[Location], T], files: Collection[Location]) -> list[T]:
    """Apply `function` to each file, with a progress bar. Remote files are read concurrently."""
    if all(isinstance(file, Path) for file in files):
        return list(map(function, tqdm(files, "Indexing", delay=2)))
    # Unlike an executor, this pool does not wait for the other files after an error or Ctrl-C.
    with ThreadPool(_CONNECTIONS) as pool:
        return list(tqdm(pool.imap(function, files), "Indexing", len(files), delay=2))


def read_class_names(file: Location) -> list[str]:
    """Return the names of the class list in the file's folder or the one above, if it has one."""
    text = _read_class_list(file).decode("utf-8-sig", "replace")
    return plain_class_list([line.strip() for line in re.split(r"\r\n?|\n", text)])


def _read_class_list(file: Location) -> bytes:
    levels = 2 + sum("=" in name for name in full_path(file).parent.parts)  # as in `label=0/`
    if isinstance(file, Path):
        paths = (folder / CLASS_NAMES_FILE for folder in file.parents[:levels])
        return next((path.read_bytes() for path in paths if path.is_file()), b"")
    for levels_up in range(levels):
        remote = RemoteFile(file.url.beside(CLASS_NAMES_FILE, levels_up))
        with suppress(UnavailableInputError), remote.open() as stream:
            data = stream.read(MAX_METADATA_BYTES)
            # Some servers answer any path with a web page, or with the file that the query names.
            if not data.lstrip().startswith(b"<") and b"\0" not in data:
                return data
    return b""
