"""Thumbnails for reports and for finding blank frames, cached by image content."""

import base64
import io
import sqlite3
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import imagecodecs
from PIL import Image
from tqdm import tqdm

from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.images.contents import is_uniform
from lightning_app.data.sources import Source
from lightning_app.files import cache_database, cache_folder
from lightning_app.hardware import usable_cores

Fetch = Callable[[Collection[str]], Iterable[Sample]]

FORMAT_VERSION = 1  # Also increase it when the side or the quality changes.
_DIGEST_VERSION = 2  # Increase it when `Sample.digest` changes.
_SIDE, _QUALITY = 192, 65
_JPEG_ERROR = 2  # the grey levels by which compression may vary one colour
_URI_PREFIX = "data:image/jpeg;base64,"
_BATCH_SIZE = 32  # files in memory at a time
_MAX_THREADS = 4
_TABLES = (
    "thumbnails (digest BLOB PRIMARY KEY, jpeg BLOB)",
    "files (stamp BLOB PRIMARY KEY, digest BLOB)",
)


def thumbnails(fetch: Fetch, keys: Collection[str], root: Path | None = None) -> dict[str, str]:
    """Return a JPEG data URI for each key. Images that can no longer be read are left out.

    Args:
        fetch: Reads samples by key.
        keys: The images to make thumbnails of.
        root: The images' folder, if any. With it, unchanged files are not read again.
    """
    stamps = {key: _stamp(root / key) if root else None for key in keys}
    with cache_database(cache_folder() / f"thumbnails-v{FORMAT_VERSION}.sqlite", *_TABLES) as db:
        query = "SELECT jpeg FROM files JOIN thumbnails USING (digest) WHERE stamp = ?"
        jpegs = {key: row[0] for key in keys for row in db.execute(query, [stamps[key]])}
        unknown = [key for key in keys if key not in jpegs]
        samples = iter(tqdm(fetch(unknown), "Making thumbnails", len(unknown), delay=2))
        with ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS)) as threads:
            while batch := list(islice(samples, _BATCH_SIZE)):
                jpegs |= _get_or_make(batch, stamps, db, threads)
    return {key: _URI_PREFIX + base64.b64encode(jpeg).decode() for key, jpeg in jpegs.items()}


def uniform_images(source: Source, keys: Collection[str]) -> list[str]:
    """Return the keys whose thumbnails are of one colour. A cached image is not decoded again."""
    found = thumbnails(source.fetch, keys, source.root)
    jpegs = {key: base64.b64decode(uri.removeprefix(_URI_PREFIX)) for key, uri in found.items()}
    pixels = {key: imagecodecs.jpeg8_decode(jpeg) for key, jpeg in jpegs.items()}
    return [key for key, it in pixels.items() if is_uniform(Image.fromarray(it), _JPEG_ERROR)]


def _get_or_make(
    batch: list[Sample],
    stamps: Mapping[str, bytes | None],
    db: sqlite3.Connection,
    threads: ThreadPoolExecutor,
) -> dict[str, bytes]:
    """Return a batch's thumbnails by key, making and caching those whose hash is not cached."""
    digests = list(threads.map(Sample.digest, batch))
    query = f"SELECT digest, jpeg FROM thumbnails WHERE digest IN ({','.join('?' * len(batch))})"
    known = dict(db.execute(query, digests))
    pairs = list(zip(batch, digests, strict=True))
    new = {digest: sample for sample, digest in pairs if digest not in known}
    thumbnails_made = zip(new, threads.map(_make_thumbnail, new.values()), strict=True)
    made = {digest: jpeg for digest, jpeg in thumbnails_made if jpeg}
    known |= made
    readable = {sample.key: digest for sample, digest in pairs if digest in known}
    files = [(stamps[key], digest) for key, digest in readable.items() if stamps[key]]
    with db:
        db.executemany("INSERT OR IGNORE INTO thumbnails VALUES (?, ?)", made.items())
        db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?)", files)
    return {key: known[digest] for key, digest in readable.items()}


def _stamp(path: Path) -> bytes | None:
    """Return a value that changes whenever the file does, even if its mtime is restored."""
    try:
        info = path.stat()
    except OSError:
        return None
    stamp = _DIGEST_VERSION, path.absolute(), info.st_size, info.st_mtime_ns, info.st_ctime_ns
    return ascii(stamp).encode()


def _make_thumbnail(sample: Sample) -> bytes | None:
    try:
        image = sample.decode(at_least=_SIDE)
    except UnreadableImageError:
        return None
    image.thumbnail((_SIDE, _SIDE))
    image.save(buffer := io.BytesIO(), "JPEG", quality=_QUALITY, optimize=True, comment=b"")
    return buffer.getvalue()
