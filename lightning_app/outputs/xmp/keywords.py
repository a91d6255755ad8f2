"""Merging a run's keywords with the user's keywords in a sidecar.

A photo manager reads only the first keyword field that it finds, so adding a field could hide the
keywords in the others. The user's keywords are therefore copied into all three fields that are
written: dc:subject, Lightroom's and digiKam's.

The sidecar also records what each command added. A later run can then remove its own old keywords
and no others, and it does not restore keywords that the user has deleted.
"""

from collections.abc import Iterable, Sequence

from lightning_app.outputs.runs import Command
from lightning_app.outputs.xmp.packet import Field, Keyword, Packet

SUBJECT = Field("dc", "http://purl.org/dc/elements/1.1/", "subject")
LIGHTROOM = Field("lr", "http://ns.adobe.com/lightroom/1.0/", "hierarchicalSubject", "|")
DIGIKAM = Field("digiKam", "http://www.digikam.org/ns/1.0/", "TagsList", "/", "Seq")
# The last two are only read, never written. digiKam uses them if the others are missing.
HIERARCHIES = (
    LIGHTROOM,
    DIGIKAM,
    Field("MicrosoftPhoto", "http://ns.microsoft.com/photo/1.0/", "LastKeywordXMP", "/"),
    Field("mediapro", "http://ns.iview-multimedia.com/mediapro/1.0/", "CatalogSets", "|"),
)
_RECORDS = {
    name: Field("imagetaxa", "urn:imagetaxa:keywords/1/", name, "|")
    for name in ("discover", "tag", "copied")
}


def recorded(packet: Packet, command: Command) -> list[Keyword]:
    """Return the keywords that `command` added to this packet in an earlier run."""
    return packet.read(_RECORDS[command])


def user_keywords(packets: Iterable[Packet], iptc: Iterable[str]) -> list[Keyword]:
    """Return the keywords in `packets` and `iptc` that no run added.

    A flat keyword is left out if it only repeats a level of a hierarchical keyword.
    """
    paths: list[Keyword] = []
    flat: list[Keyword] = []
    for packet in packets:
        generated = {*recorded(packet, "discover"), *recorded(packet, "tag")}
        present = _hierarchical_keywords(packet)
        paths += [keyword for keyword in present if keyword not in generated]
        repeats = set(_levels(present))
        flat += [keyword for keyword in packet.read(SUBJECT) if keyword not in repeats]
    flat += map(SUBJECT.parse, iptc)
    # Some programs repeat the whole path in the flat field.
    repeats = {*_levels(paths), *(SUBJECT.parse(LIGHTROOM.format(path)) for path in paths)}
    return list(dict.fromkeys(paths + [word for word in flat if word and word not in repeats]))


def merge(
    sidecar: Packet, command: Command, found: Sequence[Keyword], from_user: Sequence[Keyword]
) -> None:
    """Edit `sidecar` in place, replacing the keywords that `command` added earlier.

    Args:
        sidecar: The packet to edit.
        command: The command whose results are written.
        found: The keywords of this run.
        from_user: The user's keywords, which are kept and copied into all three fields.
    """
    earlier, copied = set(recorded(sidecar, command)), set(sidecar.read(_RECORDS["copied"]))
    generated = [keyword for keyword in found if keyword not in from_user]
    from_other_command = recorded(sidecar, "tag" if command == "discover" else "discover")
    stale = earlier.intersection(_hierarchical_keywords(sidecar)).difference(
        found, from_user, from_other_command
    )
    new = [keyword for keyword in from_user if keyword not in copied]
    new += [keyword for keyword in generated if keyword not in earlier]
    sidecar.edit(LIGHTROOM, new, stale)
    sidecar.edit(DIGIKAM, new, stale)
    kept = [*from_user, *sidecar.read(LIGHTROOM), *sidecar.read(DIGIKAM)]
    sidecar.edit(SUBJECT, _levels(new), set(_levels(stale)).difference(_levels(kept)))
    sidecar.edit(_RECORDS[command], generated, earlier.difference(generated))
    sidecar.edit(_RECORDS["copied"], from_user, copied.difference(from_user))


def _hierarchical_keywords(packet: Packet) -> list[Keyword]:
    return [keyword for field in HIERARCHIES for keyword in packet.read(field)]


def _levels(keywords: Iterable[Keyword]) -> list[Keyword]:
    """Split hierarchical keywords into one flat keyword for each level."""
    return [Keyword.of([name]) for keyword in keywords for name in keyword.names]
