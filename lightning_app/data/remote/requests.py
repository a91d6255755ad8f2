"""One request for a range of a remote file's bytes."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NamedTuple

from lightning_app.data.remote.urls import Url

_CHUNK_BYTES = 8 << 20
# What the stores call a value that changes with the content, the most reliable first
_VERSION_FIELDS = ("ETag", "etag", "blob_id", "mtime", "modify", "created")


class FileInfo(NamedTuple):
    """What a server says about a file."""

    size: int | None
    version: str | None  # an ETag or a modification time
    has_ranges: bool  # whether it can be read from any offset


class Response(NamedTuple):
    """A part of a file, or all of it if the server ignores ranges."""

    info: FileInfo
    start: int
    chunks: Iterator[bytes]
    marks_end: bool = False  # whether `chunks` ends without an error only at the end of the file


def request(url: Url, offset: int, size: int) -> AbstractContextManager[Response]:
    """Ask once for `size` bytes from `offset` on. Failures raise the file system's own errors."""
    return (_http_request if url.is_http else _store_request)(url, offset, size)


@contextmanager
def _http_request(url: Url, offset: int, size: int) -> Iterator[Response]:
    from aiohttp import ClientResponseError

    system, path = url.file_system()
    headers = {"Range": f"bytes={offset}-{offset + size - 1}", "Accept-Encoding": "identity"}
    try:
        # With a `size`, fsspec skips its own look-up, which reports any failure as a missing file.
        file = system.open(path, block_size=0, size=-1, headers=headers)
    except ClientResponseError as error:
        if error.status != 416:  # The offset is at or past the end.
            raise
        yield Response(FileInfo(None if offset else 0, None, True), offset, iter(()), True)
        return
    with file:
        reply = file.r.headers
        version = reply.get("ETag") or reply.get("Last-Modified")
        chunks = iter(partial(file.read, _CHUNK_BYTES), b"")
        if part := re.match(r"bytes (\d+)-\d+/(\d+)?", reply.get("Content-Range", "")):
            total = int(part[2]) if part[2] else None
            yield Response(FileInfo(total, version, True), int(part[1]), chunks)
        elif file.r.status == 200:
            is_chunked = "chunked" in reply.get("Transfer-Encoding", "")
            yield Response(FileInfo(file.r.content_length, version, False), 0, chunks, is_chunked)
        else:
            raise ConnectionError(f"HTTP {file.r.status} without the file's bytes")


@contextmanager
def _store_request(url: Url, offset: int, size: int) -> Iterator[Response]:
    system, path = url.file_system()
    with system.open(path, "rb", cache_type="none") as file:
        details = getattr(file, "details", None) or system.info(path)
        version = next((str(details[name]) for name in _VERSION_FIELDS if details.get(name)), None)
        stop = min(offset + size, details["size"])

        def chunks() -> Iterator[bytes]:
            file.seek(offset)
            while (left := stop - file.tell()) > 0 and (data := file.read(min(left, _CHUNK_BYTES))):
                yield data

        yield Response(FileInfo(details["size"], version, True), offset, chunks())
