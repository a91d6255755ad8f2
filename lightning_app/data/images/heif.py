"""The items of a HEIC or AVIF file (ISO 14496-12, section 8.11): its images and its metadata."""

import io
from collections.abc import Iterator

from lightning_app.data.images.containers import boxes

_METADATA_TYPES = {b"Exif", b"mime", b"uri "}
_IN_FILE = 0  # the construction method of an item whose offsets are not relative to a box


class HeifItems:
    """The tables of a file's `meta` box.

    Attributes:
        tables: The content of each box inside `meta`, by its kind.
        types: A view of each item's four-letter type and its name, by the item's ID.
    """

    def __init__(self, heif: memoryview) -> None:
        self._heif = heif
        top = {box.kind: box.content for box in boxes(heif)}
        if b"moov" in top:
            raise ValueError("The frames of an animation are not items.")
        # The content of `meta` and of each table starts with a version byte and 3 bytes of flags.
        self.tables = {box.kind: box.content for box in boxes(top[b"meta"][4:])}
        info = self.tables[b"iinf"]
        self.types = {}
        for _, entry, _ in boxes(info[8 if info[0] else 6 :]):
            id_end = 8 if entry[0] == 3 else 6
            self.types[int.from_bytes(entry[4:id_end])] = entry[id_end + 2 :]

    def picture_items(self) -> set[int]:
        """Return the IDs of the items that are neither metadata nor a thumbnail."""
        items = {
            item for item, kind in self.types.items() if bytes(kind[:4]) not in _METADATA_TYPES
        }
        if references := self.tables.get(b"iref"):
            id_size = 4 if references[0] else 2
            links = (box.content for box in boxes(references[4:]) if box.kind == b"thmb")
            items -= {int.from_bytes(link[:id_size]) for link in links}
        return items

    def extents(self) -> Iterator[tuple[int, memoryview]]:
        """Yield each piece of each item's data, with the item's ID."""
        table = io.BytesIO(self.tables[b"iloc"])

        def read(size: int) -> int:
            if len(field := table.read(size)) < size:
                raise ValueError("The table of item locations is truncated.")
            return int.from_bytes(field)

        version, _flags = read(1), read(3)
        offset_size, length_size = divmod(read(1), 16)
        base_size, index_size = divmod(read(1), 16)
        id_size = 4 if version == 2 else 2
        if not length_size:
            raise ValueError("The items have no lengths.")
        for _ in range(read(id_size)):
            item, method = read(id_size), read(2) if version else _IN_FILE
            source = self._heif if method == _IN_FILE else self.tables[b"idat"]
            _file_index, base = read(2), read(base_size)
            for _ in range(read(2)):
                read(index_size if version else 0)
                start = base + read(offset_size)
                yield item, source[start : start + read(length_size)]
