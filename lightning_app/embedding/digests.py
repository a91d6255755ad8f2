"""The digests of image files, stored so that a rerun need not read and hash an unchanged file."""

import os
from collections.abc import Mapping, Sequence

from lightning_app.data.images.stamp import Stamp, stamp_of
from lightning_app.files import cache_database, cache_folder

FORMAT_VERSION = 2  # Raise it when `Sample.digest` or the fields of `Stamp` change.
_TABLE = "files (path BLOB PRIMARY KEY, stamp TEXT, digest BLOB) WITHOUT ROWID"


class DigestMemo:
    """Stores each file's latest digest, with the stamp that it had then, in one SQLite file."""

    def __init__(self) -> None:
        self.path = cache_folder() / f"files-v{FORMAT_VERSION}.sqlite"

    def get(self, stamps: Sequence[Stamp]) -> dict[Stamp, bytes]:
        """Return the digests of those files that still have their stored stamp."""
        if not stamps:
            return {}
        with cache_database(self.path, _TABLE) as db:
            db.execute("BEGIN")  # Take the lock once for all the queries.
            query = "SELECT digest FROM files WHERE path = ? AND stamp = ?"
            rows = {stamp: db.execute(query, _key(stamp)).fetchone() for stamp in stamps}
        return {stamp: row[0] for stamp, row in rows.items() if row}

    def put(self, digests: Mapping[Stamp, bytes]) -> None:
        """Store digests by stamps taken before reading. Skip files that have changed since."""
        rows = [
            (*_key(stamp), digest)
            for stamp, digest in digests.items()
            if stamp_of(stamp.path) == stamp
        ]
        if rows:
            with cache_database(self.path, _TABLE) as db:
                db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", rows)


def _key(stamp: Stamp) -> tuple[bytes, str]:
    """A path need not be valid Unicode, and an inode may not fit SQLite's integers."""
    return os.fsencode(stamp.path), repr(stamp[1:])
