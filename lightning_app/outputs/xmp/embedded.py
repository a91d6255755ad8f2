"""Reading the keywords embedded in an image file, which a new sidecar would otherwise hide."""

import mmap
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, IptcImagePlugin

from lightning_app.outputs.xmp.keywords import HIERARCHIES, SUBJECT
from lightning_app.outputs.xmp.packet import Packet, UnreadableXmpError

_START, _END = b"<rdf:RDF", b"</rdf:RDF>"
_KEYWORD_FIELD = re.compile("|".join(f":{f.name}" for f in (SUBJECT, *HIERARCHIES)).encode())
_IPTC_KEYWORDS, _IPTC_CHARSET, _IPTC_UTF_8 = (2, 25), (1, 90), b"\x1b%G"


def read_embedded(image: Path) -> tuple[list[Packet], list[str]]:
    """Return an image file's XMP packets that contain keywords, and its IPTC keywords."""
    packet, iptc = _from_header(image)
    try:
        packets = [packet.rstrip(b"\0")] if packet else list(_scan_for_xmp(image))
        return [Packet(data) for data in packets if _KEYWORD_FIELD.search(data)], iptc
    except UnreadableXmpError as error:
        raise UnreadableXmpError(f"the XMP inside it is unreadable: {error}") from None


def _from_header(image: Path) -> tuple[bytes, list[str]]:
    """Return the XMP packet and IPTC keywords that Pillow finds. Both are empty if it fails."""
    packet, iptc = b"", {}
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # Pillow's warnings concern the pixels.
            Image.open(image, formats=("JPEG", "PNG", "TIFF", "WEBP")) as opened,
        ):
            packet = bytes(opened.info.get("xmp", b""))
            iptc = IptcImagePlugin.getiptcinfo(opened) or {}
    except Exception:  # An unsupported format, or damage, which raises many different types.
        pass
    values = iptc.get(_IPTC_KEYWORDS) or []
    encoding = "utf-8" if iptc.get(_IPTC_CHARSET) == _IPTC_UTF_8 else "cp1252"
    values = values if isinstance(values, list) else [values]
    return packet, [value.decode(encoding, "replace") for value in values if value]


def _scan_for_xmp(image: Path) -> Iterator[bytes]:
    """Yield XMP packets by searching the file's bytes, for formats such as HEIC or camera raw."""
    if not image.stat().st_size:
        return
    with image.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        end = 0
        while 0 <= (start := data.find(_START, end)) < (end := data.find(_END, start)):
            yield data[start : end + len(_END)]
