"""The ID of a picture, which stays the same when a file's metadata is rewritten.

Users' decisions are stored under these IDs, so the bytes that are hashed must never change.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress

from lightning_app.data.images import containers, heif, jpeg, jpeg_xl, tiff
from lightning_app.data.images.containers import Part
from lightning_app.data.images.formats import format_of

PNG_PICTURE = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"acTL", b"fcTL", b"fdAT"}
WEBP_PICTURE = {b"VP8 ", b"VP8L", b"ALPH", b"ANMF"}
GIF_PICTURE = {b"header", b"frame", b"\xf9"}  # The extension has a frame's delay and transparency.
_RW2_DATA_OFFSET = 280  # a TIFF tag
_MAX_GROWTH = 8  # The pieces of a damaged file may overlap, and add up to any size.


def picture_id(data: bytes) -> str:
    """Return 32 hexadecimal digits of the SHA-256 hash of an image file's coded pixels.

    Metadata, colour profiles, orientation tags and thumbnails are left out. Nothing is decoded. A
    file in an unknown format, or whose pixels cannot be found, is hashed whole.
    """
    pieces = []
    with suppress(*containers.DAMAGE):
        pieces = _coded_pixels(memoryview(data), format_of(data))
    if not 0 < sum(map(len, pieces)) <= _MAX_GROWTH * len(data):
        pieces = [memoryview(data)]
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()[:32]


def _coded_pixels(file: memoryview, format: str | None) -> list[memoryview]:
    """Return the pieces of a file that determine its pixels, or none if they are not known."""
    match format:
        case "jpg":
            segments = jpeg.first_image(file)[0]
            kinds = {segment.kind for segment in segments} - jpeg.METADATA
            return _contents(segments, kinds, required={containers.SCAN_DATA})
        case "png":
            return _contents(containers.png_chunks(file), PNG_PICTURE, required={b"IDAT"})
        case "webp":
            return _contents(containers.webp_chunks(file), WEBP_PICTURE, required=WEBP_PICTURE)
        case "gif":
            return _contents(containers.gif_blocks(file), GIF_PICTURE, required={b"frame"})
        case "heic" | "avif":
            return heif.coded_pixels(file)
        case "jxl":
            return jpeg_xl.codestream(file)
        case "tif" | "cr2" | "orf" | "iiq":
            return tiff.coded_pixels(file)
        case "cr3":
            return _contents(containers.boxes(file), {b"mdat"}, required={b"mdat"})
        # In these raw formats, the sensor data runs from a given offset to the end.
        case "mrw":
            return [file[8 + int.from_bytes(file[4:8]) :]]
        case "raf":
            return [file[int.from_bytes(file[100:104]) :]]
        case "rw2":
            structure = containers.TiffStructure(file)
            entries, _ = structure.directory(structure.first)
            return [file[structure.numbers(entries[_RW2_DATA_OFFSET])[0] :]]
    return []


def _contents(parts: Iterable[Part], kinds: set[bytes], required: set[bytes]) -> list[memoryview]:
    """Return the contents of the parts of these `kinds`, if any part is of a `required` kind."""
    chosen = [part for part in parts if part.kind in kinds]
    has_pixels = any(part.kind in required and part.content for part in chosen)
    return [part.content for part in chosen] if has_pixels else []
