"""The metadata inside an image file, and how much of it a new sidecar must repeat.

With a sidecar, digiKam ignores the image's XMP and some of its EXIF and IPTC text, so these are
copied. But Immich and digiKam prefer a sidecar to EXIF, so XMP is not copied if EXIF has a value.
"""

import re
import struct
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from PIL.ExifTags import Base as Exif

from lightning_app.data.images.formats import suffix_of
from lightning_app.files import fingerprint
from lightning_app.outputs.xmp.containers import Blocks, read_blocks
from lightning_app.outputs.xmp.keywords import SUBJECT, is_keyword_field, names_in
from lightning_app.outputs.xmp.packet import Field, Keyword, Packet, UnreadableXmpError

_NAMESPACES = {
    "dc": SUBJECT.namespace,
    "exif": "http://ns.adobe.com/exif/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
}
# The fields that digiKam drops if a sidecar lacks them: the XMP property, its kind of array, its
# IPTC data set in record 2, and its EXIF tag.
_FIELDS = [
    ("dc:title", "Alt", 5, Exif.XPTitle),
    ("dc:description", "Alt", 120, Exif.ImageDescription),
    ("dc:rights", "Alt", 116, Exif.Copyright),
    ("dc:creator", "Seq", 80, Exif.Artist),
    ("exif:UserComment", "Alt", 0, Exif.UserComment),
    ("xmp:Rating", "", 0, Exif.Rating),
    ("photoshop:Urgency", "", 10, 0),
    ("photoshop:Category", "", 15, 0),
    ("photoshop:SupplementalCategories", "Bag", 20, 0),
    ("photoshop:Instructions", "", 40, 0),
    ("photoshop:AuthorsPosition", "", 85, 0),
    ("photoshop:City", "", 90, 0),
    ("Iptc4xmpCore:Location", "", 92, 0),
    ("photoshop:State", "", 95, 0),
    ("Iptc4xmpCore:CountryCode", "", 100, 0),
    ("photoshop:Country", "", 101, 0),
    ("photoshop:TransmissionReference", "", 103, 0),
    ("photoshop:Headline", "", 105, 0),
    ("photoshop:Credit", "", 110, 0),
    ("photoshop:Source", "", 115, 0),
    ("photoshop:CaptionWriter", "", 122, 0),
]
# These describe the image file alone. An export from darktable lists the edits that it already
# has, which darktable would apply again if they were in a sidecar.
_NOT_COPIED = re.compile(
    r"\{http://darktable\.sf\.net/\}(?!colorlabels)|\{http://ns\.adobe\.com/xmp/note/\}"
    r"|.*\}(Thumbnails|DocumentAncestors|Data)$"
)
# XMP's forms of EXIF's tags, without the texts that digiKam drops
_EXIF_IN_XMP = re.compile(
    r"\{http://(ns\.adobe\.com/(tiff|exif)|cipa\.jp/exif)/1\.0/\}"
    r"(?!UserComment|ImageDescription|Artist|Copyright)(?P<name>\w+)"
)
_DATES = r"\}(Creat(e|ion)Date|DateTime(Original|Digitized)|GPSTimeStamp|SourceImageCreateTime)$"
# XMP properties that override EXIF tags of other names. If a sidecar has any of `_DATES`, Immich
# drops all of the image's dates, and its time zone, which may come from its position.
_OVERRIDES = {
    _DATES: {"DateTimeOriginal", "DateTimeDigitized", "GPSLatitude"},
    r"/photoshop/1\.0/\}DateCreated$": {"DateTimeOriginal"},
    r"\}ModifyDate$": {"DateTime"},
    r"/exif/1\.0/\}GPS": {"GPSLatitude"},
    r"/aux/\}": {"MakerNote", "LensModel"},
    r"\}PhotographicSensitivity$": {"ISOSpeedRatings"},
    r"\}Pixel[XY]Dimension$": {"ImageWidth"},
}
_DATE_CREATED = Field("photoshop", _NAMESPACES["photoshop"], "DateCreated", array="")
_BEST_DATES = {
    "DateTimeOriginal": Field("exif", _NAMESPACES["exif"], "DateTimeOriginal"),
    "DateTimeDigitized": Field("xmp", _NAMESPACES["xmp"], "CreateDate"),
}
_IPTC_KEYWORDS, _IPTC_CHARSET, _IPTC_KEYWORD_BYTES = (2, 25), (1, 90), 64
# What IPTC may declare for text that is Windows-1252.
_LATIN_1: tuple[list[bytes], ...] = ([], [b"\x1b.A"], [b"\x1b-A"])
# Other encodings, read as Windows-1252, give symbols, runs of accents, or marks inside a word.
_NOT_WESTERN = re.compile(
    r"[^\0-\x7fÀ-ÖØ-öø-ÿ\xa0©®°«»‘’“”–—…€]|[À-ÿ]{3}|^[^A-Za-z\d]*$|[^\W\d][©®°«»‘“”–—…€]\w"
)
_ENCODINGS = ["utf-8", "ascii", "latin-1", "iso8859-2", "koi8-r", "mac-roman", "mac-cyrillic"]
_ENCODINGS += [f"cp{page}" for page in (874, 932, 936, 949, 950, *range(1250, 1259))]
_LOST_CHARACTER = re.compile(r"\?[\w?]|\ufffd")


class Embedded:
    """An image's XMP `packets`, IPTC and EXIF, and their `digest`. With no file, all are empty."""

    def __init__(self, image: Path | None) -> None:
        self._blocks = blocks = read_blocks(image) if image else Blocks()
        self._exif_names = blocks.exif_names | {"ImageWidth", "ImageLength"}  # Any file has these.
        if image and suffix_of(image.name) in ("avif", "heic", "heif", "hif"):
            self._exif_names.add("Orientation")  # It is in the container.
        exif = sorted(self._exif_names), sorted(blocks.exif.items())
        self.digest = fingerprint(blocks.xmp, blocks.iptc, exif)
        try:
            self.packets = [Packet(data) for data in map(_without_padding, blocks.xmp) if data]
            self._names = names_in(self.packets)
        except UnreadableXmpError as error:
            raise UnreadableXmpError(f"the XMP inside it is unreadable: {error}") from None

    def flat_keywords(self, sidecars: Iterable[Packet]) -> list[Keyword]:
        """Return the IPTC and EXIF keywords, without lossy copies of those in XMP or `sidecars`."""
        names = self._names | names_in(sidecars)
        texts = [
            self._decode(value, "IPTC keywords")
            for value in self._blocks.iptc.get(_IPTC_KEYWORDS, [])
            if not _is_lossy_copy(value.strip(b"\0 "), names)
        ]
        if not self._blocks.iptc.get(_IPTC_CHARSET) and any(map(_LOST_CHARACTER.search, texts)):
            raise UnreadableXmpError("its IPTC keywords have lost letters to `?`: type them again")
        texts += self._exif_text(Exif.XPKeywords).split(";")
        return list(filter(None, map(SUBJECT.parse, texts)))

    def misread_keywords(self) -> set[Keyword]:
        """Return the garbled forms in which version 0.1.0 copied the IPTC keywords."""
        values = self._blocks.iptc.get(_IPTC_KEYWORDS, [])
        misread = {SUBJECT.parse(value.decode("cp1252", "replace")) for value in values}
        try:
            correct = [*self.flat_keywords([]), *map(SUBJECT.parse, self._names)]
        except UnreadableXmpError:  # Without the correct forms, none is known to be garbled.
            return set()
        return misread.difference(correct)

    def is_overridden_by(self, tag: str) -> bool:
        """Return whether the XMP property `tag`, in a sidecar, would replace a value from EXIF."""
        if (same := _EXIF_IN_XMP.match(tag)) and same["name"] in self._exif_names:
            return True
        return any(re.search(key, tag) and self._exif_names & _OVERRIDES[key] for key in _OVERRIDES)

    def remove_overriding_copies(self, sidecar: Packet, start: bytes) -> None:
        """Remove from a sidecar the copies of the image's XMP that would override its EXIF.

        Properties that are in `start`, the XMP that the sidecar was created from, stay.
        """
        copies = sidecar.properties(skip=Packet(start).has)
        for packet in self.packets:
            for tag, values in packet.properties(skip=is_keyword_field).items():
                if copies.get(tag) == values and self.is_overridden_by(tag):
                    sidecar.pop(tag)

    def seed(self, start: bytes) -> Packet:
        """Return a new sidecar: `start`, plus the image's properties. `merge` adds keywords."""
        sidecar = Packet(start)
        has_date = any(re.search(_DATES, tag) for tag in sidecar.properties(is_keyword_field))

        def skip(tag: str) -> object:
            is_unwanted = _NOT_COPIED.match(tag) or (has_date and re.search(_DATES, tag))
            return is_unwanted or is_keyword_field(tag) or self.is_overridden_by(tag)

        for packet in self.packets:
            sidecar.fill_from(packet, skip)
        if not (has_date or sidecar.has(_DATE_CREATED.tag)):
            sidecar.add(_DATE_CREATED, self._dates_only_in_xmp())
        for qualified, array, data_set, tag in _FIELDS:
            prefix, name = qualified.split(":")
            field = Field(prefix, _NAMESPACES[prefix], name, array=array)
            if not sidecar.has(field.tag):
                sidecar.add(field, list(self._texts(name, data_set, tag)))
        return sidecar

    def _dates_only_in_xmp(self) -> list[str]:
        """Return the dates that were not copied though EXIF lacks them, the best first.

        They are kept as photoshop:DateCreated, which digiKam reads and Immich does not.
        """
        dates: list[str] = []
        for exif_name, field in _BEST_DATES.items():
            if exif_name in self._exif_names:
                break
            if self.is_overridden_by(field.tag):
                dates += [date.names[0] for one in self.packets for date in one.read(field)]
        return dates

    def _texts(self, name: str, data_set: int, tag: int) -> Iterator[str]:
        """Yield a field's values. EXIF comes first, since IPTC limits their length."""
        if text := self._exif_text(tag, name):
            yield text
        elif data_set:
            values = dict.fromkeys(self._blocks.iptc.get((2, data_set), []))
            yield from filter(None, (self._decode(value, f"IPTC {name}") for value in values))

    def _exif_text(self, tag: int, name: str = "keywords") -> str:
        value, order = self._blocks.exif.get(tag, b""), self._blocks.exif_order
        if tag == Exif.Rating:
            return str(struct.unpack(f"{order}H", value)[0]) if len(value) == 2 else ""
        if tag in (Exif.XPTitle, Exif.XPKeywords):
            return _from_utf_16(value, "<", name)
        if tag == Exif.UserComment:  # Without an encoding, it is a camera's binary data.
            encoding, value = value[:8], value[8:]
            if encoding != b"ASCII\0\0\0":
                return _from_utf_16(value, order, name) if encoding == b"UNICODE\0" else ""
        # A copyright has two parts. In other fields, what follows the terminator is padding.
        parts = value.split(b"\0")[: 2 if tag == Exif.Copyright else 1]
        return _decode(b"\n".join(parts), f"EXIF {name}", may_be_western=True)

    def _decode(self, value: bytes, name: str) -> str:
        return _decode(value, name, self._blocks.iptc.get(_IPTC_CHARSET, [])[:1] in _LATIN_1)


def _without_padding(packet: bytes) -> bytes:
    return packet.partition(b"<?xpacket end")[0].strip(b"\0 \t\r\n")


def _decode(value: bytes, name: str, may_be_western: bool) -> str:
    """Decode UTF-8, or Windows-1252 if the result reads as Western European text."""
    value = value.strip(b"\0 \r\n")
    if b"\x1b" not in value:  # This switches to another character set.
        with suppress(UnicodeDecodeError):
            return value.decode()
        if may_be_western and not _NOT_WESTERN.search(text := value.decode("cp1252", "replace")):
            return text
    raise _unknown_encoding(name)


def _from_utf_16(value: bytes, order: str, name: str) -> str:
    try:
        text = value[: len(value) // 2 * 2].decode("utf-16-le" if order == "<" else "utf-16-be")
    except UnicodeDecodeError:
        raise _unknown_encoding(f"EXIF {name}") from None
    return text.partition("\0")[0].strip("\ufeff ")


def _unknown_encoding(name: str) -> UnreadableXmpError:
    return UnreadableXmpError(f"the encoding of its {name} is unknown: save the text as XMP")


def _is_lossy_copy(value: bytes, names: Collection[str]) -> bool:
    """Return whether an IPTC keyword is one of `names`, cut short or in a legacy encoding."""
    if value.isascii() and b"?" not in value and len(value) != _IPTC_KEYWORD_BYTES:
        return False
    composed = (unicodedata.normalize("NFC", name) for name in names)
    forms = (name.encode(encoding, "replace") for name in composed for encoding in _ENCODINGS)
    return any(value in (form, form[:_IPTC_KEYWORD_BYTES]) for form in forms)
