"""An index of the samples' byte ranges in a tar shard. It is built once and then cached."""

import bz2
import gzip
import hashlib
import json
import lzma
import os
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from lightning_app.data.images.formats import suffix_of
from lightning_app.data.locations import Location, read_class_names
from lightning_app.data.remote import RemoteFile
from lightning_app.data.tars import TarEntry, list_samples, skip_padding
from lightning_app.errors import InputError
from lightning_app.files import cache_folder, write_atomic

FORMAT_VERSION = 2
_COUNT, _EXTRA_IMAGE, _ENTRIES = 1, 2, 3  # lines of an index, after that of the shard's state
_VERSION_1_ENTRIES = 2
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {  # by the file's signature
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}


@dataclass(frozen=True)
class Shard:
    """A tar file, which may be compressed whatever its name, and its cached index."""

    path: Location

    @property
    def reads_forwards(self) -> bool:
        """Whether seeking back is slow, because it restarts a transfer or the decompression."""
        return isinstance(self.path, RemoteFile) or self._decompressor is not None

    @cached_property
    def class_names(self) -> list[str]:
        return read_class_names(self.path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the uncompressed tar stream. A damaged archive raises `InputError`."""
        decompress = self._decompressor
        try:
            with self.path.open("rb") as file, (decompress or nullcontext)(file) as tar:
                yield tar
        except (tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError) as error:
            if isinstance(error, OSError) and error.errno:  # gzip's and bz2's errors have none.
                raise
            raise InputError(
                f"The shard {self.path} is truncated or damaged ({error}): copy or pack it again."
            ) from error

    def count(self) -> int:
        """Return the number of samples."""
        return int(self._index_line(_COUNT))

    def extra_image(self) -> str | None:
        """Return the name of one image that is not read, such as a mask, if there is any."""
        return json.loads(self._index_line(_EXTRA_IMAGE))

    def entries(self) -> list[TarEntry]:
        """Return the samples' locations, in the order in which they are stored."""
        return [TarEntry(*entry) for entry in json.loads(self._index_line(_ENTRIES))]

    @cached_property
    def _decompressor(self) -> Callable[[IO[bytes]], Any] | None:
        with self.path.open("rb") as file:
            head = file.read(16)
        return next((f for start, f in _DECOMPRESSORS.items() if re.match(start, head)), None)

    def _index_line(self, number: int) -> str:
        """Return a line of the cached index, and rebuild the index if it is missing or stale."""
        if (state := self._state()) is None:
            return self._unsaved_index[number]
        if line := self._cached_line(FORMAT_VERSION, state, number):
            return line
        lines = self._build_index(state)
        write_atomic(self._index_path(FORMAT_VERSION), "".join(lines))
        return lines[number]

    def _state(self) -> str | None:
        """Return a line that changes with the shard, or None if its server gives no such value."""
        if isinstance(self.path, RemoteFile):
            size, version = self.path.info
            return version and f"{size} {version!a}\n"
        info = self.path.stat()
        return f"{info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}\n"

    @cached_property
    def _unsaved_index(self) -> list[str]:
        return self._build_index("\n")

    def _build_index(self, state: str) -> list[str]:
        """Return the index's lines. Reusing a version 1 index saves reading each tar header."""
        extras: list[str] = []
        with self.open() as tar:
            if not (entries := self._version_1_entries(tar, state)):
                entries, extras = list_samples(tar)
        values = len(entries), next(iter(extras), None), entries
        return [state, *(json.dumps(value, separators=(",", ":")) + "\n" for value in values)]

    def _index_path(self, version: int) -> Path:
        where = self.path.url.address if isinstance(self.path, RemoteFile) else self.path.resolve()
        name = hashlib.sha256(os.fsencode(where)).hexdigest()[:32]
        return cache_folder() / f"shards-v{version}" / f"{name}.txt"

    def _cached_line(self, version: int, state: str, number: int) -> str | None:
        with suppress(FileNotFoundError), self._index_path(version).open(errors="replace") as file:
            lines = [file.readline() for _ in range(number + 1)]
            if lines[0] == state and lines[-1].endswith("\n"):
                return lines[-1]
        return None

    def _version_1_entries(self, tar: IO[bytes], state: str) -> list[TarEntry]:
        """Return the entries of a version 1 index, or an empty list if they may be wrong.

        That version stopped at the end of the first archive, and listed masks as samples.
        """
        line = self._cached_line(1, state, _VERSION_1_ENTRIES)
        entries = [TarEntry(*entry) for entry in json.loads(line or "[]")]
        spans = [span for entry in entries for span in entry.spans]
        may_list_masks = any(suffix_of(entry.key) for entry in entries)  # such as "0001.mask"
        if not spans or may_list_masks:
            return []
        tar.seek(max(span[0] + span[1] for span in spans))
        has_second_archive = skip_padding(tar)
        tar.seek(0)
        return [] if has_second_archive else entries
