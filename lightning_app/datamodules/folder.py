"""A folder of image files, at any depth."""

import os
import random
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from lightning_app.images import OTHER_PHOTOS, Sample

_LITTER = {"@eaDir", "__MACOSX", "$RECYCLE.BIN", "#recycle"}


@dataclass(frozen=True)
class ImageFolder:
    """An image's key is its path below `root`. Its label is the name of its sub-folder, if any."""

    root: Path
    keys: list[str]

    def read(self, part: int = 0, parts: int = 1, seed: int | None = None) -> Iterator[Sample]:
        keys = self.keys if seed is None else random.Random(seed).sample(self.keys, len(self))
        return self.fetch(keys[len(self) * part // parts : len(self) * (part + 1) // parts])

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        for key in keys:
            path = self.root / key
            try:
                if (suffix := path.suffix[1:].lower()) in OTHER_PHOTOS:
                    yield Sample(key, error=f".{suffix} is not supported: convert it to JPEG")
                elif path.is_fifo():  # Reading it would wait for ever.
                    yield Sample(key, error="not a regular file")
                else:
                    yield Sample(key, path.read_bytes(), label=Path(key).parent.name or None)
            except OSError as error:
                yield Sample(key, error=error.strerror)

    def __len__(self) -> int:
        return len(self.keys)


def find_files(root: Path) -> tuple[list[str], list[str]]:
    """The files below `root`, and the folders that cannot be listed, as sorted relative paths.

    Hidden files and system litter are passed over. Links are followed, but no folder is entered
    twice.
    """
    files: list[Path] = []
    errors: list[OSError] = []
    entered = set()
    for folder, children, names in os.walk(root, onerror=errors.append, followlinks=True):
        if (real := Path(folder).resolve()) in entered:
            children.clear()
            continue
        entered.add(real)
        children[:] = sorted(filter(_is_wanted, children))
        files += (Path(folder, name) for name in filter(_is_wanted, names))

    def keys(paths: list[Path]) -> list[str]:
        return sorted(path.relative_to(root).as_posix() for path in paths)

    return keys(files), keys([Path(error.filename) for error in errors])


def _is_wanted(name: str) -> bool:
    return not name.startswith(".") and name not in _LITTER
