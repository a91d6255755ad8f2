"""Merging a file's decisions into those that a run already has."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import mode
from typing import TypeVar

from lightning_app.data.labels import match_keys, warn_of_unmatched
from lightning_app.errors import InputError
from lightning_app.results.decisions import ABOUT_ONE_IMAGE, Decision, TagVerdict, latest_categories
from lightning_app.results.run import Run
from lightning_app.taxonomy.wordnet import normalise

_MAX_SHOWN = 100_000  # pictures whose undecided categories are recorded at a time

G = TypeVar("G")
V = TypeVar("V")

log = logging.getLogger(__name__)


def with_pictures(
    given: Sequence[Decision], record: Sequence[Decision], pictures: Mapping[str, str]
) -> list[Decision]:
    """Return a file's decisions, each with its picture. Those that match no image are dropped.

    `given` may name images only by key. `record` has the decisions so far, and `pictures` are the
    run's, by key. Raise `InputError` if no key is an image's, or an image gets two categories.
    """
    # A key means the picture that it had when the file was first read, though it may have moved.
    read_before = {(it.file_time, it.subject, it.key): it.picture for it in record if it.file_time}
    keys = {it.key for it in given if not it.picture}
    matches = match_keys(keys, pictures)
    resolved, found_keys, replaced = [], {}, set()
    for decision in given:
        key = matches.get(decision.key, decision.key)
        earlier = read_before.get((decision.file_time, decision.subject, key))
        if picture := decision.picture or earlier or pictures.get(key):
            resolved.append(decision._replace(picture=picture, key=key))
            found_keys[decision.key] = key
        if earlier and not decision.picture and pictures.get(key, earlier) != earlier:
            replaced.add(key)
    noun = "correction" if any(it.subject for it in given) else "label"
    warn_of_unmatched(sorted(keys), found_keys, pictures, noun)
    if replaced:
        log.warning(
            f"{len(replaced):,} images, such as {min(replaced)}, are not those that the {noun}s "
            "were given for. If they are right for these too, save the file again."
        )
    _check_one_category_each(resolved)
    return _with_first_times(resolved, record)


def unrecorded(given: Iterable[Decision], record: Sequence[Decision]) -> list[Decision]:
    """Return the decisions that a record lacks. Undecided rows count only for new pictures."""
    known, seen = set(record), latest_categories(record)
    return [it for it in given if it not in known and (it.time or it.picture not in seen)]


def for_whole_categories(
    new: Sequence[Decision], record: Sequence[Decision], before: Run
) -> list[Decision]:
    """Return the decisions that extend a file's renames to the pictures that it does not list.

    A large report holds only some of the images, and others may have come or gone since.

    Args:
        new: The file's decisions, for every image that it lists.
        record: The decisions so far.
        before: The results, with those applied.
    """
    old, now = latest_categories(record), latest_categories([*record, *new])
    # Each picture's category and key. The record also knows the pictures that are now absent.
    names = {picture: (decision.name, decision.key) for picture, decision in old.items()}
    names |= zip(before.pictures, zip(before.names(), before.keys, strict=True), strict=True)
    listed = {decision.picture for decision in new}

    # In each category, the listed pictures vote for what happened to it. None means nothing did.
    votes: dict[str, list[Decision | None]] = defaultdict(list)
    for picture in sorted(listed & names.keys()):
        decision = now[picture]
        if decision.verdict not in ABOUT_ONE_IMAGE:
            is_change = decision.time and decision != old.get(picture)
            votes[normalise(names[picture][0])].append(decision if is_change else None)
    winners = {name: _most_common(own) for name, own in votes.items()}

    followers = []
    for picture, (name, key) in names.items():
        if picture not in listed and (winner := winners.get(normalise(name))):
            is_placed = picture in old and old[picture].verdict in ABOUT_ONE_IMAGE
            verdict = old[picture].verdict if is_placed else winner.verdict
            followers.append(winner._replace(verdict=verdict, picture=picture, key=key))
    return followers


def as_shown(results: Run, record: Sequence[Decision]) -> list[Decision]:
    """Return decisions that note the category in which the user saw each undecided picture.

    Later runs tell from these which pictures are new, and what else a new one might belong to.
    """
    old, shown = latest_categories(record), []
    for row in results.pictures.argsort()[:_MAX_SHOWN].tolist():
        picture, label = results.pictures[row], results.labels[results.assignments[row]]
        last = old.get(picture)
        if last is None or (last.verdict == "shown" and last.name != label.name):
            time = last.time if last else 0
            shown.append(Decision(time, "shown", (label.name,), picture, results.keys[row]))
    return shown


def changes(
    before: Run, edited: Run, time: int, removed: TagVerdict = "withdrawn"
) -> list[Decision]:
    """Return the decisions that a user made by editing a run's table. A dropped image has none.

    `removed` is the verdict on a deleted tag. The default rejects nothing, as suits a filter.
    """
    pictures, old = dict(zip(before.keys, before.pictures, strict=True)), before.by_key()
    decisions = []
    for key, labels in edited.by_key().items():
        if key not in old:
            continue
        was, now = {it.path for it in old[key]}, {it.path for it in labels}
        about = pictures[key], key
        if before.command == "tag":
            for path in sorted(was - now):
                has_descendant = any(other[: len(path)] == path for other in now)
                verdict: TagVerdict = "withdrawn" if has_descendant else removed
                decisions.append(Decision(time, verdict, path, *about))
            decisions += [Decision(time, "present", path, *about) for path in sorted(now - was)]
        elif labels[0].name != old[key][0].name:
            decisions.append(Decision(time, "placed", (labels[0].name,), *about))
    return decisions


def most_common_by(groups: Iterable[G], values: Iterable[V]) -> dict[G, V]:
    """Return the most common value in each group. `groups` has the group of each value."""
    counts = Counter(zip(groups, values, strict=True))
    return {group: value for (group, value), _ in counts.most_common()[::-1]}


def _most_common(votes: Sequence[Decision | None]) -> Decision | None:
    """Return the first vote that has the most common verdict and name."""
    choices = [(it.verdict, it.path) if it else None for it in votes]
    return votes[choices.index(mode(choices))]


def _with_first_times(given: Iterable[Decision], record: Sequence[Decision]) -> list[Decision]:
    """Backdate the rows of a file without times that only repeat what was read before.

    Otherwise, adding one row to the file would make all its rows override later decisions.
    """
    from_files = sorted((it for it in record if it.file_time), key=lambda it: it.file_time)
    last_said = {(it.picture, it.subject, file): it for it in from_files for file in (it.file, "")}
    already_read = {it._replace(time=0): it for it in from_files}

    def backdated(decision: Decision) -> Decision:
        if not decision.file_time:  # It has its own time.
            return decision
        for file in (decision.file, ""):  # this file, and then any file
            last = last_said.get((decision.picture, decision.subject, file))
            if last and (last.verdict, last.path) == (decision.verdict, decision.path):
                decision = decision._replace(time=min(last.time, decision.time))
        return already_read.get(decision._replace(time=0), decision)

    return list(map(backdated, given))


def _check_one_category_each(decisions: Iterable[Decision]) -> None:
    """Raise `InputError` if two spellings of one key have different names at one time."""
    names: dict[tuple[str, str, int], str] = {}
    for it in decisions:
        if it.file_time and not it.subject:
            first = names.setdefault((it.key, it.picture, it.file_time), it.name)
            if normalise(first) != normalise(it.name):
                raise InputError(f"{it.key} is labelled both {first} and {it.name}: keep one.")
