"""Turn paths, such as `animal > dog`, into tags with parents."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from lightning_app.errors import LineError
from lightning_app.taxonomy.io.entries import Entry, warn
from lightning_app.taxonomy.tree import MAX_LEVELS
from lightning_app.taxonomy.wordnet import normalise

_ARROW = re.compile(r"[-=]?>>?|→| [›»] ")
_OTHER_SEPARATORS = ("|", "::", "/", "\\")
_ALIASES = " (also "  # as `taxonomy show --search` prints them


def split_arrows(name: str) -> list[str]:
    """Return the steps of a path such as `animal > dog`. Any other name is one step."""
    steps = [step.strip() for step in _ARROW.split(name)]
    return steps if all(steps) and "<" not in name else [name]


def expand_arrows(entries: Sequence[Entry]) -> list[Entry]:
    """Expand the names that are paths with arrows, unless all are comparisons like `age > 60`."""
    paths = [split_arrows(entry.name) for entry in entries]
    if not any(re.match(r"[^\d=$€£]", step) for steps in paths for step in steps[1:]):
        return list(entries)
    expanded = []
    for entry, steps in zip(entries, paths, strict=True):
        name, _, aliases = steps[-1].partition(_ALIASES)
        if aliases.endswith(")"):
            entry, steps[-1] = entry._replace(aliases=tuple(aliases[:-1].split(", "))), name
        expanded.append((entry._replace(parent=split_arrows(entry.parent)[-1]), steps))
    return from_paths(expanded)


def expand_separator(path: Path, entries: list[Entry]) -> list[Entry]:
    """Expand a flat list that is made of paths with a separator such as `/` or `|`.

    Names such as `AC/DC` hold these characters too. So most lines must be part of a path, and
    some must share their first step.
    """
    if any(entry.parent for entry in entries):
        return entries
    for mark in _OTHER_SEPARATORS:
        if not any(mark in entry.name for entry in entries):
            continue
        paths = {tuple(_split(entry.name, mark)) for entry in entries}
        tops = Counter(steps[0] for steps in paths)
        nested = [steps for steps in paths if len(steps) > 1]
        related = sum(len(steps) > 1 or tops[steps[0]] > 1 for steps in paths)
        is_most = related == len(paths) or (len(nested) > 1 and 2 * related > len(paths))
        has_names = any(re.search(r"[^\W\d]{2}", steps[0]) for steps in nested)  # Not 1/2 or f/8.
        if is_most and has_names and len(tops) < len(paths):
            warn(path, f"reading {mark} as the separator of levels. A JSON list keeps it in names.")
            return from_paths((entry, _split(entry.name, mark)) for entry in entries)
    return entries


def _split(name: str, separator: str) -> list[str]:
    """Return the steps of a path, without the `.` and empty steps of a listing of folders."""
    return [step for step in map(str.strip, name.split(separator)) if step.strip(".")] or [name]


def from_paths(paths: Iterable[tuple[Entry, list[str]]]) -> list[Entry]:
    """Return one entry for each distinct step of the paths.

    A path has the names from the top down to its entry. It may also start at a tag that another
    path places, as `dog > beagle` does after `animal > dog`.
    """
    found: dict[tuple[str, str], Entry] = {}  # by parent and name
    listed: set[tuple[str, str]] = set()  # the tags that end a path
    for entry, steps in paths:
        if len(steps) > MAX_LEVELS:
            raise LineError(entry.line, f"the path is over {MAX_LEVELS} levels deep: shorten it.")
        for parent, name in zip([entry.parent, *steps], steps, strict=False):
            key = normalise(parent), normalise(name)
            found.setdefault(key, Entry(entry.line, name, parent))
        known = found[key]
        if known.definition and entry.definition not in ("", known.definition):
            raise LineError(entry.line, f"{known.name!r:.80} has two definitions: keep one.")
        found[key] = known._replace(
            definition=known.definition or entry.definition,
            synset=known.synset or entry.synset,
            aliases=known.aliases or entry.aliases,
        )
        listed.add(key)
    only_starts = {("", name) for parent, name in found if parent} - listed  # not at the top level
    return [tag for key, tag in found.items() if key not in only_starts]
