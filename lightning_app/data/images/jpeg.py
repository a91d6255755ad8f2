"""Repair of a JPEG that has all of its pixels but no end marker, as some phones' panoramas do."""

import io
import re

from PIL import Image

_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd8\xff])")  # not a stuffed byte, a restart or a fill
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_FILLERS = bytes(64), bytes(range(254, 0, -3))
_START_OF_SCAN = 0xDA
_FRAMES, _PROGRESSIVE_FRAMES = {0xC0, 0xC1, 0xC2, 0xC9, 0xCA}, {0xC2, 0xCA}


def with_end_marker(data: bytes) -> bytes | None:
    """Return a JPEG with an end marker after its last scan, or None if it is truncated.

    libjpeg fills in missing data without an error. So the file is decoded with two different
    continuations: it is complete only if neither of them reaches the pixels.
    """
    if (scan := _last_scan(data)) is None:
        return None
    body = data[: scan.stop].rstrip(b"\xff")
    # If the data stops between restart intervals, libjpeg skips to the next interval's marker.
    restart = bytes([0xFF, 0xD0 + len(_RESTART.findall(data[scan])) % 8])
    first, second = (
        Image.open(
            io.BytesIO(body + filler + restart + filler + _END), formats=["JPEG"]
        ).histogram()
        for filler in _FILLERS
    )
    return body + _END if first == second else None


def _last_scan(data: bytes) -> slice | None:
    """Return the range of the last scan's data, or None if the file lacks some of its scans."""
    missing: set[tuple[int, int]] = set()  # the components' coefficients that lack their last bit
    position, is_progressive = 2, False
    while marker := _MARKER.search(data, position):
        kind, start = marker[1][0], marker.end()
        position = start + int.from_bytes(data[start : start + 2])
        segment = data[start + 2 : position]
        if kind in _FRAMES:
            missing = {(component, i) for component in segment[6::3] for i in range(64)}
            is_progressive = kind in _PROGRESSIVE_FRAMES
        elif kind == _START_OF_SCAN and len(segment) >= 6 and position < len(data):
            first, last, bits = segment[-3:] if is_progressive else (0, 63, 0)
            if bits % 16 == 0:
                missing -= {(c, i) for c in segment[1:-3:2] for i in range(first, last + 1)}
            if not missing:
                following = _MARKER.search(data, position)
                return slice(position, following.start() if following else len(data))
    return None
