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
from itertools import takewhile
from pathlib import Path

from PIL.ExifTags import GPSTAGS, IFD, TAGS
from PIL.ExifTags import Base as Exif

from lightning_app.data.images.containers import (
    DAMAGE,
    START_OF_SCAN,
    TiffEntry,
    TiffStructure,
    jpeg_segments,
    png_chunks,
)
from lightning_app.outputs.xmp.packet import MAX_BYTES, UnreadableXmpError

_XMP, _EXTENDED_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_EXIF, _PHOTOSHOP = b"Exif\0\0", b"Photoshop 3.0\0"
# What precedes EXIF's byte-order mark in WebP, in HEIC and RAF, in CR3, and in AVIF and JPEG XL.
_BEFORE_EXIF = re.compile(rb"(?:EXIF....|Exif\0\0|CMT1|\0{4})\Z", re.DOTALL)
_RDF_START, _RDF_END = b"<rdf:RDF", b"</rdf:RDF>"
_TIFF_TAGS = {Exif.XMLPacket, Exif.IPTCNAA, Exif.ImageResources, Exif.Rating, Exif.UserComment}
_TIFF_TAGS |= {Exif.ImageDescription, Exif.Artist, Exif.Copyright, Exif.XPTitle, Exif.XPKeywords}


@dataclass
class Blocks:
    """An image file's metadata, with its text still encoded."""

    xmp: list[bytes] = field(default_factory=list)
    iptc: dict[tuple[int, int], list[bytes]] = field(default_factory=dict)  # by record and data set
    exif: dict[int, bytes] = field(default_factory=dict)  # by tag, as a plain int for `digest`
    exif_names: set[str] = field(default_factory=set)  # of all EXIF and GPS tags that have a value
    exif_order: str = "<"  # the byte order, as `struct` writes it


def read_blocks(image: Path) -> Blocks:
    """Return an image file's metadata. Raise `UnreadableXmpError` if it is damaged."""
    blocks = Blocks()
    if not image.stat().st_size:
        return blocks
    with image.open("rb") as file:  # The map closes when its last view is gone.
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        if data[:2] == b"\xff\xd8":
            _read_jpeg(memoryview(data), blocks)
        elif data[:4] == b"\x89PNG":
            _read_png(memoryview(data), blocks)
        else:
            _read_other(data, blocks)
    except (*DAMAGE, zlib.error):
        raise UnreadableXmpError("the metadata inside it is damaged") from None
    return blocks


def _read_jpeg(jpeg: memoryview, blocks: Blocks) -> None:
    resources, extended = b"", []
    for part in takewhile(lambda part: part.kind != START_OF_SCAN, jpeg_segments(jpeg)):
        segment = bytes(part.content)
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


def _read_png(png: memoryview, blocks: Blocks) -> None:
    for kind, content, _ in png_chunks(png):
        if kind == b"eXIf":
            _read_tiff(bytes(content).removeprefix(_EXIF), blocks)
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            name, _, body = bytes(content).partition(b"\0")
            if name == b"XML:com.adobe.xmp":
                blocks.xmp.append(_png_text(kind, body))
            elif re.fullmatch(rb"Raw profile type (xmp|iptc|8bim|exif|app1)", name, re.IGNORECASE):
                # ImageMagick's format: the type, the length, and then hexadecimal digits.
                digits = b"".join(_png_text(kind, body).lstrip().split(b"\n")[2:])
                _read_profile(name[17:].lower(), bytes.fromhex(digits.decode()), blocks)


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


def _read_other(data: mmap.mmap, blocks: Blocks) -> None:
    """Read a TIFF, which most raw files are, or search any other format for EXIF and XMP."""
    if data[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"IIRO", b"IIRS", b"MMOR", b"IIU\0"):
        _read_tiff(data, blocks)
    elif data[4:8] == b"JXL " and max(data.find(b"brobxml "), data.find(b"brobExif")) >= 0:
        raise UnreadableXmpError("the metadata inside it is compressed with Brotli")
    elif start := min(_search_for_exif(data), default=0):
        _read_tiff(data[start : start + MAX_BYTES], blocks)
    if not blocks.xmp:
        blocks.xmp += _search_for_xmp(data)


def _search_for_exif(data: mmap.mmap) -> Iterator[int]:
    """Yield the position of the first EXIF block in each byte order."""
    for mark in (b"II*\0", b"MM\0*"):
        start = 7
        while (start := data.find(mark, start + 1)) >= 0:
            if _BEFORE_EXIF.search(data[start - 8 : start]):
                yield start
                break


def _search_for_xmp(data: mmap.mmap) -> Iterator[bytes]:
    end = 0
    while (start := data.find(_RDF_START, end)) >= 0:
        if (end := data.find(_RDF_END, start)) >= 0:
            yield data[start : end + len(_RDF_END)]
        elif re.match(rb"[^<>]*/>", data[start + 1 : start + 1024]):  # an empty element
            return
        else:
            raise ValueError("The packet has no end.")


def _read_tiff(data: bytes | mmap.mmap, blocks: Blocks) -> None:
    """Read a TIFF file or an EXIF block, which have the same structure."""
    if not data:
        return
    tiff = TiffStructure(memoryview(data))
    entries, _ = tiff.directory(tiff.first)
    with suppress(*DAMAGE):  # Editors often leave this pointer dangling.
        entries = tiff.directory(tiff.numbers(entries[IFD.Exif])[0])[0] | entries
    blocks.exif_names |= _names(tiff, entries, TAGS)
    with suppress(*DAMAGE):
        gps, _ = tiff.directory(tiff.numbers(entries[IFD.GPSInfo])[0])
        blocks.exif_names |= _names(tiff, gps, GPSTAGS)
    tags = {tag: data[entry.value] for tag, entry in entries.items() if tag in _TIFF_TAGS}
    if any(entries[tag].value.stop > len(data) for tag in tags.keys() - {Exif.UserComment}):
        raise ValueError("A value is beyond the end.")
    blocks.exif_order = tiff.order
    blocks.exif |= tags
    if tags.get(Exif.XMLPacket):
        blocks.xmp.append(tags[Exif.XMLPacket])
    _read_iptc(tags.get(Exif.IPTCNAA, b""), blocks)
    _read_photoshop(tags.get(Exif.ImageResources, b""), blocks)


def _names(tiff: TiffStructure, entries: dict[int, TiffEntry], names: dict[int, str]) -> set[str]:
    """Return the names of the entries. Cameras fill an unknown date or place with 0 or spaces."""
    starts = {tag: bytes(tiff.data[entries[tag].value][:24]) for tag in entries.keys() & names}
    return {names[tag] for tag, start in starts.items() if start.strip(b"0: \0")}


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
