"""The items of a HEIC or AVIF file (ISO 14496-12, section 8.11): its images and its metadata."""

import io
import struct
from collections.abc import Iterator

from lightning_app.data.images.containers import Part, boxes

_METADATA_TYPES = {b"Exif", b"mime", b"uri ", b"free"}
_STRUCTURE = {b"ftyp", b"meta", b"hdlr", b"dinf", b"pitm", b"iinf", b"iloc", b"iref", b"iprp"}
_STRUCTURE |= {b"grpl"}
_ITEM_DATA = {b"mdat", b"idat"}
_DESCRIPTIONS = {b"udes", b"altt", b"crtt", b"mdft", b"uuid"}  # properties with text or dates
_FILLER_HEADER = b"\x4c\x01"  # of a NAL unit of type 38 (H.265, table 7-1)


def coded_pixels(file: memoryview) -> list[memoryview]:
    """Return the data of every image, tile and alpha plane that is not a thumbnail."""
    tables = _tables(file)
    items = _image_items(tables) - _references(tables, b"thmb").keys()
    return [extent for item, extent in _extents(file, tables) if item in items]


def blank_metadata(data: bytes) -> bytes:
    """Overwrite everything but the images and their tables with zeros, so that no offset moves."""
    file = memoryview(bytearray(data))
    tables, top = _tables(file), list(boxes(file))
    images = _image_items(tables)
    extents = [(view, bytes(view)) for item, view in _extents(file, tables) if item in images]
    for item, description in _descriptions(tables):
        kind = bytes(description[:4]) if item in images else b"free"
        description[:] = kind.ljust(len(description), b"\0")
    in_meta = [table for box in top if box.kind == b"meta" for table in boxes(box.content[4:])]
    described = [box for box in _properties(tables) if box.kind in _DESCRIPTIONS]
    for box in (*top, *in_meta, *described):
        if box.kind not in _STRUCTURE:
            _blank(box)
    for view, content in extents:
        view[:] = content
    return b"".join(box.whole for box in top)


def without_orientation(data: bytes) -> bytes:
    """Return the file without the rotation and mirroring of its images."""
    file = memoryview(bytearray(data))
    for box in _properties(_tables(file)):
        if box.kind in {b"irot", b"imir"}:
            box.whole[4:] = b"a1op\0"  # A property of the same size, which only AV1 uses.
    return bytes(file)


def tile(data: bytes, index: int) -> bytes:
    """Return a file whose primary image is one tile of this file's. Tiles are in reading order."""
    tables = _tables(file := memoryview(bytearray(data)))
    primary = tables[b"pitm"][4:]
    chosen = _references(tables, b"dimg")[int.from_bytes(primary)][index]
    primary[:] = chosen.to_bytes(len(primary))
    for entry in _entries(tables):
        entry[3] = 0  # This flag hides the tiles, and a hidden image cannot be opened.
    return bytes(file)


def truncated(data: bytes, share: float) -> bytes:
    """Return a file in which the primary HEVC image has only the first `share` of its data.

    A decoder gives the top rows as they are, and quickly fills in the others.
    """
    tables = _tables(file := memoryview(bytearray(data)))
    primary = int.from_bytes(tables[b"pitm"][4:])
    (units,) = (extent for item, extent in _extents(file, tables) if item == primary)
    # Each NAL unit follows its length. The end of the first one becomes a unit of filler data.
    length = int.from_bytes(units[:4])
    kept = int(share * length)
    units[:4] = kept.to_bytes(4)
    units[4 + kept : 10 + kept] = (length - kept - 4).to_bytes(4) + _FILLER_HEADER
    return bytes(file)


def _blank(box: Part) -> None:
    box.content[:] = bytes(len(box.content))
    if box.kind not in _ITEM_DATA:
        box.whole[4:8] = b"free"


def _tables(file: memoryview) -> dict[bytes, memoryview]:
    """Return the boxes inside `meta`. It and its tables start with a version and 3 flag bytes."""
    top = {box.kind: box.content for box in boxes(file)}
    if b"moov" in top:
        raise ValueError("The frames of an animation are not items.")
    return {box.kind: box.content for box in boxes(top[b"meta"][4:])}


def _properties(tables: dict[bytes, memoryview]) -> Iterator[Part]:
    return boxes(next(box.content for box in boxes(tables[b"iprp"]) if box.kind == b"ipco"))


def _references(tables: dict[bytes, memoryview], kind: bytes) -> dict[int, tuple[int, ...]]:
    """Return the items that each item refers to: its tiles, or what it is a thumbnail of."""
    table = tables.get(b"iref") or memoryview(bytes(4))
    code = "I" if table[0] else "H"  # of an ID
    references = {}
    for link in (box.content for box in boxes(table[4:]) if box.kind == kind):
        item, count = struct.unpack_from(f">{code}H", link)
        references[item] = struct.unpack_from(f">{code}H{count}{code}", link)[2:]
    return references


def _entries(tables: dict[bytes, memoryview]) -> Iterator[memoryview]:
    """Yield each item's entry: a version, 3 flag bytes, its ID, and more."""
    info = tables[b"iinf"]
    return (box.content for box in boxes(info[8 if info[0] else 6 :]))


def _descriptions(tables: dict[bytes, memoryview]) -> Iterator[tuple[int, memoryview]]:
    """Yield each item's ID, and a view of its four-letter type and the names that follow it."""
    for entry in _entries(tables):
        id_end = 8 if entry[0] == 3 else 6
        yield int.from_bytes(entry[4:id_end]), entry[id_end + 2 :]


def _image_items(tables: dict[bytes, memoryview]) -> set[int]:
    return {item for item, text in _descriptions(tables) if bytes(text[:4]) not in _METADATA_TYPES}


def _extents(file: memoryview, tables: dict[bytes, memoryview]) -> Iterator[tuple[int, memoryview]]:
    """Yield each piece of each item's data, with the item's ID."""
    table, total = io.BytesIO(tables[b"iloc"]), 0

    def read(size: int) -> int:
        if len(field := table.read(size)) < size:
            raise ValueError("The table of item locations is truncated.")
        return int.from_bytes(field)

    version, _flags = read(1), read(3)
    offset_size, length_size = divmod(read(1), 16)
    base_size, index_size = divmod(read(1), 16)
    id_size = 4 if version == 2 else 2
    for _ in range(read(id_size)):
        item = read(id_size)
        source = tables[b"idat"] if version and read(2) else file
        _file_index, base = read(2), read(base_size)
        for _ in range(read(2)):
            read(index_size if version else 0)
            start = base + read(offset_size)
            extent = source[start : start + read(length_size)]
            total += len(extent)
            if not length_size or total > 8 * len(file):
                raise ValueError("The items have no lengths, or overlap.")
            yield item, extent
