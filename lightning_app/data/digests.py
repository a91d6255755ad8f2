"""The hashes of image files, stored so that a rerun need not read an unchanged file."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from lightning_app.data.cache_table import CacheTable
from lightning_app.data.folder import read_deferred
from lightning_app.data.images import Sample
from lightning_app.data.images.identity import picture_id
from lightning_app.data.images.sample import Stamp, stamp_of
from lightning_app.data.sources import Source

FORMAT_VERSION = 1  # Raise it when `Sample.digest` or the fields of `Stamp` change.
_FILES = "files (path BLOB PRIMARY KEY, stamp TEXT, digest BLOB, picture TEXT) WITHOUT ROWID"
_PICTURES = "pictures (picture TEXT PRIMARY KEY, digest BLOB) WITHOUT ROWID"
_BATCH_SIZE = 64


class Hashes(NamedTuple):
    """The two hashes of an image file."""

    digest: bytes  # of all its bytes, for the caches
    picture: str  # of its picture without the metadata, for the user's decisions


def hashes_of(sample: Sample) -> Hashes:
    """Hash a sample that holds its bytes."""
    return Hashes(sample.digest(), picture_id(sample.data))


def unchanged_files(root: Path | None, keys: Iterable[str]) -> dict[str, Hashes]:
    """Return the stored hashes of the files below `root` that are unchanged. None is read."""
    if root is None:
        return {}
    prefix = str(root.absolute()).removesuffix(os.sep) + os.sep  # Joining `Path`s is slow.
    return DigestMemo().get({key: stamp_of(prefix + key.replace("/", os.sep)) for key in keys})


def pictures_in(source: Source) -> dict[str, str]:
    """Return the picture of each image file by key. Only new and changed files are read."""
    memo, pictures = DigestMemo(), {}
    samples = iter(tqdm(source.deferred().read(), "Checking the images", len(source), delay=2))
    while batch := list(islice(samples, _BATCH_SIZE)):
        known, new = memo.get({sample.key: sample.stamp for sample in batch}), []
        for sample in batch:
            if sample.picture or sample.key in known:
                pictures[sample.key] = sample.picture or known[sample.key].picture
            elif (sample := read_deferred(sample)).data:
                new.append((sample.stamp, hashes := hashes_of(sample)))
                pictures[sample.key] = hashes.picture
        memo.put(new if source.root else [])
    return pictures


class DigestMemo:
    """Stores each file's latest hashes, with the stamp that it had then."""

    def __init__(self) -> None:
        file = f"hashes-v{FORMAT_VERSION}.sqlite"
        self._files, self._pictures = CacheTable(file, _FILES), CacheTable(file, _PICTURES)

    def get(self, stamps: Mapping[str, Stamp | None]) -> dict[str, Hashes]:
        """Return the hashes of those files that still have their stored stamp, by key."""
        wanted = {key: _columns(stamp) for key, stamp in stamps.items() if stamp}
        rows = self._files.get(path for path, _ in wanted.values()) if wanted else {}
        return {
            key: Hashes(*rows[path][1:])
            for key, (path, stamp) in wanted.items()
            if path in rows and rows[path][0] == stamp
        }

    def put(self, files: Sequence[tuple[Stamp | None, Hashes]]) -> None:
        """Store hashes, and the stamps taken before reading those files that have not changed."""
        unchanged = [(it, hashes) for it, hashes in files if it and stamp_of(it.path) == it]
        self._files.put([(*_columns(stamp), *hashes) for stamp, hashes in unchanged])
        self._pictures.put([(hashes.picture, hashes.digest) for _, hashes in files])

    def digests_of(self, pictures: Collection[str]) -> dict[str, bytes]:
        """Return the digest of a file that held each picture, even if it is gone now."""
        return {picture: digest for picture, (digest,) in self._pictures.get(pictures).items()}


def _columns(stamp: Stamp) -> tuple[bytes, str]:
    """A path need not be valid Unicode, and an inode may not fit SQLite's integers."""
    return os.fsencode(stamp.path), repr(stamp[1:])
