"""A remote file as a seekable binary file, streamed with retries that resume."""

import io
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, NamedTuple, cast

from lightning_app.data.remote.retries import with_retries
from lightning_app.data.remote.urls import Url
from lightning_app.errors import InputError

# Blocks grow while reading goes on, and shrink when requests keep failing.
_FIRST_BLOCK_BYTES, _MIN_BLOCK_BYTES, _MAX_BLOCK_BYTES = 1 << 18, 1 << 9, 1 << 24
_MAX_SKIP_BYTES = 1 << 20  # A longer seek is faster as a new request.
_LOOK_BACK_BYTES = 1 << 16  # Listing a tar's members seeks back a little.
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
        return cast(IO[bytes], _Reader(self))

    def stream(self, offset: int) -> Generator[bytes, None, None]:
        """Yield the bytes from `offset` to the end. Any progress resets the count of retries."""
        return self._stream_ranges(offset) if self.has_ranges else self._stream_whole(offset)

    def _stream_ranges(self, offset: int) -> Generator[bytes, None, None]:
        block_size, failures = _FIRST_BLOCK_BYTES, 0

        def next_block() -> bytes:
            nonlocal block_size, failures
            if failures >= 2:  # A cut connection loses its whole block.
                block_size = max(min(block_size, _FIRST_BLOCK_BYTES) // 16, _MIN_BLOCK_BYTES)
            failures += 1
            try:
                block = self._read_range(offset, block_size)
            finally:  # A change may also be why the request failed.
                self._check_unchanged()
            if not block:
                raise EOFError
            return block

        while offset < (self.info.size or 0):
            yield (block := with_retries(self.url, next_block))
            offset += len(block)
            block_size, failures = min(block_size * 4, _MAX_BLOCK_BYTES), 0

    def _stream_whole(self, offset: int) -> Generator[bytes, None, None]:
        """Stream from a server without ranges: each transfer starts at byte 0."""
        transfer, furthest_end = None, -1

        def start_transfer() -> Generator[bytes, None, None]:
            nonlocal furthest_end
            system, path = self.url.file_system()
            with system.open(path, "rb", block_size=0, size=self.info.size) as file:
                self._check_unchanged()
                end = 0
                while chunk := file.read(_MAX_BLOCK_BYTES):
                    if (end := end + len(chunk)) > offset:
                        yield chunk[offset - end :]
            # With no size, an end looks like a cut connection, so it must be seen twice.
            if end != (furthest_end if self.info.size is None else self.info.size):
                furthest_end = max(furthest_end, end)
                raise EOFError

        def next_chunk() -> bytes:
            nonlocal transfer
            current, transfer = transfer or start_transfer(), None  # A failed one is dropped.
            chunk = next(current, b"")
            transfer = current
            return chunk

        while chunk := with_retries(self.url, next_chunk):
            yield chunk
            offset += len(chunk)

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
        self._position = offset + (0, self._position, self._file.info.size or 0)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        """Read `size` bytes, or fewer only at the end of the file."""
        parts, stop = [], self._position + size
        while (size < 0 or self._position < stop) and self._fill():
            start = len(self._buffer) - (self._end - self._position)
            parts.append(self._buffer[start : None if size < 0 else start + stop - self._position])
            self._position += len(parts[-1])
        return b"".join(parts)

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()

    def _fill(self) -> bool:
        """Get the byte at the position into the buffer. Return False at the end of the file."""
        ahead = self._position - self._end
        if ahead < -len(self._buffer) or (ahead > _MAX_SKIP_BYTES and self._file.has_ranges):
            self._stream.close()
            self._stream = self._file.stream(self._position)
            self._buffer, self._end = b"", self._position
        while self._end <= self._position:
            if not (chunk := next(self._stream, b"")):
                return False
            self._buffer = self._buffer[-_LOOK_BACK_BYTES:] + chunk
            self._end += len(chunk)
        return True
