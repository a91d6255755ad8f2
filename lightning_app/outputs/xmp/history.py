"""Working out what a sidecar was before any run changed it.

Each written sidecar has an `imagetaxa:undo` property of three words: the format's version, a hash
of the rest of the sidecar, and the earlier file, or `-` if there was none. The earlier file is
compressed with the rest of the sidecar as the dictionary, so it takes little more space than its
differences. If the hash no longer matches, the user has edited the sidecar, and only the added
keywords are removed from it.
"""

import hashlib
import zlib
from base64 import b64decode, b64encode
from contextlib import suppress
from pathlib import Path

from lightning_app.outputs.xmp import keywords
from lightning_app.outputs.xmp.embedded import Embedded
from lightning_app.outputs.xmp.packet import MAX_BYTES, Field, Packet, UnreadableXmpError

_UNDO = Field("imagetaxa", keywords.NAMESPACE, "undo", array="")
_VERSION, _NO_FILE = "1", "-"
# What version 0.1.0 left of a sidecar that it had created, once its last keyword was removed.
_EMPTIED = b"""<?xml version='1.0' encoding='UTF-8'?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about=""/>
 </rdf:RDF>
</x:xmpmeta>
"""


def is_written(sidecar: Path) -> bool:
    """Return whether a run may have written this sidecar. It is not parsed."""
    data = sidecar.read_bytes() if sidecar.is_file() else b""  # A pipe would block.
    return keywords.NAMESPACE.encode() in data or data == _EMPTIED


def with_original(sidecar: Packet, original: bytes | None) -> bytes:
    """Serialise a sidecar, with a record of the file that undo restores, or None to delete it."""
    sidecar.pop(_UNDO.tag)
    rest, stored = sidecar.to_bytes(), _NO_FILE
    if original is not None:
        compressor = zlib.compressobj(9, zdict=rest)
        stored = b64encode(compressor.compress(original) + compressor.flush()).decode()
    sidecar.add(_UNDO, [f"{_VERSION} {_hash(rest)} {stored}"])
    return sidecar.to_bytes()


def original_of(data: bytes, image: Embedded, start: bytes) -> bytes | None:
    """Return a sidecar without what any run added, or None if it should then not exist.

    Args:
        data: The sidecar.
        image: The metadata inside its image.
        start: For IMG.ext.xmp, the IMG.xmp that it may have been copied from.
    """
    if data == _EMPTIED:
        return None
    sidecar = Packet(data)
    record = sidecar.pop(_UNDO.tag).split()
    if not record and not keywords.has_records(sidecar):
        return data
    if record and (record[0] != _VERSION or len(record) != 3):
        raise UnreadableXmpError("its imagetaxa:undo is damaged, or needs a newer imagetaxa")
    if record and record[1] == _hash(rest := sidecar.to_bytes()):
        return None if record[2] == _NO_FILE else _decompress(record[2], rest)
    garbled = image.misread_keywords().intersection(keywords.recorded(sidecar, "copied"))
    may_be_created = not record or record[2] == _NO_FILE  # Version 0.1.0 kept no such record.
    may_be_deleted = may_be_created and not keywords.has_deleted_copies(sidecar)
    keywords.remove_added(sidecar, garbled)
    with suppress(UnreadableXmpError):
        if may_be_deleted and _only_repeats(sidecar, image, start, is_seeded=bool(record)):
            return None
    return sidecar.to_bytes()


def _only_repeats(sidecar: Packet, image: Embedded, start: bytes, is_seeded: bool) -> bool:
    """Return whether `sidecar` has just what a new one copies from `start` and from the image."""
    new = image.seed(start) if is_seeded else Packet(start)
    new.pop(_UNDO.tag)
    copies = keywords.user_keywords([new, *image.packets], image.flat_keywords([new]))
    return set(copies).issuperset(keywords.user_keywords([sidecar])) and (
        sidecar.statements(keywords.is_keyword_field) == new.statements(keywords.is_keyword_field)
    )


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _decompress(stored: str, dictionary: bytes) -> bytes:
    with suppress(ValueError, zlib.error):
        inflater = zlib.decompressobj(zdict=dictionary)
        original = inflater.decompress(b64decode(stored), MAX_BYTES)
        if inflater.eof:
            return original
    raise UnreadableXmpError("its imagetaxa:undo is damaged")
