"""Where a JPEG's first image ends, also if it has no end marker, as in some phones' panoramas."""

import io
import re
import struct

from PIL import Image

from lightning_app.data.images.containers import SCAN_DATA, START_OF_SCAN, Part, jpeg_segments

START, END, EXIF = b"\xff\xd8", b"\xff\xd9", b"Exif\0\0"
METADATA = {bytes([marker]) for marker in (*range(0xE0, 0xF0), 0xFE)}  # APP0 to APP15, and COM
_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAMES = {b"\xc0", b"\xc1", b"\xc9"}, {b"\xc2", b"\xca"}
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_FILLERS = bytes(64), bytes(range(254, 0, -3))


def first_image(jpeg: memoryview) -> tuple[list[Part], bool]:
    """Return the segments up to the last scan's data, and whether every scan is there."""
    segments, is_progressive = [], False
    # Each (component, coefficient) that lacks its last bit. A placeholder waits for the frame.
    missing = {(-1, -1)}
    for segment in jpeg_segments(_without_samsung_trailer(jpeg)):
        segments.append(segment)
        kind, content, _ = segment
        if kind in _SEQUENTIAL_FRAMES | _PROGRESSIVE_FRAMES:
            missing = {(component, i) for component in content[6::3] for i in range(64)}
            is_progressive = kind in _PROGRESSIVE_FRAMES
        elif kind == START_OF_SCAN and len(content) >= 6:
            first, last, bits = content[-3:] if is_progressive else (0, 63, 0)
            if bits % 16 == 0:  # Al = 0: this scan has the coefficients' last bit.
                missing -= {(c, i) for c in content[1:-3:2] for i in range(first, last + 1)}
        elif kind == SCAN_DATA and content and not missing:
            return segments, True
    return segments, False


def with_end_marker(data: bytes) -> bytes | None:
    """Return a JPEG with an end marker after its last scan, or None if it is truncated.

    libjpeg fills in missing data without an error. So the file is decoded with two different
    continuations: it is complete only if neither of them reaches the pixels.
    """
    segments, has_every_scan = first_image(memoryview(data))
    if not has_every_scan:
        return None
    body = START + b"".join(segment.whole for segment in segments).rstrip(b"\xff")
    # If the data stops between restart intervals, libjpeg skips to the next interval's marker.
    restart = bytes([0xFF, 0xD0 + len(_RESTART.findall(segments[-1].content)) % 8])
    files = (io.BytesIO(body + filler + restart + filler + END) for filler in _FILLERS)
    first, second = (Image.open(file, formats=["JPEG"]).histogram() for file in files)
    return body + END if first == second else None


def _without_samsung_trailer(jpeg: memoryview) -> memoryview:
    """Cut off the data that Samsung appends. With no end marker, it would pass for scan data."""
    index_start = len(jpeg) - 8 - int.from_bytes(jpeg[-8:-4], "little")
    index = jpeg[max(index_start, 0) : -8]
    if jpeg[-4:] != b"SEFT" or index[:4] != b"SEFH" or len(index) % 12:
        return jpeg
    # An entry has a block's type, its distance back from the index, and its size.
    distances = [distance for _, distance, _ in struct.iter_unpack("<3I", index[12:])]
    return jpeg[: index_start - max(distances, default=0)]
