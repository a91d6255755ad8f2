"""The keywords that the user added or rejected. A sidecar keeps them for every later run.

Each item of `imagetaxa:decisions` has the format's version, the command, the verdict, the time and
the keyword, as in `1|tag|added|1800000000.0|animal|dog|Rex`.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lightning_app.outputs.xmp import keywords
from lightning_app.outputs.xmp.packet import Keyword, Packet, UnreadableXmpError
from lightning_app.taxonomy.wordnet import normalise

_VERSION = "1"


class KeywordDecision(NamedTuple):
    """What the user said about one keyword of an image. `cleared` undoes the earlier verdict.

    A rejection holds for both commands. So to change a category, only add the new one.
    """

    keyword: Keyword
    verdict: str  # added, rejected or cleared
    time: float  # Unix seconds
    command: str


def read(sidecar: Packet) -> list[KeywordDecision]:
    return [_parse(*item.names) for item in keywords.recorded(sidecar, "decisions")]


def write(sidecar: Packet, decisions: Iterable[KeywordDecision]) -> None:
    """Replace the decisions that a sidecar records."""
    items = [
        (_VERSION, it.command, it.verdict, str(it.time), *it.keyword.names) for it in decisions
    ]
    keywords.record(sidecar, "decisions", list(map(Keyword.of, items)))


def latest(decisions: Iterable[KeywordDecision]) -> list[KeywordDecision]:
    """Return the latest decision about each tag, and about the category, the oldest first."""
    in_order = sorted((it for it in decisions if it.keyword), key=lambda it: it.time)
    by_subject = {_normalised(it.keyword) if it.command == "tag" else (): it for it in in_order}
    return sorted(by_subject.values(), key=lambda it: it.time)


def apply(
    decisions: Sequence[KeywordDecision], command: str, found: Iterable[Keyword]
) -> list[Keyword]:
    """Return the keywords that `command` writes, given the `latest` decisions and its results."""
    rejections = [it for it in decisions if it.verdict == "rejected"]
    added = [
        it.keyword
        for it in decisions
        if (it.command, it.verdict) == (command, "added")
        and not any(_overrides(rejection, it) for rejection in rejections)
    ]
    if command == "discover" and added:  # An image has one category.
        return added[-1:]
    rejected_names = {_normalised(it.keyword)[-1] for it in rejections}
    kept = [keyword for keyword in found if rejected_names.isdisjoint(_normalised(keyword))]
    return most_specific([*kept, *added])


def most_specific(paths: Iterable[Keyword]) -> list[Keyword]:
    """Drop the keywords that are ancestors of others. Of two spellings, the last is kept."""
    by_names = {_normalised(keyword): keyword for keyword in paths if keyword}
    ancestors = {names[:depth] for names in by_names for depth in range(len(names))}
    return [keyword for names, keyword in by_names.items() if names not in ancestors]


def _overrides(rejection: KeywordDecision, addition: KeywordDecision) -> bool:
    """Return whether a rejection is later, and is about the added keyword or an ancestor of it.

    On another path the spelling counts, since `dog > Daisy` is not `flower > daisy`.
    """
    rejected, added = rejection.keyword, addition.keyword
    on_same_path = _normalised(added)[: len(rejected.names)] == _normalised(rejected)
    return rejection.time > addition.time and (on_same_path or rejected.names[-1] in added.names)


def _normalised(keyword: Keyword) -> tuple[str, ...]:
    return tuple(map(normalise, keyword.identity))


def _parse(*parts: str) -> KeywordDecision:
    try:
        version, command, verdict, time, *path = parts
        if version != _VERSION:
            raise ValueError(version)
        return KeywordDecision(Keyword.of(path), verdict, float(time), command)
    except ValueError:
        problem = "its imagetaxa:decisions is damaged, or needs a newer imagetaxa"
        raise UnreadableXmpError(problem) from None
