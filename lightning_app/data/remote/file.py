"""A remote file as a seekable binary file, streamed with retries that resume."""

import io
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, cast

from lightning_app.data.remote.requests import FileInfo, request
from lightning_app.data.remote.retries import wait_or_raise, with_retries
from lightning_app.data.remote.urls import Url
from lightning_app.errors import InputError

# A request's size grows while reading goes on, and shrinks when it fails twice: aiohttp drops the
# bytes that it has buffered when a connection is cut.
_FIRST_REQUEST_BYTES, _MIN_REQUEST_BYTES, _MAX_REQUEST_BYTES = 1 << 18, 1 << 9, 1 << 26
_MAX_SKIP_BYTES = 1 << 20  # A longer seek is faster as a new request.
_LOOK_BACK_BYTES = 1 << 16  # Listing a tar's members seeks back a little.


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
    def info(self) -> FileInfo:
        """The file's size and version when it was first seen."""

        def ask() -> FileInfo:
            with request(self.url, 0, 1) as response:
                return response.info

        return with_retries(self.url, ask)

    def open(self, mode: str = "rb") -> IO[bytes]:
        """Open the file for reading, as `Path.open` does. Failures raise `InputError`."""
        return cast(IO[bytes], _Reader(self))

    def stream(self, offset: int) -> Generator[bytes, None, None]:
        """Yield the bytes from `offset` to the end. A failed transfer resumes where it stopped."""
        size, wanted, failures, furthest_end = self.info.size, _FIRST_REQUEST_BYTES, 0, -1
        while size is None or offset < size:
            try:
                with request(self.url, offset, wanted) as response:
                    self._check_unchanged(response.info)
                    if response.start > offset:
                        raise ConnectionError("the server sent the wrong range")
                    first, end = offset, response.start
                    for chunk in response.chunks:
                        if (end := end + len(chunk)) > offset:
                            yield chunk[offset - end :]
                            offset, failures = end, 0
                # With no length, an end looks like a cut connection, so it must be seen twice.
                if size is None and (response.marks_end or end == furthest_end):
                    return
                if not response.info.has_ranges:
                    furthest_end = max(furthest_end, end)
                if offset == first:
                    raise EOFError
                wanted = min(wanted * 4, _MAX_REQUEST_BYTES)
            except Exception as error:  # Each file system has its own error types.
                wait_or_raise(self.url, error, failures := failures + 1)
                if failures > 1:
                    wanted = max(min(wanted, _FIRST_REQUEST_BYTES) // 16, _MIN_REQUEST_BYTES)

    def _check_unchanged(self, now: FileInfo) -> None:
        pairs = (self.info.size, now.size), (self.info.version, now.version)
        if any(None not in pair and pair[0] != pair[1] for pair in pairs):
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
        if ahead < -len(self._buffer) or (ahead > _MAX_SKIP_BYTES and self._file.info.has_ranges):
            self._stream.close()
            self._stream = self._file.stream(self._position)
            self._buffer, self._end = b"", self._position
        while self._end <= self._position:
            if not (chunk := next(self._stream, b"")):
                return False
            self._buffer = self._buffer[-_LOOK_BACK_BYTES:] + chunk
            self._end += len(chunk)
        return True
