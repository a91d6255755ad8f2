"""Merging a run's keywords with the user's keywords in a sidecar.

A photo manager reads only the first keyword field that it finds, so a new field could hide the
others. The user's keywords are therefore copied into dc:subject, Lightroom's and digiKam's fields.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from lightning_app.outputs.xmp.packet import Field, Keyword, Packet

NAMESPACE = "urn:imagetaxa:keywords/1/"
SUBJECT = Field("dc", "http://purl.org/dc/elements/1.1/", "subject")
LIGHTROOM = Field("lr", "http://ns.adobe.com/lightroom/1.0/", "hierarchicalSubject", "|")
DIGIKAM = Field("digiKam", "http://www.digikam.org/ns/1.0/", "TagsList", "/", "Seq")
# Nothing is added to the others. digiKam fills them, and reads them if the first two are missing.
# ExifTool spells Microsoft's namespace without the last slash.
HIERARCHIES = (
    LIGHTROOM,
    DIGIKAM,
    Field("MicrosoftPhoto", "http://ns.microsoft.com/photo/1.0/", "LastKeywordXMP", "/"),
    Field("MicrosoftPhoto", "http://ns.microsoft.com/photo/1.0", "LastKeywordXMP", "/"),
    Field("mediapro", "http://ns.iview-multimedia.com/mediapro/1.0/", "CatalogSets", "|"),
)
# Our records let a later run remove its own keywords and no others. docs/exports.md lists them.
_RECORDS = {
    name: Field("imagetaxa", NAMESPACE, name, "|")
    for name in ("discover", "tag", "copied", "deleted", "embedded", "decisions")
}
_KEYWORD_TAGS = {field.tag for field in (SUBJECT, *HIERARCHIES)}


class Existing(NamedTuple):
    """The keywords that an image and its sidecars have before a run."""

    from_user: list[Keyword]
    embedded: list[Keyword]  # added by a run, and since copied into the image
    garbled: set[Keyword]  # wrong copies of the user's keywords


def is_keyword_field(tag: str) -> bool:
    """Return whether an XMP property holds keywords, or is one of our records."""
    return tag in _KEYWORD_TAGS or tag.startswith(f"{{{NAMESPACE}}}")


def recorded(packet: Packet, *records: str) -> list[Keyword]:
    """Return the keywords in the named records, such as those that `tag` added."""
    return [keyword for name in records for keyword in packet.read(_RECORDS[name])]


def record(sidecar: Packet, name: str, keywords: Sequence[Keyword]) -> None:
    """Replace the keywords in a record."""
    sidecar.edit(_RECORDS[name], keywords, set(recorded(sidecar, name)).difference(keywords))


def has_records(sidecar: Packet) -> bool:
    return bool(recorded(sidecar, *_RECORDS))


def names_in(packets: Iterable[Packet]) -> set[str]:
    """Return the name of every level of every keyword in `packets`."""
    fields = (SUBJECT, *HIERARCHIES)
    keywords = (keyword for packet in packets for field in fields for keyword in packet.read(field))
    return {name for keyword in keywords for name in keyword.names}


def find_existing(
    sidecars: Sequence[Packet],
    packets: Sequence[Packet],
    flat: Sequence[Keyword],
    misread: Collection[Keyword],
) -> Existing:
    """Sort keywords by origin. The last three arguments come from the image, through `Embedded`."""
    copied = {keyword for sidecar in sidecars for keyword in recorded(sidecar, "copied")}
    in_image = user_keywords(packets, flat)
    present, not_copied = set(in_image), set(in_image) - copied
    records = ("discover", "tag", "deleted", "embedded")
    added = dict.fromkeys(keyword for each in sidecars for keyword in recorded(each, *records))
    # A program may have copied a run's keyword into the image, whole or as its last name.
    embedded = [each for each in added if each in present or _leaf(each) in not_copied]
    ours = {*embedded, *_levels(embedded)}
    from_image = [keyword for keyword in in_image if keyword not in ours]
    garbled = copied.intersection(misread)
    from_user = _without_repeats([*user_keywords(sidecars), *from_image], sidecars, packets)
    return Existing([each for each in from_user if each not in garbled], embedded, garbled)


def user_keywords(packets: Sequence[Packet], others: Iterable[Keyword] = ()) -> list[Keyword]:
    """Return the keywords in `packets` that no run added, and the flat keywords `others`.

    A flat keyword is left out if it only repeats a level of a hierarchical keyword.
    """
    paths: list[Keyword] = []
    flat: list[Keyword] = []
    for packet in packets:
        generated = recorded(packet, "discover", "tag")
        present, words = _hierarchical_keywords(packet), packet.read(SUBJECT)
        paths += [keyword for keyword in present if keyword not in generated]
        repeats = set(_levels(present))
        for keyword in generated:  # Deleting one may leave its parents, or all its levels, behind.
            *parents, leaf = _levels([keyword])
            repeats.update(parents, [leaf] if set(words).issuperset(parents) else [])
        flat += [keyword for keyword in words if keyword not in repeats]
    return _without_repeats([*paths, *flat, *others], packets)


def merge(
    sidecar: Packet,
    command: str,
    found: Sequence[Keyword],
    existing: Existing,
    restore: set[Keyword],
) -> None:
    """Replace the keywords that `command` added earlier with those `found`, and copy the user's.

    A keyword that the user deleted in a photo manager is added again only if it is in `restore`.
    """
    from_user = existing.from_user
    earlier, copied = set(recorded(sidecar, command)), set(recorded(sidecar, "copied"))
    from_other_command = recorded(sidecar, "tag" if command == "discover" else "discover")
    gone = [*recorded(sidecar, "deleted"), *deleted(sidecar, "discover", "tag")]
    # A deleted keyword that is still in `earlier` stays in that record, but is not written again.
    unwanted = {*from_user, *(set(gone) - earlier - restore)}
    generated = [keyword for keyword in found if keyword not in unwanted]
    new = [keyword for keyword in from_user if keyword not in copied]
    new += [keyword for keyword in generated if keyword not in earlier - restore]
    current = {*generated, *from_user, *from_other_command}
    sidecar.edit(SUBJECT, add=_levels(new))
    sidecar.edit(LIGHTROOM, add=new)
    sidecar.edit(DIGIKAM, add=new)
    _remove(sidecar, (earlier | existing.garbled) - current, from_user)
    record(sidecar, command, generated)
    record(sidecar, "copied", from_user)
    record(sidecar, "deleted", [each for each in gone if each not in current])
    record(sidecar, "embedded", [each for each in existing.embedded if each not in current])


def remove_added(sidecar: Packet, misread: set[Keyword]) -> None:
    """Remove both commands' keywords, our copies of `misread` keywords, and all records."""
    garbled = misread.intersection(recorded(sidecar, "copied"))
    added = {*recorded(sidecar, "discover", "tag"), *garbled}
    _remove(sidecar, added, set(user_keywords([sidecar])) - added)
    for field in _RECORDS.values():
        sidecar.pop(field.tag)


def needs_records(sidecar: Packet) -> bool:
    """Return whether a later run would need any of this sidecar's records."""
    return bool(recorded(sidecar, *_RECORDS.keys() - {"copied"}) or deleted(sidecar, "copied"))


def deleted(sidecar: Packet, *records: str) -> list[Keyword]:
    """Return the recorded keywords that a field lacks. Some programs edit only one field."""
    paths = set(sidecar.read(LIGHTROOM)).intersection(sidecar.read(DIGIKAM))
    words = set(sidecar.read(SUBJECT))
    keywords = recorded(sidecar, *records)
    return [keyword for keyword in keywords if keyword not in paths or _leaf(keyword) not in words]


def _remove(sidecar: Packet, stale: Collection[Keyword], from_user: Iterable[Keyword]) -> None:
    """Remove keywords from every field, except for the levels that other keywords still use."""
    for field in HIERARCHIES:
        sidecar.edit(field, remove=stale)
    kept = [*from_user, *sidecar.read(LIGHTROOM), *sidecar.read(DIGIKAM)]
    sidecar.edit(SUBJECT, remove=set(_levels(stale)).difference(_levels(kept)))


def _without_repeats(keywords: Sequence[Keyword], *sources: Iterable[Packet]) -> list[Keyword]:
    """Drop the flat keywords that repeat a hierarchical one, as a level or as its whole path."""
    listed = {each for some in sources for one in some for each in _hierarchical_keywords(one)}
    paths = [keyword for keyword in keywords if keyword in listed]
    repeats = {*_levels(paths), *(SUBJECT.parse(LIGHTROOM.format(path)) for path in paths)}
    return list(dict.fromkeys(paths + [word for word in keywords if word not in repeats]))


def _hierarchical_keywords(packet: Packet) -> list[Keyword]:
    return [keyword for field in HIERARCHIES for keyword in packet.read(field)]


def _levels(keywords: Iterable[Keyword]) -> list[Keyword]:
    """Split hierarchical keywords into one flat keyword for each level."""
    return [SUBJECT.parse(name) for keyword in keywords for name in keyword.names]


def _leaf(keyword: Keyword) -> Keyword:
    return SUBJECT.parse(keyword.names[-1])
