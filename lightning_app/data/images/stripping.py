"""Copies of image files without private metadata, such as the position, date and owner's name.

Each format has an allow-list: the pixels, the colour profile and the orientation.
"""

import io
import struct
import zlib
from contextlib import suppress

from PIL import ExifTags, Image

from lightning_app.data.images import containers, heif, jpeg, jpeg_xl, tiff
from lightning_app.data.images.decoding import is_raw, read_orientation
from lightning_app.data.images.formats import format_of, suffix_of
from lightning_app.data.images.identity import GIF_PICTURE, PNG_PICTURE, WEBP_PICTURE
from lightning_app.data.images.sample import Sample

_PNG_COLOUR = {b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"sBIT", b"cICP", b"mDCV", b"cLLI"}
_GIF_LOOPS_AND_PROFILE = b"\xff\x0bNETSCAPE2.0", b"\xff\x0bICCRGBG1012"
_WEBP_HAS_XMP, _WEBP_HAS_EXIF = 0x04, 0x08  # flags of the VP8X chunk
_JPEG_XL_BOXES = {b"JXL ", b"ftyp", b"jxll", b"jxlc", b"jxlp"}


def without_metadata(sample: Sample) -> bytes:
    """Return an image file with the same coded pixels, and no private metadata.

    Camera raw needs its maker notes, so it becomes a JPEG. So does any other file whose metadata
    cannot be separated from its pixels. Decoding those may raise `UnreadableImageError`.
    """
    if not is_raw(sample.data, suffix_of(sample.key)):
        with suppress(Exception):  # If the file is damaged, decoding gives the reason.
            return _strip(sample.data)
    return to_jpeg(sample)


def to_jpeg(sample: Sample) -> bytes:
    """Decode an image, and encode it as an upright sRGB JPEG with no metadata."""
    sample.decode().save(buffer := io.BytesIO(), "JPEG", quality=95)
    return buffer.getvalue()


def _strip(data: bytes) -> bytes:
    file = memoryview(data)
    match format_of(data):
        case "jpg":
            return _strip_jpeg(data, _orientation_exif(data))
        case "png":
            return _strip_png(file, _orientation_exif(data))
        case "webp":
            return _strip_webp(file, _orientation_exif(data))
        case "gif":
            return _strip_gif(file)
        case "heic" | "avif":
            return heif.blank_metadata(data)
        case "tif":
            return tiff.blank_metadata(file)
        case "jxl" if original := jpeg_xl.original_jpeg(data):  # Only this has a usable profile.
            return _strip(original)
        case "jxl" if not data.startswith(b"\xff"):
            return b"".join(b.whole for b in containers.boxes(file) if b.kind in _JPEG_XL_BOXES)
        case "jxl" | "bmp":  # A bare codestream and a bitmap have no metadata.
            return data
    raise ValueError("The format is unknown.")


def _orientation_exif(data: bytes) -> bytes:
    """Return an EXIF block that holds only the file's orientation, or b"" if it is upright."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation = read_orientation(data)
    return exif.tobytes().removeprefix(jpeg.EXIF) if 2 <= orientation <= 8 else b""


def _strip_jpeg(data: bytes, exif: bytes) -> bytes:
    """Keep the first image only. MPF images and a motion photo's video come after it."""

    def segment(kind: bytes, content: bytes) -> bytes:
        return struct.pack(">BcH", 0xFF, kind, len(content) + 2) + content

    jfif, kept = b"", [segment(b"\xe1", jpeg.EXIF + exif) if exif else b""]
    segments, _ = jpeg.first_image(memoryview(data))
    for kind, content, whole in segments:
        if kind not in jpeg.METADATA or content[:12] == b"ICC_PROFILE\0":
            kept.append(bytes(whole))
        elif content[:5] == b"JFIF\0":  # It implies YCbCr. Its thumbnail gets the size 0 × 0.
            jfif = segment(kind, bytes(content[:12]) + b"\0\0")
        elif kind == b"\xee" and content[:5] == b"Adobe":  # the colour transform
            kept.append(segment(kind, bytes(content[:12])))
    stripped = b"".join([jpeg.START, jfif, *kept])
    if bytes(segments[-1].whole[-16:]) + jpeg.END in data:  # The end marker follows the last scan.
        return stripped + jpeg.END
    if completed := jpeg.with_end_marker(stripped):
        return completed
    raise ValueError("The pixel data is truncated or damaged.")


def _strip_png(file: memoryview, exif: bytes) -> bytes:
    kinds = PNG_PICTURE | _PNG_COLOUR
    header, *kept = (bytes(c.whole) for c in containers.png_chunks(file) if c.kind in kinds)
    if exif:
        checksum = zlib.crc32(b"eXIf" + exif)
        header += len(exif).to_bytes(4) + b"eXIf" + exif + checksum.to_bytes(4)
    return b"".join([file[:8], header, *kept, containers.PNG_END])


def _strip_webp(file: memoryview, exif: bytes) -> bytes:
    kinds = WEBP_PICTURE | {b"VP8X", b"ICCP", b"ANIM"}
    body = bytearray().join(c.whole for c in containers.webp_chunks(file) if c.kind in kinds)
    if body.startswith(b"VP8X"):  # Its content starts with the flags.
        body[8] &= ~(_WEBP_HAS_XMP | _WEBP_HAS_EXIF)
        if exif:
            body[8] |= _WEBP_HAS_EXIF
            body += struct.pack("<4sI", b"EXIF", len(exif)) + exif
    return struct.pack("<4sI4s", b"RIFF", len(body) + 4, b"WEBP") + body


def _strip_gif(file: memoryview) -> bytes:
    kept = (
        block.whole
        for block in containers.gif_blocks(file)
        if block.kind in GIF_PICTURE or block.content[:13] in _GIF_LOOPS_AND_PROFILE
    )
    return b"".join(kept) + b";"
