"""An index of the samples' byte ranges in a tar shard. It is built once and then cached."""

import gzip
import hashlib
import json
import os
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from lightning_app.data.images.formats import SUFFIXES, suffix_of
from lightning_app.errors import InputError
from lightning_app.files import cache_folder, write_atomic

FORMAT_VERSION = 1
_METADATA_SUFFIXES = ("txt", "json", "cls")  # in order of priority for the caption and label
_MAX_HEADER_BYTES = 1 << 20


class Entry(NamedTuple):
    """The location of one sample's image and metadata files in a shard."""

    key: str
    image: tuple[int, int] | None  # offset and size
    metadata: list[tuple[int, int, str]]  # offset, size and suffix


@dataclass(frozen=True)
class Shard:
    """A tar file, which may be gzip-compressed, and its cached index."""

    path: Path

    @property
    def is_compressed(self) -> bool:
        return suffix_of(self.path.name) != "tar"

    @contextmanager
    def open(self) -> Iterator[IO[bytes] | gzip.GzipFile]:
        """Open the uncompressed tar stream. A damaged archive raises `InputError`."""
        try:
            with gzip.open(self.path) if self.is_compressed else self.path.open("rb") as file:
                yield file
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise InputError(
                f"The shard {self.path} is truncated or damaged ({error}): copy or pack it again."
            ) from error

    def count(self) -> int:
        """Return the number of samples."""
        return int(self._index_line(1))

    def entries(self) -> list[Entry]:
        """Return the samples' locations, in the order in which they are stored."""
        return [Entry(*entry) for entry in json.loads(self._index_line(2))]

    def _index_line(self, number: int) -> str:
        """Return a line of the cached index, and rebuild the index if it is missing or stale.

        Line 0 has the shard's size and timestamps, line 1 the count, and line 2 the entries.
        """
        info = self.path.stat()
        state = f"{info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}\n"
        name = hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:32]
        index = cache_folder() / f"shards-v{FORMAT_VERSION}" / f"{name}.txt"
        with suppress(FileNotFoundError), index.open(errors="replace") as file:
            lines = [file.readline() for _ in range(number + 1)]
            if lines[0] == state and lines[-1].endswith("\n"):
                return lines[-1]
        with self.open() as tar:
            entries = _group_members(_members(tar))
        lines = [state, f"{len(entries)}\n", json.dumps(entries, separators=(",", ":")) + "\n"]
        write_atomic(index, "".join(lines))
        return lines[number]


class _LimitedReader:
    """A file wrapper that rejects large reads.

    Without it, tarfile would read an extended header into memory, whatever size it declares.
    """

    def __init__(self, file: IO[bytes] | gzip.GzipFile) -> None:
        self._read, self.seek, self.tell = file.read, file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER_BYTES:
            raise tarfile.ReadError("a header is too large")
        return self._read(size)


def _members(file: IO[bytes] | gzip.GzipFile) -> dict[str, tuple[int, int] | None]:
    """Return each member's offset and size by name, or None for a link or other special file."""
    members: dict[str, tuple[int, int] | None] = {}
    headers: Any = _LimitedReader(file)
    with tarfile.TarFile(fileobj=headers, encoding="utf-8") as tar:
        for member in tar:
            name = member.name.removeprefix("./")
            if member.size < 0:
                raise tarfile.ReadError(f"{name} has a negative size")
            if name in members:
                raise tarfile.ReadError(f"{name} appears twice")
            if not member.isdir() and not name.rpartition("/")[2].startswith("."):
                has_bytes = member.isfile() and not member.issparse()
                members[name] = (member.offset_data, member.size) if has_bytes else None
        # tarfile treats truncation in or before a header as the normal end of the archive.
        file.seek(tar.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("no end-of-archive mark")
    return members


def _group_members(members: dict[str, tuple[int, int] | None]) -> list[Entry]:
    """Group tar members into samples: each image with its metadata files, in any order.

    webdataset cuts a name at its first dot, and so merges img.v1.jpg with img.v2.jpg. Here every
    image is its own sample. The first-dot key is used only to find metadata that several images
    share, and samples that have no image.
    """
    images = [name for name, span in members.items() if span and suffix_of(name) in SUFFIXES]
    metadata = {
        (name.rpartition(".")[0], suffix): (*span, suffix)
        for name, span in members.items()
        if span and (suffix := suffix_of(name)) in _METADATA_SUFFIXES
    }
    entries: dict[str, Entry] = {}
    for name in images:
        stem = name.rpartition(".")[0]
        key = name if stem in entries or stem in members else stem
        owners = stem, name, _webdataset_key(name)
        found = [
            [metadata[owner, kind] for owner in owners if (owner, kind) in metadata]
            for kind in _METADATA_SUFFIXES
        ]
        entries[key] = Entry(key, members[name], [spans[0] for spans in found if spans])
    without_image = set(map(_webdataset_key, members)) - set(map(_webdataset_key, images))
    return [*entries.values(), *(Entry(key, None, []) for key in sorted(without_image))]


def _webdataset_key(name: str) -> str:
    """Return the member's name up to the first dot in its file name."""
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]
