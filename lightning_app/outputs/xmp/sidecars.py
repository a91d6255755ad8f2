"""Writing keywords in XMP sidecars, and undoing it. The images are never modified."""

import logging
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from tqdm import tqdm

from lightning_app.files import folder_lock, staged
from lightning_app.outputs.xmp import decisions, history, keywords, places
from lightning_app.outputs.xmp.decisions import KeywordDecision
from lightning_app.outputs.xmp.embedded import Embedded
from lightning_app.outputs.xmp.packet import EMPTY, Keyword, Packet, UnreadableXmpError
from lightning_app.taxonomy.io import exports

log = logging.getLogger(__name__)


class ImageKeywords(NamedTuple):
    """What to write for one image."""

    image: Path
    found: Sequence[tuple[str, ...]]  # its labels' paths, with or without their ancestors
    decisions: Sequence[KeywordDecision] = ()


class Outcome(NamedTuple):
    """The result of writing one sidecar. For a failure, `path` is the file or folder at fault."""

    path: Path
    action: Literal["created", "updated", "removed", "unchanged", "failed"]
    detail: str = ""  # the keywords added and removed, or the cause


class _LeftAloneError(Exception):
    """Stops the writing of one image's sidecars. Its argument is the failed `Outcome`."""


def keyword_of(path: Iterable[str]) -> Keyword:
    """Return a label's path as a keyword, without the characters that readers take as syntax."""
    return Keyword.of(map(exports.keyword, path))


def warn_of_first_write(images: Iterable[Path]) -> None:
    """Log how photo managers treat a sidecar, unless a run has already written all of these."""
    with suppress(OSError):
        if all(history.is_written(Path(f"{image}.xmp")) for image in images):
            return
    log.warning(
        "When darktable or Lightroom loads a sidecar, it drops the edits that are only in its "
        "database. If you use either, have it write its own sidecars first."
    )


def write_sidecars(
    command: Literal["discover", "tag"], images: Iterable[ImageKeywords], dry_run: bool
) -> list[Outcome]:
    """Replace the keywords that `command` wrote for each image, following the user's decisions.

    The decisions given are merged by time with those that the image's sidecars already hold. A dry
    run writes nothing. Returns an outcome for each sidecar: failures are not raised.
    """
    list_folder = lru_cache(maxsize=256)(places.names_by_stem)
    outcomes: list[Outcome] = []
    for item in tqdm(images, "Sidecars", delay=1):
        folder = item.image.parent
        try:
            with _attribute_errors_to(folder), folder_lock(folder):
                paths = places.sidecars_of(item.image, list_folder(folder))
                outcomes += _update(command, item, paths, dry_run)
        except _LeftAloneError as error:
            outcomes.append(error.args[0])
    return outcomes


def undo_sidecars(sidecars: Iterable[Path], dry_run: bool) -> tuple[list[Outcome], Counter[str]]:
    """Take back what any run wrote in these .xmp files, and keep the user's later edits.

    Returns an outcome for each sidecar that a run wrote, and the number of the user's decisions
    that were taken back, by verdict. Failures are not raised.
    """
    list_folder = lru_cache(maxsize=256)(places.names_by_stem)
    outcomes: list[Outcome] = []
    taken_back = set()  # An image's two sidecars hold the same decisions.
    for path in tqdm(sidecars, "Sidecars", delay=1):
        try:
            with _attribute_errors_to(path), folder_lock(path.parent):
                if history.is_written(path):
                    data, names = _read(path), list_folder(path.parent)
                    outcomes += (undone := _undo(path, data, names, dry_run))
                    if undone[0].action != "failed":
                        image = places.image_of(path, names) or path
                        taken_back |= {(image, it) for it in decisions.read(Packet(data))}
        except _LeftAloneError as error:
            outcomes.append(error.args[0])
    return outcomes, Counter(decision.verdict for _, decision in taken_back)


def _update(command: str, item: ImageKeywords, paths: list[Path], dry_run: bool) -> list[Outcome]:
    """Merge one image's keywords into its sidecars at `paths`, and save those that change."""
    found = item.found
    if command == "discover":
        from lightning_app.taxonomy.category_paths import with_capitals  # It imports nltk.

        found = list(map(with_capitals, found))
    leaves = decisions.most_specific(map(keyword_of, found))
    old = {path: _read(path) for path in paths if os.path.lexists(path)}
    has_keywords = leaves or any(it.verdict != "cleared" for it in item.decisions)
    if not (has_keywords or any(keywords.has_records(Packet(data)) for data in old.values())):
        return []

    # Read everything first, so that an unreadable file leaves all the image's sidecars alone.
    starts = {path: _start(path, paths) for path in paths}
    originals = {}  # what undo restores, or None if it deletes the file
    with _attribute_errors_to(item.image):
        image = Embedded(item.image)
        sidecars = {path: image.seed(starts[path]) for path in paths if path not in old}
    for path, data in old.items():
        with _attribute_errors_to(path):
            originals[path] = history.original_of(data, image, starts[path])
            has_only_copies = not originals[path]
            sidecars[path] = history.refreshed(data, image, starts[path], has_only_copies)
    with _attribute_errors_to(item.image):
        existing = _find_existing([sidecars[path] for path in paths], image)
    stored = [decision for path in paths for decision in decisions.read(sidecars[path])]

    obstacle, outcomes = places.why_not_writable(item.image.parent), []
    for path in paths:
        sidecar, original = sidecars[path], originals.get(path)
        _merge(sidecar, command, leaves, stored, item.decisions, existing)
        if path in old and history.is_same(sidecar, old[path]):
            new: bytes | None = old[path]
        elif leaves or keywords.needs_records(sidecar):
            new = history.with_original(sidecar, original, image)
        else:  # Nothing of ours is left in it.
            new = original
        if new or path in old:
            outcomes.append(_save(path, old.get(path), new, obstacle, dry_run))
    return outcomes


def _start(path: Path, paths: list[Path]) -> bytes:
    """Return what a new sidecar starts from: IMG.ext.xmp copies the IMG.xmp that it hides."""
    return _read(paths[1]) if path == paths[0] and paths[1:] and paths[1].exists() else EMPTY


def _merge(
    sidecar: Packet,
    command: str,
    found: list[Keyword],
    stored: list[KeywordDecision],
    given: Sequence[KeywordDecision],
    existing: keywords.Existing,
) -> None:
    """Write the keywords `found` by `command`. Decisions also change the other command's."""
    latest = decisions.latest([*stored, *given])
    newly_added = {it.keyword for it in latest if it.verdict == "added" and it not in stored}
    decisions.write(sidecar, latest)
    for owner in ("discover", "tag") if latest else (command,):
        own = keywords.recorded(sidecar, owner)
        if owner == command:  # If a found `beagle` is rejected, a `dog` written earlier stays.
            own = [*found, *(it for it in own if any(map(it.is_ancestor_of, found)))]
        keywords.merge(sidecar, owner, decisions.apply(latest, owner, own), existing, newly_added)


def _undo(path: Path, data: bytes, names: places.Names, dry_run: bool) -> list[Outcome]:
    """Restore one sidecar. Its image gets an outcome too if it holds copies of added keywords."""
    start, embedded, in_image = EMPTY, Embedded(None), []
    if image := places.image_of(path, names):
        # Without the image's metadata, an edited sidecar is never found redundant, and is kept.
        with suppress(OSError, UnreadableXmpError, _LeftAloneError):
            embedded = Embedded(image)
            start = _start(path, places.sidecars_of(image, names))
            in_image = _find_existing([Packet(data)], embedded).embedded
    # A bundle is no obstacle here: version 0.1.0 wrote in them, and undo takes that back too.
    obstacle = None if places.is_writable(path.parent) else places.why_not_writable(path.parent)
    outcomes = [_save(path, data, history.original_of(data, embedded, start), obstacle, dry_run)]
    if image and in_image:
        cause = "another program copied added keywords into the image: remove them with it"
        outcomes.append(Outcome(image, "failed", cause))
    return outcomes


def _find_existing(sidecars: Sequence[Packet], image: Embedded) -> keywords.Existing:
    flat = image.flat_keywords(sidecars)
    return keywords.find_existing(sidecars, image.packets, flat, image.misread_keywords())


def _read(path: Path) -> bytes:
    """Read a sidecar and check that it parses, so that any error is reported for this file."""
    with _attribute_errors_to(path):
        if path.is_symlink() or not path.is_file():
            raise UnreadableXmpError("a link, or not a regular file")
        data = path.read_bytes()
        keywords.user_keywords([packet := Packet(data)])  # These three raise if a field is damaged.
        keywords.needs_records(packet)
        decisions.read(packet)
    return data


def _save(
    path: Path,
    old: bytes | None,
    new: bytes | None,
    obstacle: tuple[Path, str] | None,
    dry_run: bool,
) -> Outcome:
    """Change a sidecar from `old` to `new`, where None is no file, unless this is a dry run."""
    if new == old:
        return Outcome(path, "unchanged")
    if obstacle:
        return Outcome(obstacle[0], "failed", obstacle[1])
    if old and not places.is_writable(path):
        return Outcome(path, "failed", "read-only")
    try:
        if new and not dry_run:
            _replace(path, new)
        elif not dry_run:
            path.unlink()
    except OSError as error:
        return _failure(path, error)
    before, after = (Packet(data or EMPTY).read(keywords.LIGHTROOM) for data in (old, new))
    changes = ["+" + " > ".join(keyword.names) for keyword in after if keyword not in before]
    changes += ["-" + " > ".join(keyword.names) for keyword in before if keyword not in after]
    if not old:
        return Outcome(path, "created", ", ".join(changes))
    return Outcome(path, "updated" if new else "removed", ", ".join(changes))


def _replace(path: Path, data: bytes) -> None:
    """Write a file atomically, keeping the mode and owner of the file that it replaces."""
    with staged(path.parent) as stage:
        new = stage / path.name
        new.write_bytes(data)
        # The photo manager must keep write access. Some file systems have no permissions.
        with suppress(OSError):
            shutil.copymode(path, new)
            if hasattr(os, "chown"):
                os.chown(new, path.stat().st_uid, path.stat().st_gid)


@contextmanager
def _attribute_errors_to(path: Path) -> Iterator[None]:
    """Turn an I/O or XMP error in the block into a failed `Outcome` for `path`, and raise it."""
    try:
        yield
    except (OSError, UnreadableXmpError) as error:
        raise _LeftAloneError(_failure(path, error)) from error


def _failure(path: Path, error: Exception) -> Outcome:
    return Outcome(path, "failed", getattr(error, "strerror", None) or str(error))
