"""The small pictures that live inside a report, cached by image content."""

import base64
import io
import os
import sqlite3
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.files import cache_database, cache_folder

Fetch = Callable[[Collection[str]], Iterable[Sample]]

FORMAT_VERSION = 1  # It covers the side and the quality too.
_SIDE, _QUALITY = 192, 65
_URI = "data:image/jpeg;base64,"
_BATCH = 32  # files in memory at a time
_MOST_THREADS = 4
_TABLES = (
    "thumbnails (digest BLOB PRIMARY KEY, jpeg BLOB)",
    "files (stamp BLOB PRIMARY KEY, digest BLOB)",
)


def thumbnails(fetch: Fetch, keys: Collection[str], root: Path | None = None) -> dict[str, str]:
    """A data URI for each key. An image that has become unreadable is left out.

    With `root`, the images' folder, a file that has not changed is not even read again.
    """
    stamps = {key: _stamp(root / key) if root else None for key in keys}
    with cache_database(cache_folder() / f"thumbnails-v{FORMAT_VERSION}.sqlite", *_TABLES) as db:
        query = "SELECT jpeg FROM files JOIN thumbnails USING (digest) WHERE stamp = ?"
        jpegs = {key: row[0] for key in keys for row in db.execute(query, [stamps[key]])}
        unknown = [key for key in keys if key not in jpegs]
        samples = iter(tqdm(fetch(unknown), "Making thumbnails", len(unknown), delay=2))
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
            while batch := list(islice(samples, _BATCH)):
                jpegs |= _by_content(batch, stamps, db, threads)
    return {key: _URI + base64.b64encode(jpeg).decode() for key, jpeg in jpegs.items()}


def _by_content(
    batch: list[Sample],
    stamps: Mapping[str, bytes | None],
    db: sqlite3.Connection,
    threads: ThreadPoolExecutor,
) -> dict[str, bytes]:
    digests = list(threads.map(Sample.digest, batch))
    query = f"SELECT digest, jpeg FROM thumbnails WHERE digest IN ({','.join('?' * len(batch))})"
    known = dict(db.execute(query, digests))
    pairs = list(zip(batch, digests, strict=True))
    new = {digest: sample for sample, digest in pairs if digest not in known}
    shrunk = zip(new, threads.map(_shrink, new.values()), strict=True)
    made = {digest: jpeg for digest, jpeg in shrunk if jpeg}
    known |= made
    readable = {sample.key: digest for sample, digest in pairs if digest in known}
    files = [(stamps[key], digest) for key, digest in readable.items() if stamps[key]]
    with db:
        db.executemany("INSERT OR IGNORE INTO thumbnails VALUES (?, ?)", made.items())
        db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?)", files)
    return {key: known[digest] for key, digest in readable.items()}


def _stamp(path: Path) -> bytes | None:
    """What changes whenever the file does, even if a tool puts its modification time back."""
    try:
        facts = path.stat()
    except OSError:
        return None
    return ascii((path.absolute(), facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)).encode()


def _shrink(sample: Sample) -> bytes | None:
    try:
        image = sample.decode(at_least=_SIDE)
    except UnreadableImageError:
        return None
    image.thumbnail((_SIDE, _SIDE))
    image.save(buffer := io.BytesIO(), "JPEG", quality=_QUALITY, optimize=True, comment=b"")
    return buffer.getvalue()
