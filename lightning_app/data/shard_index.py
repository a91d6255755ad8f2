"""Where each sample lies in a shard. The tar headers are read once, and the answer is cached."""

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
from lightning_app.files import cache_folder, write_whole

FORMAT_VERSION = 1
_NOTES = ("txt", "json", "cls")  # the first to give a caption or a label counts
_MAX_HEADER = 1 << 20


class Entry(NamedTuple):
    key: str
    image: tuple[int, int] | None  # offset and size
    notes: list[tuple[int, int, str]]  # offset, size and suffix


@dataclass(frozen=True)
class Shard:
    path: Path

    @property
    def is_compressed(self) -> bool:
        return suffix_of(self.path.name) != "tar"

    @contextmanager
    def open(self) -> Iterator[IO[bytes] | gzip.GzipFile]:
        try:
            with gzip.open(self.path) if self.is_compressed else self.path.open("rb") as file:
                yield file
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise InputError(
                f"The shard {self.path} is cut short or damaged ({error}): copy or pack it again."
            ) from error

    def count(self) -> int:
        return int(self._index_line(1))

    def entries(self) -> list[Entry]:
        """In the order in which they are stored."""
        return [Entry(*entry) for entry in json.loads(self._index_line(2))]

    def _index_line(self, number: int) -> str:
        """An index has three lines: the state of the shard, the count, and the entries."""
        facts = self.path.stat()
        state = f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}\n"
        name = hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:32]
        index = cache_folder() / f"shards-v{FORMAT_VERSION}" / f"{name}.txt"
        with suppress(FileNotFoundError), index.open(errors="replace") as file:
            lines = [file.readline() for _ in range(number + 1)]
            if lines[0] == state and lines[-1].endswith("\n"):
                return lines[-1]
        with self.open() as tar:
            entries = _group(_members(tar))
        lines = [state, f"{len(entries)}\n", json.dumps(entries, separators=(",", ":")) + "\n"]
        write_whole(index, "".join(lines))
        return lines[number]


class _HeadersOnly:
    """tarfile reads an extended header into memory, whatever size it claims."""

    def __init__(self, file: IO[bytes] | gzip.GzipFile) -> None:
        self._read, self.seek, self.tell = file.read, file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER:
            raise tarfile.ReadError("a header is too large")
        return self._read(size)


def _members(file: IO[bytes] | gzip.GzipFile) -> dict[str, tuple[int, int] | None]:
    """Each member's offset and size, by name. A link, for one, has no bytes of its own."""
    members: dict[str, tuple[int, int] | None] = {}
    headers: Any = _HeadersOnly(file)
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
        # tarfile takes a cut in or before a header for the end of the archive.
        file.seek(tar.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("no end-of-archive mark")
    return members


def _group(members: dict[str, tuple[int, int] | None]) -> list[Entry]:
    """Every image is a sample, wherever its notes lie.

    webdataset cuts a name at its first dot, and so merges img.v1.jpg with img.v2.jpg. Here that
    cut only finds notes that several images share, and samples that have no image.
    """
    images = [name for name, span in members.items() if span and suffix_of(name) in SUFFIXES]
    notes = {
        (name.rpartition(".")[0], suffix): (*span, suffix)
        for name, span in members.items()
        if span and (suffix := suffix_of(name)) in _NOTES
    }
    entries: dict[str, Entry] = {}
    for name in images:
        stem = name.rpartition(".")[0]
        key = name if stem in entries or stem in members else stem
        owners = stem, name, _base(name)
        found = [[notes[of, kind] for of in owners if (of, kind) in notes] for kind in _NOTES]
        entries[key] = Entry(key, members[name], [spans[0] for spans in found if spans])
    bare = {_base(name) for name in members} - {_base(name) for name in images}
    return [*entries.values(), *(Entry(key, None, []) for key in sorted(bare))]


def _base(name: str) -> str:
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]
