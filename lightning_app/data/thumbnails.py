"""Thumbnails for reports and for finding blank frames, cached by image content."""

import base64
import io
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path

import imagecodecs
from PIL import Image
from tqdm import tqdm

from lightning_app.data.cache_table import CacheTable
from lightning_app.data.digests import unchanged_files
from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.images.contents import is_uniform
from lightning_app.data.sources import Source
from lightning_app.hardware import usable_cores

Fetch = Callable[[Collection[str]], Iterable[Sample]]

FORMAT_VERSION = 1  # Also increase it when the side or the quality changes.
_SIDE, _QUALITY = 192, 65
_JPEG_ERROR = 2  # the grey levels by which compression may vary one colour
_BATCH_SIZE = 32  # files in memory at a time
_MAX_THREADS = 4


def thumbnails(fetch: Fetch, keys: Collection[str], root: Path | None = None) -> dict[str, str]:
    """Return a JPEG data URI for each key. Images that can no longer be read are left out.

    Args:
        fetch: Reads samples by key.
        keys: The images to make thumbnails of.
        root: The images' folder, if any. With it, unchanged files are not read again.
    """
    jpegs = _jpegs(fetch, keys, root).items()
    return {key: f"data:image/jpeg;base64,{base64.b64encode(it).decode()}" for key, it in jpegs}


def uniform_images(source: Source, keys: Collection[str]) -> list[str]:
    """Return the keys whose thumbnails are of one colour. A cached image is not decoded again."""
    jpegs = _jpegs(source.fetch, keys, source.root).items()
    pixels = ((key, imagecodecs.jpeg8_decode(jpeg)) for key, jpeg in jpegs)
    return [key for key, it in pixels if is_uniform(Image.fromarray(it), _JPEG_ERROR)]


def thumbnail_table() -> CacheTable:
    """Return the cache of `small_jpeg`s, by digest."""
    definition = "thumbnails (digest BLOB PRIMARY KEY, jpeg BLOB)"
    return CacheTable(f"thumbnails-v{FORMAT_VERSION}.sqlite", definition)


def small_jpeg(image: Image.Image) -> bytes:
    """Shrink a decoded image in place, and return it as a thumbnail's file."""
    image.thumbnail((_SIDE, _SIDE))
    image.save(buffer := io.BytesIO(), "JPEG", quality=_QUALITY, optimize=True, comment=b"")
    return buffer.getvalue()


def _jpegs(fetch: Fetch, keys: Collection[str], root: Path | None) -> dict[str, bytes]:
    """Return the thumbnails by key, making and caching those that the cache lacks."""
    digests = {key: hashes.digest for key, hashes in unchanged_files(root, keys).items()}
    table = thumbnail_table()
    rows = table.get(digests.values())
    unknown = [key for key in keys if digests.get(key) not in rows]
    samples = iter(tqdm(fetch(unknown), "Making thumbnails", len(unknown), delay=2))
    with ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS)) as threads:
        while batch := list(islice(samples, _BATCH_SIZE)):
            hashed = list(zip(batch, threads.map(Sample.digest, batch), strict=True))
            digests |= {sample.key: digest for sample, digest in hashed}
            rows |= table.get(digest for _, digest in hashed)
            new = {digest: sample for sample, digest in hashed if digest not in rows}
            made = zip(new, threads.map(_make_thumbnail, new.values()), strict=True)
            table.put(readable := [(digest, jpeg) for digest, jpeg in made if jpeg])
            rows |= {digest: [jpeg] for digest, jpeg in readable}
    return {key: rows[digest][0] for key, digest in digests.items() if digest in rows}


def _make_thumbnail(sample: Sample) -> bytes | None:
    with suppress(UnreadableImageError):
        return small_jpeg(sample.decode(at_least=_SIDE))
    return None
