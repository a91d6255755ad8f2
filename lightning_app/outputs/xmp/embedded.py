"""The keywords inside an image file, which a new sidecar would hide."""

import mmap
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, IptcImagePlugin

from lightning_app.outputs.xmp.keywords import HIERARCHIES, SUBJECT
from lightning_app.outputs.xmp.packet import Packet, UnreadableXmpError

_START, _END = b"<rdf:RDF", b"</rdf:RDF>"
_NAMES_A_FIELD = re.compile("|".join(f":{f.name}" for f in (SUBJECT, *HIERARCHIES)).encode())
_KEYWORDS, _CHARACTER_SET, _UTF_8 = (2, 25), (1, 90), b"\x1b%G"


def read_embedded(image: Path) -> tuple[list[Packet], list[str]]:
    """Its XMP packets that hold keywords, and its IPTC keywords."""
    packet, iptc = _from_header(image)
    try:
        packets = [packet.rstrip(b"\0")] if packet else list(_scan(image))
        return [Packet(data) for data in packets if _NAMES_A_FIELD.search(data)], iptc
    except UnreadableXmpError as error:
        raise UnreadableXmpError(f"the XMP inside it is unreadable: {error}") from None


def _from_header(image: Path) -> tuple[bytes, list[str]]:
    packet, iptc = b"", {}
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # They concern the pixels.
            Image.open(image, formats=("JPEG", "PNG", "TIFF", "WEBP")) as opened,
        ):
            packet = bytes(opened.info.get("xmp", b""))
            iptc = IptcImagePlugin.getiptcinfo(opened) or {}
    except Exception:  # Another format, or damage that shows as any of a dozen types.
        pass
    values = iptc.get(_KEYWORDS) or []
    encoding = "utf-8" if iptc.get(_CHARACTER_SET) == _UTF_8 else "cp1252"
    values = values if isinstance(values, list) else [values]
    return packet, [value.decode(encoding, "replace") for value in values if value]


def _scan(image: Path) -> Iterator[bytes]:
    """XMP is made to be found in a file of any format, such as HEIC or camera raw."""
    if not image.stat().st_size:
        return
    with image.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        end = 0
        while 0 <= (start := data.find(_START, end)) < (end := data.find(_END, start)):
            yield data[start : end + len(_END)]
