"""Finding the XMP, IPTC and EXIF blocks in an image file, without decoding the image.

Pillow is not used: it skips damaged metadata silently, reads a PNG's last chunks only along with
the pixels, and cannot open HEIC or camera raw.
"""

import mmap
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lightning_app.outputs.xmp.packet import MAX_BYTES, UnreadableXmpError

Data = bytes | mmap.mmap

_JPEG_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xd9-\xfe])")
_XMP, _EXTENDED_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_EXIF, _PHOTOSHOP = b"Exif\0\0", b"Photoshop 3.0\0"
# What precedes EXIF's byte-order mark in WebP, in HEIC and RAF, in CR3, and in AVIF and JPEG XL.
_BEFORE_EXIF = re.compile(rb"(?:EXIF....|Exif\0\0|CMT1|\0{4})\Z", re.DOTALL)
_RDF_START, _RDF_END = b"<rdf:RDF", b"</rdf:RDF>"
_TIFF_XMP, _TIFF_IPTC, _TIFF_PHOTOSHOP, _EXIF_IFD = 700, 33723, 34377, 34665
_TIFF_TYPE_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 7: 1, 13: 4, 16: 8, 18: 8}

RATING, USER_COMMENT = 18246, 37510
DESCRIPTION, ARTIST, COPYRIGHT = 270, 315, 33432
WINDOWS_TITLE, WINDOWS_KEYWORDS = 40091, 40094
_TIFF_TAGS = {_TIFF_XMP, _TIFF_IPTC, _TIFF_PHOTOSHOP, _EXIF_IFD, RATING, USER_COMMENT}
_TIFF_TAGS |= {DESCRIPTION, ARTIST, COPYRIGHT, WINDOWS_TITLE, WINDOWS_KEYWORDS}


@dataclass
class Blocks:
    """An image file's metadata, with its text still encoded."""

    xmp: list[bytes] = field(default_factory=list)
    iptc: dict[tuple[int, int], list[bytes]] = field(default_factory=dict)  # by record and data set
    exif: dict[int, bytes] = field(default_factory=dict)  # by tag
    exif_order: str = "<"  # the byte order, as `struct` writes it


def read_blocks(image: Path) -> Blocks:
    """Return an image file's metadata. Raise `UnreadableXmpError` if it is damaged."""
    blocks = Blocks()
    if not image.stat().st_size:
        return blocks
    with image.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            if data[:2] == b"\xff\xd8":
                _read_jpeg(data, blocks)
            elif data[:4] == b"\x89PNG":
                _read_png(data, blocks)
            else:
                _read_other(data, blocks)
        except (struct.error, zlib.error, LookupError, OverflowError, ValueError):
            raise UnreadableXmpError("the metadata inside it is damaged") from None
    return blocks


def _read_jpeg(data: Data, blocks: Blocks) -> None:
    resources, extended, end = b"", [], 2
    while (marker := _JPEG_SEGMENT.search(data, end)) and marker[1] not in b"\xd9\xda":
        end = marker.end() + struct.unpack_from(">H", data, marker.end())[0]
        segment = data[marker.end() + 2 : end]
        if segment.startswith(_XMP):
            blocks.xmp.append(segment.removeprefix(_XMP))
        elif segment.startswith(_EXTENDED_XMP):  # a 32-byte ID, the full length, and the offset
            extended.append(segment.removeprefix(_EXTENDED_XMP))
        elif segment.startswith(_PHOTOSHOP):
            resources += segment.removeprefix(_PHOTOSHOP)
        elif segment.startswith(_EXIF) and not blocks.exif:
            _read_tiff(segment.removeprefix(_EXIF), blocks)
    # Parts whose ID the main packet does not name were left behind by an editor.
    if parts := [part[40:] for part in sorted(extended) if part[:32] in b"".join(blocks.xmp)]:
        blocks.xmp.append(b"".join(parts))
    _read_photoshop(resources, blocks)


def _read_png(data: Data, blocks: Blocks) -> None:
    start = 8
    while start + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, start)
        if kind == b"IEND":
            break
        if kind == b"eXIf":
            _read_tiff(data[start + 8 : start + 8 + size].removeprefix(_EXIF), blocks)
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            name, _, body = data[start + 8 : start + 8 + size].partition(b"\0")
            if name == b"XML:com.adobe.xmp":
                blocks.xmp.append(_png_text(kind, body))
            elif re.fullmatch(rb"Raw profile type (xmp|iptc|8bim|exif|app1)", name, re.IGNORECASE):
                # ImageMagick's format: the type, the length, and then hexadecimal digits.
                digits = b"".join(_png_text(kind, body).lstrip().split(b"\n")[2:])
                _read_profile(name[17:].lower(), bytes.fromhex(digits.decode()), blocks)
        start += size + 12


def _png_text(kind: bytes, body: bytes) -> bytes:
    """Return a text chunk's text. `body` is what follows the chunk's keyword."""
    if kind == b"tEXt":
        return body
    text = body[1:] if kind == b"zTXt" else body[2:].split(b"\0", 2)[2]
    if kind == b"iTXt" and not body[0]:
        return text
    text = (inflater := zlib.decompressobj()).decompress(text, MAX_BYTES)
    if not inflater.eof:
        raise UnreadableXmpError(f"the metadata inside it is cut, or over {MAX_BYTES >> 20} MiB")
    return text


def _read_profile(kind: bytes, profile: bytes, blocks: Blocks) -> None:
    if kind == b"xmp" or profile.startswith(_XMP):
        blocks.xmp.append(profile.removeprefix(_XMP))
    elif kind in (b"exif", b"app1"):
        _read_tiff(profile.removeprefix(_EXIF), blocks)
    elif profile.startswith(b"\x1c"):
        _read_iptc(profile, blocks)
    else:
        _read_photoshop(profile.removeprefix(_PHOTOSHOP), blocks)


def _read_other(data: Data, blocks: Blocks) -> None:
    """Read a TIFF, which most raw files are, or search any other format for EXIF and XMP."""
    if data[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"IIRO", b"IIRS", b"MMOR", b"IIU\0"):
        _read_tiff(data, blocks)
    elif data[4:8] == b"JXL " and max(data.find(b"brobxml "), data.find(b"brobExif")) >= 0:
        raise UnreadableXmpError("the metadata inside it is compressed with Brotli")
    elif start := min(_search_for_exif(data), default=0):
        _read_tiff(data[start : start + MAX_BYTES], blocks)
    if not blocks.xmp:
        blocks.xmp += _search_for_xmp(data)


def _search_for_exif(data: Data) -> Iterator[int]:
    """Yield the position of the first EXIF block in each byte order."""
    for mark in (b"II*\0", b"MM\0*"):
        start = 7
        while (start := data.find(mark, start + 1)) >= 0:
            if _BEFORE_EXIF.search(data[start - 8 : start]):
                yield start
                break


def _search_for_xmp(data: Data) -> Iterator[bytes]:
    end = 0
    while (start := data.find(_RDF_START, end)) >= 0:
        if (end := data.find(_RDF_END, start)) >= 0:
            yield data[start : end + len(_RDF_END)]
        elif re.match(rb"[^<>]*/>", data[start + 1 : start + 1024]):  # an empty element
            return
        else:
            raise ValueError("The packet has no end.")


def _read_tiff(data: Data, blocks: Blocks) -> None:
    """Read a TIFF file or an EXIF block, which have the same structure."""
    if not data:
        return
    order = blocks.exif_order = {b"II": "<", b"MM": ">"}[data[:2]]
    word = "Q" if b"+" in data[2:4] else "I"  # BigTIFF has 64-bit offsets.
    (first,) = struct.unpack_from(order + word, data, struct.calcsize(word))
    tags = dict(_read_directory(data, first, order, word))
    with suppress(KeyError, struct.error):  # Editors often leave this pointer dangling.
        (second,) = struct.unpack(order + word, tags[_EXIF_IFD])
        tags = dict(_read_directory(data, second, order, word)) | tags
    blocks.exif |= tags
    if tags.get(_TIFF_XMP):
        blocks.xmp.append(tags[_TIFF_XMP])
    _read_iptc(tags.get(_TIFF_IPTC, b""), blocks)
    _read_photoshop(tags.get(_TIFF_PHOTOSHOP, b""), blocks)


def _read_directory(data: Data, start: int, order: str, word: str) -> Iterator[tuple[int, bytes]]:
    """Yield the tags of `_TIFF_TAGS` in the image file directory at `start`, with their values."""
    header = struct.Struct(order + ("Q" if word == "Q" else "H"))
    entry = struct.Struct(f"{order}HH{word}{struct.calcsize(word)}s")
    for index in range(header.unpack_from(data, start)[0]):
        tag, kind, count, value = entry.unpack_from(data, start + header.size + index * entry.size)
        if tag in _TIFF_TAGS:
            size = count * _TIFF_TYPE_SIZES.get(kind, 0)
            if size > len(value):
                (value,) = struct.unpack_from(f"{size}s", data, *struct.unpack(order + word, value))
            yield tag, value[:size]


def _read_photoshop(data: bytes, blocks: Blocks) -> None:
    """Read the IPTC block among Photoshop's image resources."""
    start = 0
    while (start := data.find(b"8BIM", start)) >= 0:
        kind, name_size = struct.unpack_from(">HB", data, start + 4)
        start += 8 + name_size - name_size % 2
        (size,) = struct.unpack_from(">I", data, start)
        if kind == 0x0404:
            _read_iptc(struct.unpack_from(f"{size}s", data, start + 4)[0], blocks)
        start += 4 + size


def _read_iptc(data: bytes, blocks: Blocks) -> None:
    start, end = 0, len(data.rstrip(b"\0"))
    while start < end:
        marker, record, number, size = struct.unpack_from(">BBBH", data, start)
        if marker != 0x1C:
            raise ValueError("This is not the start of a data set.")
        start += 5
        if size & 0x8000:  # The other bits give the length of a longer size.
            length = size & 0x7FFF
            start, size = start + length, int.from_bytes(data[start : start + length])
        (value,) = struct.unpack_from(f"{size}s", data, start)
        blocks.iptc.setdefault((record, number), []).append(value)
        start += size
