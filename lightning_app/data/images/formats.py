"""Image formats, detected by extension or by signature, and the limits on image size."""

import re

MAX_PIXELS = 300_000_000
MAX_BYTES = 1 << 30
TOO_MANY_PIXELS = f"it has more than {MAX_PIXELS // 10**6} megapixels: save a smaller copy"
TOO_MANY_BYTES = f"it is larger than {MAX_BYTES >> 30} GiB: save a smaller copy"

RAW_SUFFIXES = frozenset(
    {"3fr", "arw", "cr2", "cr3", "crw", "dcr", "dng", "erf", "iiq", "kdc", "mef", "mos", "mrw"}
    | {"nef", "nrw", "orf", "pef", "raf", "rw2", "rwl", "sr2", "srf", "srw"}
)
SUFFIXES = RAW_SUFFIXES | frozenset(
    {"apng", "avif", "bmp", "gif", "heic", "heif", "hif", "jfif", "jpe", "jpeg", "jpg", "jxl"}
    | {"mpo", "png", "tif", "tiff", "webp"}
)
SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
# Image formats that are recognised, so that the error can say to convert them.
_UNSUPPORTED_SUFFIXES = frozenset(
    {"eps", "exr", "hdr", "ico", "j2k", "jp2", "pbm", "pgm", "pnm", "ppm", "psd", "svg"}
    | {"tga", "x3f", "xcf"}
)

SIGNATURE_BYTES = 32  # enough to identify every format, and a PNG's bit depth
_SIGNATURES = {
    "jpg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8[79]a",
    "bmp": rb"BM............[\x0c\x28\x34\x38\x40\x6c\x7c]\0",
    "avif": rb"....ftypavi[fs]",
    "heic": rb"....ftyp(?:he[iv][cxms]|m[is]f1)",
    "jxl": rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n",
    "cr2": rb"II\*\0....CR\x02",
    "cr3": rb"....ftypcrx ",
    "crw": rb"II....HEAPCCDR",
    "iiq": rb"II\*\0....IIII.waR",
    "mrw": rb"\0MRM",
    "orf": rb"IIR[OS]|MMOR",
    "raf": rb"FUJIFILMCCD-RAW",
    "rw2": rb"IIU\0",
    "tif": rb"II[*+]\0|MM\0[*+]",  # last, as it is also the container of most raw formats
}


class UnreadableImageError(Exception):
    """An image cannot be read. The message is the reason that goes into skipped.csv."""


def suffix_of(name: str) -> str:
    """Return a file name's extension in lower case without the dot, or "" if it has none."""
    _, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return suffix.lower() if dot else ""


def format_of(head: bytes) -> str | None:
    """Detect the image format from a file's first bytes. Return its usual suffix, or None."""
    found = (name for name, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL))
    return next(found, None)


def is_16_bit_png(head: bytes) -> bool:
    """Return whether a file's first bytes are those of a PNG with 16 bits a channel."""
    return format_of(head) == "png" and head[24:25] == bytes([16])


def unknown_format_reason(suffix: str) -> str:
    """Return the reason to report for a file whose signature is not a supported format."""
    if suffix in _UNSUPPORTED_SUFFIXES:
        return f".{suffix} is not supported: convert it to JPEG or PNG"
    return "not an image in a supported format" if suffix in SUFFIXES else "not an image"


def check_pixels(width: int, height: int) -> None:
    """Raise `UnreadableImageError` if an image of this size exceeds `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise UnreadableImageError(TOO_MANY_PIXELS)
