"""A folder of image files, at any depth."""

import os
import random
import re
import stat
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.images.formats import (
    HEAD,
    MAX_BYTES,
    SUFFIXES,
    TOO_MANY_BYTES,
    format_of,
    suffix_of,
    why_no_image,
)
from lightning_app.files import EXPORT_MARKER

_LITTER = re.compile(
    r"\..*|@eaDir|@Recycle|@Recently-Snapshot|#recycle|#snapshot|\$RECYCLE\.BIN|__MACOSX|Icon\r"
    r"|(eh)?thumbs\.db|desktop\.ini|System Volume Information|lost\+found|.*\.(lrdata|xmp)",
    re.IGNORECASE | re.DOTALL,
)
_SIDECARS = {"aae", "cls", "dop", "json", "pp3", "txt"}
_RESULTS = {"catalogue.npz", "categories.csv", "config.yaml", "images.csv", "metrics.json"}
_RESULTS |= {"failures.csv", "report.html", "skipped.csv", "tags.jsonl"}


@dataclass(frozen=True)
class ImageFolder:
    """An image's key is its path below `root`. Its label is the name of its sub-folder, if any.

    Files that are no images have keys too, so that they come out as skipped.
    """

    root: Path
    keys: list[str]

    def read(self, part: int = 0, parts: int = 1, seed: int | None = None) -> Iterator[Sample]:
        keys = self.keys if seed is None else random.Random(seed).sample(self.keys, len(self))
        return self.fetch(keys[len(self) * part // parts : len(self) * (part + 1) // parts])

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        return map(self._load, keys)

    def __len__(self) -> int:
        return len(self.keys)

    def _load(self, key: str) -> Sample:
        path = self.root / key
        try:
            return Sample(key, _image_bytes(path), label=Path(key).parent.name or None)
        except UnreadableImageError as error:
            return Sample(key, error=str(error))
        except MemoryError:
            return Sample(key, error="there is not enough memory to read it")
        except OSError as error:
            is_link = isinstance(error, FileNotFoundError) and path.is_symlink()
            return Sample(key, error="the link's target is missing" if is_link else error.strerror)


def find_files(root: Path) -> tuple[list[str], int]:
    """The files and unlistable folders below `root`, sorted, and how many were passed over.

    No folder is entered twice. Links come last, so that a folder goes by its own name if it can.
    """
    real_root = root.resolve()
    keys: list[str] = []
    folders, entered, passed_over = deque([""]), set(real_root.parents), 0
    while folders:
        prefix = folders.popleft()
        if (real := (root / prefix).resolve()) in entered:
            continue
        entered.add(real)
        try:
            with os.scandir(root / prefix) as scan:
                entries = {entry.name: entry for entry in scan}
        except OSError:
            if not prefix:
                raise
            keys.append(prefix.removesuffix("/"))
            continue
        wanted = [] if prefix and EXPORT_MARKER in entries else _wanted(entries)
        passed_over += len(entries) - len(wanted)
        for name in wanted:
            if entries[name].is_symlink() and os.path.isdir(entries[name]):  # noqa: PTH112
                folders.append(f"{prefix}{name}/")
            elif entries[name].is_dir(follow_symlinks=False):
                folders.appendleft(f"{prefix}{name}/")
            else:
                keys.append(prefix + name)
    return sorted(keys), passed_over


def find_named(paths: Sequence[Path]) -> tuple[Path, list[str], int]:
    """The folder that these files and folders share, then as `find_files` for them alone.

    A shell's `*` also names litter and sidecars, but never a hidden file, which must be meant.
    """
    paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    root = Path(os.path.commonpath([path.parent for path in paths]))
    names = set(_wanted({path.name for path in paths}))
    wanted = [path for path in paths if path.name in names or path.name.startswith(".")]
    keys, passed_over = set(), len(paths) - len(wanted)
    for path in wanted:
        below, litter = find_files(path) if path.is_dir() else ([""], 0)
        keys |= {(path / key).relative_to(root).as_posix() for key in below}
        passed_over += litter
    return root, sorted(keys), passed_over


def _wanted(names: Collection[str]) -> list[str]:
    """Without hidden files, system litter, the images' sidecars and the results of a run."""
    stems = {name.partition(".")[0] for name in names if suffix_of(name) in SUFFIXES}
    return sorted(
        name
        for name in names
        if not _LITTER.fullmatch(name)
        and name not in _RESULTS
        and not (suffix_of(name) in _SIDECARS and name.partition(".")[0] in stems)
    )


def _image_bytes(path: Path) -> bytes:
    """Reads no more than the first bytes of what is no image, or is too large."""
    facts = path.stat()
    # Opening a pipe or a device may wait for ever. A folder is here as it cannot be opened.
    if not stat.S_ISREG(facts.st_mode) and not stat.S_ISDIR(facts.st_mode):
        raise UnreadableImageError("not a regular file")
    with path.open("rb") as file:
        if not facts.st_size:
            raise UnreadableImageError("the file is empty")
        suffix = suffix_of(path.name)
        if suffix not in SUFFIXES and not format_of(file.read(HEAD)):
            raise UnreadableImageError(why_no_image(suffix))
        if facts.st_size > MAX_BYTES:
            raise UnreadableImageError(TOO_MANY_BYTES)
        file.seek(0)
        return file.read(facts.st_size)
