"""What `IMAGES` means: a folder of images, a folder of shards, or shards by name or pattern."""

import glob
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from braceexpand import braceexpand

from lightning_app.datamodules.demo import demo_shard
from lightning_app.datamodules.folder import ImageFolder, find_files
from lightning_app.datamodules.shards import Shards
from lightning_app.errors import InputError
from lightning_app.images import OTHER_PHOTOS, SUFFIXES, Sample


class Source(Protocol):
    def read(self, part: int = 0, parts: int = 1, seed: int | None = None) -> Iterator[Sample]:
        """Samples n·part//parts up to n·(part + 1)//parts, after a shuffle if `seed` is given."""

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        """The samples that have these keys."""

    def __len__(self) -> int:
        """The number of samples, readable or not."""


def open_source(images: str | Sequence[str] | None) -> Source:
    """`None` is the demo."""
    if images is None:
        return Shards([demo_shard()])
    patterns = [images] if isinstance(images, str) else images
    paths = [path for pattern in patterns for path in _expand(pattern)]
    if len(paths) == 1 and paths[0].is_dir():
        return _open_folder(paths[0])
    for path in paths:
        if path.is_dir() or path.suffix.lower() != ".tar":
            raise InputError(f"{path} is not a .tar shard: name one folder of images, or shards.")
    return Shards(paths)


def _expand(pattern: str) -> list[Path]:
    if Path(pattern).expanduser().exists():
        return [Path(pattern).expanduser()]
    paths: list[Path] = []
    try:
        names = list(braceexpand(pattern, escape=False))
    except ValueError:  # unbalanced braces
        names = [pattern]
    for name in names:
        found = sorted(glob.glob(str(Path(name).expanduser())))  # noqa: PTH207
        if not found:
            raise InputError(f"{name} does not exist: check the path.")
        paths += map(Path, found)
    return paths


def _open_folder(folder: Path) -> Source:
    files, unreadable = find_files(folder)
    images = [key for key in files if Path(key).suffix[1:].lower() in SUFFIXES | OTHER_PHOTOS]
    if images:
        return ImageFolder(folder, images + unreadable)
    if shards := [folder / key for key in files if key.lower().endswith(".tar")]:
        return Shards(shards)
    raise InputError(
        f"No images in {folder}: none of its {len(files)} files ends in "
        f".{', .'.join(sorted(SUFFIXES))} or .tar. Name a folder that holds some."
    )
