"""The structure of HEIF, AVIF, JPEG XL and PNG files, read without decoding any pixels."""

import struct
from collections.abc import Iterator


def boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and content of each ISO base media (ISO 14496-12) box at one level."""
    while len(data) >= 8:
        (size, kind), start = struct.unpack_from(">I4s", data), 8
        if size == 1:
            size, start = int.from_bytes(data[8:16]), 16
        size = size or len(data)
        if size < start:
            return
        yield kind, data[start:size]
        data = data[size:]


def primary_properties(heif: bytes) -> list[tuple[bytes, memoryview]]:
    """Return the property boxes of a HEIF or AVIF file's primary image, and then of its first tile.

    Those of other images, such as a gain map, are left out. A damaged file may give none.
    """
    try:
        meta = dict(
            boxes(next(box for kind, box in boxes(memoryview(heif)) if kind == b"meta")[4:])
        )
        items = [int.from_bytes(meta[b"pitm"][4:])]
        if references := meta.get(b"iref"):
            width = 4 if references[0] else 2
            items += [
                int.from_bytes(box[width + 2 : 2 * width + 2])
                for kind, box in boxes(references[4:])
                if kind == b"dimg" and int.from_bytes(box[:width]) == items[0]
            ]
        tables = dict(boxes(meta[b"iprp"]))
        properties, indices = list(boxes(tables[b"ipco"])), dict(_associations(tables[b"ipma"]))
        return [properties[i - 1] for item in items for i in indices.get(item, []) if i]
    except (LookupError, StopIteration):
        return []


def _associations(ipma: memoryview) -> Iterator[tuple[int, list[int]]]:
    """Yield each item's ID with the indices of its properties, which count from 1."""
    id_width, index_width = 4 if ipma[0] else 2, 2 if ipma[3] & 1 else 1
    mask = (1 << 8 * index_width - 1) - 1  # The top bit marks a property as essential.
    position = 8
    while position < len(ipma):
        item, start = int.from_bytes(ipma[position : position + id_width]), position + id_width + 1
        position = start + ipma[start - 1] * index_width
        starts = range(start, position, index_width)
        yield item, [int.from_bytes(ipma[i : i + index_width]) & mask for i in starts]


def png_chunks(png: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and bytes of each PNG chunk. Its content starts at the ninth byte."""
    data = memoryview(png)[8:]
    while len(data) >= 12:
        size, kind = struct.unpack_from(">I4s", data)
        yield kind, data[: size + 12]
        data = data[size + 12 :]
