"""Opening a source from the `IMAGES` argument."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lightning_app.data import embedding_rows
from lightning_app.data.base import Source
from lightning_app.data.demo import demo_shard
from lightning_app.data.folder import ImageFolder, find_files, find_named
from lightning_app.data.images.formats import SUFFIXES, suffix_of
from lightning_app.data.layouts import annotate, is_subset, open_subset
from lightning_app.data.listed import Listed
from lightning_app.data.locations import Location, map_files
from lightning_app.data.parquet import ParquetImages, is_parquet, rows_with_images
from lightning_app.data.patterns import expand, expand_remote
from lightning_app.data.remote import RemoteFile, is_url
from lightning_app.data.shard_index import Shard
from lightning_app.data.shards import Shards, is_shard
from lightning_app.errors import InputError, first_few

log = logging.getLogger(__name__)

_MAX_LOOSE_IMAGES = 10  # A data set's folder may hold a few pictures for its README.


def open_source(images: str | Sequence[str] | None) -> Source:
    """Open images, shards or Parquet files as a `Source`. None opens the demo.

    `images` are files, folders, globs, brace patterns or URLs. Or they are a public data set's
    subset, as `FOLDER:SUBSET` or by its annotation file, or a NumPy file of embeddings.
    """
    if images is None:
        return Shards([demo_shard()])
    patterns = [images] if isinstance(images, str) else images
    if not patterns:
        raise InputError("The list of images is empty: give at least one file or folder.")
    if any(map(is_url, patterns)):
        return _open_remote(patterns)
    if len(patterns) == 1 and (subset := open_subset(patterns[0])):
        return subset
    if name := next(filter(is_subset, patterns), None):
        raise InputError(f"{name} cannot be read together with other images: pack each first.")
    paths = [path for pattern in patterns for path in expand(pattern)]
    if len(paths) == 1 and paths[0].is_dir():
        return _open_files(str(paths[0]), paths[0], *find_files(paths[0]))
    if len(paths) == 1 and paths[0].suffix.lower() in embedding_rows.SUFFIXES:
        return embedding_rows.EmbeddingRows.load(paths[0])
    if all(path.is_file() and is_shard(path.name) for path in paths):
        return Shards(paths)
    more = f" and {len(paths) - 1:,} more" if paths[1:] else ""
    return _open_files(f"{paths[0]}{more}", *find_named(paths))


def open_collection(images: str | Sequence[str] | None) -> Source:
    """Open a source as `open_source` does, but refuse shards that hold no images."""
    if not len(source := open_source(images)):
        raise InputError(f"No images in {images}: give shards that contain images.")
    return source


def image_files(source: Source) -> dict[str, Path]:
    """Return the path of each of a source's images that is a file of its own, by key."""
    if isinstance(source, ImageFolder):
        return {key: source.root / key for key in source.keys}
    listed = source.images if isinstance(source, Listed) else {}
    return {key: image for key, image in listed.items() if isinstance(image, Path)}


def _open_remote(patterns: Sequence[str]) -> Source:
    """Open shards or Parquet files, of which some are at URLs."""
    files: list[Location] = []
    for pattern in patterns:
        if is_url(pattern):
            files += map(RemoteFile, expand_remote(pattern))
        else:
            root, keys, _ = find_named(expand(pattern))
            if not (keys := list(filter(is_shard, keys)) or list(filter(is_parquet, keys))):
                raise InputError("Loose images cannot be read together with URLs: pack them first.")
            files += [root / key for key in keys]
    tables = [file for file in files if is_parquet(file.name)]
    if 0 < len(tables) < len(files):
        raise InputError("Shards and Parquet files cannot be read together: give only one kind.")
    # Find a missing file now, not after streaming all the others.
    map_files(lambda file: isinstance(file, RemoteFile) and file.info, files)
    source = ParquetImages(files) if tables else Shards(files)
    if not len(source):
        raise InputError(f"No images in {files[0]}: give files that contain images.")
    return source


def _open_files(name: str, folder: Path, keys: list[str], ignored: int) -> Source:
    """Open the listed files as shards, Parquet or images, whichever hold the most images."""
    shards = [folder / key for key in keys if is_shard(key)]
    images = sum(suffix_of(key) in SUFFIXES for key in keys)
    if len(shards) > images or (images <= _MAX_LOOSE_IMAGES and sum(map(_count, shards)) > images):
        _note_loose_images(name, images, len(shards), "shards")
        return Shards(shards)
    tables = [folder / key for key in keys if is_parquet(key)]
    if 0 < images <= _MAX_LOOSE_IMAGES and sum(map(rows_with_images, tables)) > images:
        _note_loose_images(name, images, len(tables), "Parquet files")
        return ParquetImages(tables)
    source = ImageFolder(folder, keys)
    if images or any(sample.data for sample in source.read()):
        return annotate(source)
    if tables:
        return ParquetImages(tables)
    raise InputError(f"No images in {name}: {_no_images_reason(keys, ignored)}")


def _note_loose_images(name: str, images: int, files: int, kind: str) -> None:
    if images:
        log.warning(
            f"Reading the {files:,} {kind} in {name}, and not its {images:,} loose images: move "
            f"the {kind} out to read those."
        )


def _count(archive: Path) -> int:
    """Return the number of images in an archive, or 0 if it is not a readable shard."""
    with suppress(InputError, OSError):
        if archive.is_file():
            return sum(entry.image is not None for entry in Shard(archive).entries())
    return 0


def _no_images_reason(keys: list[str], ignored: int) -> str:
    """Explain why the listed files include no image, for an error message."""
    if not keys and not ignored:
        return "it holds no files. Check the path."
    if not keys:
        return (
            "it holds only hidden files, system files, sidecars, backups, a photo library's "
            "previews or imagetaxa's own results. Give the folder that contains the images."
        )
    counts = Counter(
        f".{suffix}" if suffix else "without an extension" for suffix in map(suffix_of, keys)
    )
    found = first_few(f"{count:,} {kind}" for kind, count in counts.most_common())
    return (
        f"its files ({found}) are not JPEG, PNG, WebP, TIFF, GIF, BMP, HEIC, AVIF, JPEG XL, camera "
        "raw, .tar shards or Parquet. Unpack or convert them first."
    )
