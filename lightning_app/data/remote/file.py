"""A remote file as a seekable binary file, streamed with retries that resume."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, NamedTuple

from lightning_app.data.remote.retries import with_retries
from lightning_app.data.remote.urls import Url
from lightning_app.errors import InputError

_FIRST_BLOCK_BYTES, _MIN_BLOCK_BYTES, _MAX_BLOCK_BYTES = 1 << 18, 1 << 9, 1 << 24
_MAX_SKIP_BYTES = 1 << 20  # A longer seek is faster as a new request.
_LOOK_BACK_BYTES = 1 << 18  # Listing a tar's members seeks back a little.
# What the stores call a value that changes with the content, the most reliable first
_VERSION_FIELDS = ("ETag", "etag", "blob_id", "Last-Modified", "mtime", "modify", "created")


class RemoteInfo(NamedTuple):
    """What a server says about a file."""

    size: int | None
    version: str | None  # an ETag or a modification time


@dataclass(frozen=True)
class RemoteFile:
    """A file at a URL. It holds no connection, so it can be sent to other processes."""

    url: Url

    def __str__(self) -> str:
        return str(self.url)

    @property
    def name(self) -> str:
        return self.url.name

    @cached_property
    def info(self) -> RemoteInfo:
        """The file's size and version when it was first seen."""
        return with_retries(self.url, self._current_info)

    @cached_property
    def has_ranges(self) -> bool:
        """Whether the file can be read from any offset. Only a web server may not allow that."""

        def read_second_byte() -> bool:
            try:
                self._read_range(1, 1)
            except ValueError:  # fsspec's error for a server that ignores ranges
                return False
            return True

        if not self.url.is_http:
            return True
        return bool(self.info.size) and with_retries(self.url, read_second_byte)

    def open(self, mode: str = "rb") -> IO[bytes]:
        """Open the file for reading, as `Path.open` does. Failures raise `InputError`."""
        return io.BufferedReader(_Reader(self))

    def stream(self, offset: int) -> Iterator[bytes]:
        """Yield the bytes from `offset` to the end. Any progress resets the count of retries."""
        transfer: Iterator[bytes] | None = None
        ranges, failures, ends = self.has_ranges, 0, set[int]()

        def next_chunk() -> bytes:
            nonlocal transfer, failures
            if failures or not transfer:
                transfer = self._blocks(offset, failures) if ranges else self._whole(offset, ends)
            failures += 1  # It is reset below if this attempt succeeds.
            return next(transfer, b"")

        while chunk := with_retries(self.url, next_chunk):
            yield chunk
            offset, failures = offset + len(chunk), 0

    def _blocks(self, offset: int, failures: int) -> Iterator[bytes]:
        """Request growing blocks. They start smaller after failures, since a cut loses a block."""
        shrinkage = 16 ** max(failures - 1, 0)
        size = max(_FIRST_BLOCK_BYTES // shrinkage, _MIN_BLOCK_BYTES)
        while offset < (self.info.size or 0):
            try:
                block = self._read_range(offset, size)
            finally:  # A change may also be why the request failed.
                self._check_unchanged()
            if not block:
                raise EOFError
            yield block
            offset, size = offset + len(block), min(size * 4, _MAX_BLOCK_BYTES)

    def _whole(self, offset: int, ends: set[int]) -> Iterator[bytes]:
        """Transfer the file from byte 0. `ends` collects the offsets at which transfers stopped."""
        system, path = self.url.file_system()
        with system.open(path, "rb", block_size=0, size=self.info.size) as file:
            self._check_unchanged()
            end = 0
            while chunk := file.read(_MAX_BLOCK_BYTES):
                if (end := end + len(chunk)) > offset:
                    yield chunk[offset - end :]
        # With no size, an end looks like a cut connection, so it must be seen twice.
        if end != (max(ends, default=None) if self.info.size is None else self.info.size):
            ends.add(end)
            raise EOFError

    def _read_range(self, offset: int, size: int) -> bytes:
        system, path = self.url.file_system()
        with system.open(path, "rb", cache_type="none", size=self.info.size) as file:
            file.seek(offset)
            return file.read(size)

    def _current_info(self) -> RemoteInfo:
        system, path = self.url.file_system()
        details = system.info(path)
        versions = (str(details[name]) for name in _VERSION_FIELDS if details.get(name))
        return RemoteInfo(details["size"], next(versions, None))

    def _check_unchanged(self) -> None:
        for before, now in zip(self.info, self._current_info(), strict=True):
            if None not in (before, now) and before != now:
                raise InputError(f"{self} changed while it was being read: run again.")


class _Reader(io.RawIOBase):
    """Reads a `RemoteFile`. Seeking back, or far ahead, starts a new stream."""

    def __init__(self, file: RemoteFile) -> None:
        self._file, self._stream = file, file.stream(0)
        self._buffer, self._end = b"", 0  # the bytes before `_end`, where the stream continues
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        start, current, end = 0, self._position, self._file.info.size or 0
        self._position = (start, current, end)[whence] + offset
        return self._position

    def readinto(self, target: Any) -> int:
        ahead = self._position - self._end
        if ahead < -len(self._buffer) or (ahead > _MAX_SKIP_BYTES and self._file.has_ranges):
            self._stream = self._file.stream(self._position)
            self._buffer, self._end = b"", self._position
        while self._end <= self._position:
            if not (chunk := next(self._stream, b"")):
                return 0
            self._buffer = self._buffer[-_LOOK_BACK_BYTES:] + chunk
            self._end += len(chunk)
        data = memoryview(self._buffer)[self._position - self._end :][: len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._stream = iter(())  # Dropping the stream closes its connection.
        super().close()
