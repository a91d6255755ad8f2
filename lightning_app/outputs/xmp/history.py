"""A sidecar's history: what it was before any run, and whether it has been edited since.

`imagetaxa:undo` has four words: the format's version, a hash of the rest of the sidecar, the
earlier file or `-` if there was none, and a hash of the image's metadata, which version 1 lacks.
The earlier file is compressed with the rest of the sidecar as the dictionary, to take little space.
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
_NO_FILE = "-"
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


def with_original(sidecar: Packet, original: bytes | None, image: Embedded) -> bytes:
    """Serialise a sidecar, with a record of the file that undo restores, or None to delete it."""
    sidecar.pop(_UNDO.tag)
    rest, stored = sidecar.to_bytes(), _NO_FILE
    if original is not None:
        compressor = zlib.compressobj(9, zdict=rest)
        stored = b64encode(compressor.compress(original) + compressor.flush()).decode()
    sidecar.add(_UNDO, [f"2 {_hash(rest)} {stored} {image.digest}"])
    return sidecar.to_bytes()


def original_of(data: bytes, image: Embedded, start: bytes) -> bytes | None:
    """Return a sidecar without what any run added, or None if it should then not exist.

    `start` is what a new sidecar starts from: IMG.xmp for IMG.ext.xmp, or else an empty packet.
    """
    if data == _EMPTIED:
        return None
    sidecar = Packet(data)
    written_hash, stored, image_digest = _pop_record(sidecar)
    if not written_hash and not keywords.has_records(sidecar):
        return data
    if written_hash == _hash(rest := sidecar.to_bytes()):  # Nobody has edited it.
        return None if stored == _NO_FILE else _decompress(stored, rest)
    if stored == _NO_FILE and not image_digest:  # Version 1 copied dates that override EXIF.
        image.remove_overriding_copies(sidecar, start)
    may_be_deleted = stored in ("", _NO_FILE) and not keywords.deleted(sidecar, "copied")
    keywords.remove_added(sidecar, image.misread_keywords())
    with suppress(UnreadableXmpError):
        new = image.seed(start) if written_hash else Packet(start)  # 0.1.0 copied only keywords.
        if may_be_deleted and _only_repeats(sidecar, new, image):
            return None
    return sidecar.to_bytes()


def refreshed(data: bytes, image: Embedded, start: bytes, has_only_copies: bool) -> Packet:
    """Parse a sidecar, and update our copies of the image's metadata if it `has_only_copies`."""
    sidecar = Packet(data)
    _, stored, image_digest = _pop_record(sidecar)
    if stored == _NO_FILE and not image_digest:  # Version 1 copied dates that override EXIF.
        image.remove_overriding_copies(sidecar, start)
    if has_only_copies and image_digest != image.digest:
        new = image.seed(start)
        if image_digest:  # The image's metadata has changed.
            for tag in sidecar.properties(skip=keywords.is_keyword_field):
                if new.has(tag) or image.is_overridden_by(tag):
                    sidecar.pop(tag)
        sidecar.fill_from(new, skip=keywords.is_keyword_field)
    return sidecar


def is_same(sidecar: Packet, data: bytes) -> bool:
    """Return whether `sidecar` says the same as the file `data`, apart from its undo record."""
    new, old = (one.properties(lambda tag: tag == _UNDO.tag) for one in (sidecar, Packet(data)))
    return new == old


def _pop_record(sidecar: Packet) -> tuple[str, str, str]:
    """Remove the undo record, and return its words after the version. A missing one is empty."""
    match sidecar.pop(_UNDO.tag).split():
        case []:
            return "", "", ""
        case ["1", written_hash, stored]:
            return written_hash, stored, ""
        case ["2", written_hash, stored, image_digest]:
            return written_hash, stored, image_digest
    raise UnreadableXmpError("its imagetaxa:undo is damaged, or needs a newer imagetaxa")


def _only_repeats(sidecar: Packet, new: Packet, image: Embedded) -> bool:
    """Return whether `sidecar` has just what a `new` one has, and the image's own keywords."""
    copies = keywords.user_keywords([new, *image.packets], image.flat_keywords([new]))
    own, copied = (it.properties(skip=keywords.is_keyword_field) for it in (sidecar, new))
    return own == copied and set(copies).issuperset(keywords.user_keywords([sidecar]))


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _decompress(stored: str, dictionary: bytes) -> bytes:
    with suppress(ValueError, zlib.error):
        inflater = zlib.decompressobj(zdict=dictionary)
        original = inflater.decompress(b64decode(stored), MAX_BYTES)
        if inflater.eof:
            return original
    raise UnreadableXmpError("its imagetaxa:undo is damaged")
