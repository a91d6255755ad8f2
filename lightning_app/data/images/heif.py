"""The items of a HEIC or AVIF file (ISO 14496-12, section 8.11): its images and its metadata."""

import io
from collections.abc import Iterator

from lightning_app.data.images.containers import Part, boxes

_METADATA_TYPES = {b"Exif", b"mime", b"uri ", b"free"}
_STRUCTURE = {b"ftyp", b"meta", b"hdlr", b"dinf", b"pitm", b"iinf", b"iloc", b"iref", b"iprp"}
_STRUCTURE |= {b"grpl"}
_ITEM_DATA = {b"mdat", b"idat"}
_DESCRIPTIONS = {b"udes", b"altt", b"crtt", b"mdft", b"uuid"}  # properties with text or dates


def coded_pixels(file: memoryview) -> list[memoryview]:
    """Return the data of every image, tile and alpha plane that is not a thumbnail."""
    tables = _tables(file)
    items = _image_items(tables)
    if references := tables.get(b"iref"):
        id_size = 4 if references[0] else 2
        links = (box.content for box in boxes(references[4:]) if box.kind == b"thmb")
        items -= {int.from_bytes(link[:id_size]) for link in links}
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
    properties = next(box.content for box in boxes(tables[b"iprp"]) if box.kind == b"ipco")
    described = [box for box in boxes(properties) if box.kind in _DESCRIPTIONS]
    for box in (*top, *in_meta, *described):
        if box.kind not in _STRUCTURE:
            _blank(box)
    for view, content in extents:
        view[:] = content
    return b"".join(box.whole for box in top)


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


def _descriptions(tables: dict[bytes, memoryview]) -> Iterator[tuple[int, memoryview]]:
    """Yield each item's ID, and a view of its four-letter type and the names that follow it."""
    info = tables[b"iinf"]
    for _, entry, _ in boxes(info[8 if info[0] else 6 :]):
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
