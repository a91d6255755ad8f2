"""The hashes of image files, stored so that a rerun need not read an unchanged file."""

import os
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from sqlite3 import Connection
from typing import NamedTuple

from tqdm import tqdm

from lightning_app.data.folder import read_deferred
from lightning_app.data.images import Sample
from lightning_app.data.images.identity import picture_id
from lightning_app.data.images.sample import Stamp, stamp_of
from lightning_app.data.sources import Source
from lightning_app.files import cache_database, cache_folder

FORMAT_VERSION = 1  # Raise it when `Sample.digest` or the fields of `Stamp` change.
_TABLES = (
    "files (path BLOB PRIMARY KEY, stamp TEXT, digest BLOB, picture TEXT) WITHOUT ROWID",
    "pictures (picture TEXT PRIMARY KEY, digest BLOB) WITHOUT ROWID",
)
_BATCH_SIZE = 64


class Hashes(NamedTuple):
    """The two hashes of an image file."""

    digest: bytes  # of all its bytes, for the caches
    picture: str  # of its picture without the metadata, for the user's decisions


def hashes_of(sample: Sample) -> Hashes:
    """Hash a sample that holds its bytes."""
    return Hashes(sample.digest(), picture_id(sample.data))


def pictures_in(source: Source) -> dict[str, str]:
    """Return the picture of each image file by key. Only new and changed files are read."""
    memo, pictures = DigestMemo(), {}
    samples = iter(tqdm(source.deferred().read(), "Checking the images", len(source), delay=2))
    while batch := list(islice(samples, _BATCH_SIZE)):
        known, new = memo.get([sample.stamp for sample in batch if sample.stamp]), []
        for sample in batch:
            if sample.picture:
                pictures[sample.key] = sample.picture
            elif sample.stamp in known:
                pictures[sample.key] = known[sample.stamp].picture
            elif (sample := read_deferred(sample)).data:
                new.append((sample.stamp, hashes := hashes_of(sample)))
                pictures[sample.key] = hashes.picture
        memo.put(new if source.root else [])
    return pictures


class DigestMemo:
    """Stores each file's latest hashes, with the stamp that it had then, in one SQLite file."""

    def __init__(self) -> None:
        self.path = cache_folder() / f"hashes-v{FORMAT_VERSION}.sqlite"

    def get(self, stamps: Sequence[Stamp]) -> dict[Stamp, Hashes]:
        """Return the hashes of those files that still have their stored stamp."""
        if not stamps:
            return {}
        with self._open() as db:
            db.execute("BEGIN")  # Take the lock once for all the queries.
            query = "SELECT digest, picture FROM files WHERE path = ? AND stamp = ?"
            rows = {stamp: db.execute(query, _key(stamp)).fetchone() for stamp in stamps}
        return {stamp: Hashes(*row) for stamp, row in rows.items() if row}

    def put(self, files: Sequence[tuple[Stamp | None, Hashes]]) -> None:
        """Store hashes, and the stamps taken before reading those files that have not changed."""
        if files:
            rows = [(*_key(it), *hashes) for it, hashes in files if it and stamp_of(it.path) == it]
            pictures = [(hashes.picture, hashes.digest) for _, hashes in files]
            with self._open() as db:
                db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)", rows)
                db.executemany("INSERT OR REPLACE INTO pictures VALUES (?, ?)", pictures)

    def digests_of(self, pictures: Collection[str]) -> dict[str, bytes]:
        """Return the digest of a file that held each picture, even if it is gone now."""
        with self._open() as db:
            query = "SELECT digest FROM pictures WHERE picture = ?"
            return {it: digest for it in pictures for (digest,) in db.execute(query, [it])}

    def _open(self) -> AbstractContextManager[Connection]:
        return cache_database(self.path, *_TABLES)


def _key(stamp: Stamp) -> tuple[bytes, str]:
    """A path need not be valid Unicode, and an inode may not fit SQLite's integers."""
    return os.fsencode(stamp.path), repr(stamp[1:])
