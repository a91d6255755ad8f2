"""The structure of image files, read without decoding any pixels.

The walkers skip what a decoder would skip, and yield views of the file, not copies. The last part
of a truncated file may be shorter than its header says.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

START_OF_SCAN, END_OF_IMAGE, SCAN_DATA = b"\xda", b"\xd9", b"scan"
PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_JPEG_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd8\xff])")  # not a stuffed byte, restart or fill
# The bytes in one value of each TIFF field type
_TIFF_TYPE_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8}
_TIFF_TYPE_SIZES |= {13: 4, 16: 8, 17: 8, 18: 8}


class Part(NamedTuple):
    """A segment, chunk or box. `whole` is `content` with its header and any checksum or padding."""

    kind: bytes
    content: memoryview
    whole: memoryview


def jpeg_segments(jpeg: memoryview) -> Iterator[Part]:
    """Yield the segments of a JPEG's first image. A segment's kind is its marker's second byte.

    Each `START_OF_SCAN` is followed by a part of the kind `SCAN_DATA`, with the coded pixels.
    """
    end = 2
    while (marker := _JPEG_MARKER.search(jpeg, end)) and marker[1] != END_OF_IMAGE:
        start = marker.start()
        end = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4])
        yield Part(marker[1], jpeg[start + 4 : end], jpeg[start:end])
        if marker[1] == START_OF_SCAN:
            following = _JPEG_MARKER.search(jpeg, end)
            start, end = end, following.start() if following else len(jpeg)
            yield Part(SCAN_DATA, jpeg[start:end], jpeg[start:end])


def png_chunks(png: memoryview) -> Iterator[Part]:
    """Yield the chunks before IEND. Each is a size, a kind, the content and a checksum."""
    rest = png[8:]
    while len(rest) >= 8 and rest[4:8] != b"IEND":
        size, kind = struct.unpack_from(">I4s", rest)
        yield Part(kind, rest[8 : 8 + size], rest[: 12 + size])
        rest = rest[12 + size :]


def webp_chunks(webp: memoryview) -> Iterator[Part]:
    """Yield the RIFF chunks. Each is a kind, a size and the content, padded to an even length."""
    rest = webp[12 : 8 + int.from_bytes(webp[4:8], "little")]
    while len(rest) >= 8:
        kind, size = struct.unpack_from("<4sI", rest)
        end = 8 + size + size % 2
        yield Part(kind, rest[8 : 8 + size], rest[:end])
        rest = rest[end:]


def gif_blocks(gif: memoryview) -> Iterator[Part]:
    """Yield the `header`, then each `frame`, and each extension with its label byte as its kind."""

    def palette_size(flags: int) -> int:
        return 3 * 2 ** (flags % 8 + 1) if flags & 0x80 else 0

    end = 13 + palette_size(gif[10])
    yield Part(b"header", gif[6:end], gif[:end])
    while gif[end : end + 1] in (b",", b"!"):
        start = end
        if gif[start] == ord(","):
            kind, end = b"frame", start + 11 + palette_size(gif[start + 9])
        else:
            kind, end = bytes([gif[start + 1]]), start + 2
        while end < len(gif) and gif[end]:  # Each sub-block starts with its size, and 0 ends them.
            end += 1 + gif[end]
        end += 1
        yield Part(kind, gif[start + 1 : end], gif[start:end])


def boxes(rest: memoryview) -> Iterator[Part]:
    """Yield the ISO base media boxes at one level, as in HEIC, AVIF, JPEG XL and CR3 files."""
    while len(rest) >= 8:
        size, kind = struct.unpack_from(">I4s", rest)
        header_size = 8
        if size == 1:  # The real size follows, in 64 bits.
            size, header_size = int.from_bytes(rest[8:16]), 16
        elif size == 0:  # The box runs to the end.
            size = len(rest)
        if size < header_size:
            return
        yield Part(kind, rest[header_size:size], rest[:size])
        rest = rest[size:]


class TiffEntry(NamedTuple):
    """A tag of a TIFF directory. `value` locates its `length` values, and `whole` is its record."""

    length: int
    value: slice
    whole: memoryview


class TiffStructure:
    """The image file directories (IFDs) of a TIFF file, an EXIF block or a TIFF-like raw file."""

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.order = {b"II": "<", b"MM": ">"}[bytes(data[:2])]  # as `struct` writes it
        is_big = ord("+") in data[2:4]  # BigTIFF has 64-bit offsets.
        self.offset = struct.Struct(self.order + ("Q" if is_big else "I"))
        self.count = struct.Struct(self.order + ("Q" if is_big else "H"))  # a directory's length
        (self.first,) = self.offset.unpack_from(data, self.offset.size)  # a directory's position

    def directory(self, start: int) -> tuple[dict[int, TiffEntry], int]:
        """Return a directory's entries by tag, and the position of the next directory or 0."""
        record = struct.Struct(f"{self.order}HH2{self.offset.format[1]}")
        entries, position = {}, start + self.count.size
        for _ in range(self.count.unpack_from(self.data, start)[0]):
            tag, field_type, count, offset = record.unpack_from(self.data, position)
            end, size = position + record.size, count * _TIFF_TYPE_SIZES.get(field_type, 0)
            if size <= self.offset.size:  # A small value is stored in place of its offset.
                offset = end - self.offset.size
            entries[tag] = TiffEntry(count, slice(offset, offset + size), self.data[position:end])
            position = end
        following = bytes(self.data[position : position + self.offset.size])
        return entries, self.offset.unpack(following.ljust(self.offset.size, b"\0"))[0]

    def numbers(self, entry: TiffEntry | None) -> tuple[int, ...]:
        """Return an entry's values as unsigned integers. A missing entry has none."""
        if not entry or not entry.length:
            return ()
        value = self.data[entry.value]
        code = {1: "B", 2: "H", 4: "I", 8: "Q"}[len(value) // entry.length]
        return struct.unpack(f"{self.order}{entry.length}{code}", value)


# What the walkers, and code that reads their parts, raise for a damaged file
DAMAGE = (struct.error, LookupError, OverflowError, ValueError)
