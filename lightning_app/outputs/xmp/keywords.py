"""Whose keywords are whose, and how a run's join the user's in a sidecar.

A photo manager reads only the first of its fields that is present, so a new field would hide the
keywords of the others. The user's are therefore copied into all three.

What was added is recorded in the sidecar. So a later run can take back its own keywords and no
others, and it does not add again what the user has since deleted.
"""

from collections.abc import Iterable, Sequence

from lightning_app.outputs.runs import Command
from lightning_app.outputs.xmp.packet import Field, Keyword, Packet

SUBJECT = Field("dc", "http://purl.org/dc/elements/1.1/", "subject")
LIGHTROOM = Field("lr", "http://ns.adobe.com/lightroom/1.0/", "hierarchicalSubject", "|")
DIGIKAM = Field("digiKam", "http://www.digikam.org/ns/1.0/", "TagsList", "/", "Seq")
# digiKam falls back on the last two, which are read but never written.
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
    return packet.read(_RECORDS[command])


def users_own(packets: Iterable[Packet], iptc: Iterable[str]) -> list[Keyword]:
    """Every keyword that no run added. A flat one counts unless it only repeats a level of one."""
    paths: list[Keyword] = []
    flat: list[Keyword] = []
    for packet in packets:
        ours = {*recorded(packet, "discover"), *recorded(packet, "tag")}
        present = _paths(packet)
        paths += [keyword for keyword in present if keyword not in ours]
        repeats = set(_levels(present))
        flat += [keyword for keyword in packet.read(SUBJECT) if keyword not in repeats]
    flat += map(SUBJECT.parse, iptc)
    # Some programs repeat the whole path in the flat field.
    repeats = {*_levels(paths), *(SUBJECT.parse(LIGHTROOM.spell(path)) for path in paths)}
    return list(dict.fromkeys(paths + [word for word in flat if word and word not in repeats]))


def merge(
    sidecar: Packet, command: Command, found: Sequence[Keyword], own: Sequence[Keyword]
) -> None:
    """`found` takes the place of what that command found before."""
    earlier, copied = set(recorded(sidecar, command)), set(sidecar.read(_RECORDS["copied"]))
    ours = [keyword for keyword in found if keyword not in own]
    others = recorded(sidecar, "tag" if command == "discover" else "discover")
    stale = earlier.intersection(_paths(sidecar)).difference(found, own, others)
    new = [keyword for keyword in own if keyword not in copied]
    new += [keyword for keyword in ours if keyword not in earlier]
    sidecar.edit(LIGHTROOM, new, stale)
    sidecar.edit(DIGIKAM, new, stale)
    kept = [*own, *sidecar.read(LIGHTROOM), *sidecar.read(DIGIKAM)]
    sidecar.edit(SUBJECT, _levels(new), set(_levels(stale)).difference(_levels(kept)))
    sidecar.edit(_RECORDS[command], ours, earlier.difference(ours))
    sidecar.edit(_RECORDS["copied"], own, copied.difference(own))


def _paths(packet: Packet) -> list[Keyword]:
    return [keyword for field in HIERARCHIES for keyword in packet.read(field)]


def _levels(keywords: Iterable[Keyword]) -> list[Keyword]:
    return [Keyword.of([name]) for keyword in keywords for name in keyword.names]
