"""Writing a run's results as XMP sidecars, and undoing it. The images are never modified."""

import os
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from tqdm import tqdm

from lightning_app.errors import InputError
from lightning_app.files import staged
from lightning_app.outputs.category_paths import with_capitals
from lightning_app.outputs.runs import Command, Label, Run, most_specific
from lightning_app.outputs.xmp import history, keywords, places
from lightning_app.outputs.xmp.containers import Blocks, read_blocks
from lightning_app.outputs.xmp.embedded import Embedded
from lightning_app.outputs.xmp.packet import EMPTY, Keyword, Packet, UnreadableXmpError
from lightning_app.taxonomy.io import exports

_WARNING = (
    "Warning: when darktable or Lightroom loads a sidecar, it drops the edits that are only in its "
    "database. If you use either, have it write its own sidecars first."
)


class Outcome(NamedTuple):
    """The result of writing one sidecar. For a failure, `path` is the file or folder at fault."""

    path: Path
    action: Literal["created", "updated", "removed", "unchanged", "failed"]
    detail: str = ""  # the keywords added and removed, or the cause


class _UnreadableError(Exception):
    """Stops the writing of one image's sidecars. Its argument is the failed `Outcome`."""


def warn_of_first_write(images: Iterable[Path]) -> None:
    """Print how photo managers treat a sidecar, unless a run has already written all of these."""
    with suppress(OSError):
        if all(history.is_written(_bytes_of(Path(f"{image}.xmp"))) for image in images):
            return
    print(_WARNING, file=sys.stderr)


def write_sidecars(run: Run, files: Mapping[str, Path], dry_run: bool) -> list[Outcome]:
    """Create or update the sidecars of every image in a run.

    Args:
        run: The labels to write as keywords.
        files: The images' paths by key.
        dry_run: Whether to only report the changes, without writing anything.

    Returns:
        An outcome for each sidecar. Failures are returned, not raised.
    """
    list_folder = lru_cache(maxsize=256)(places.names_by_stem)
    outcomes: list[Outcome] = []
    for key, labels in tqdm(run.labels.items(), "Sidecars", delay=1):
        if key not in files:
            outcomes.append(Outcome(Path(key), "failed", "no longer among the images"))
            continue
        found = _keywords(run.command, labels)
        try:
            outcomes += _update_sidecars(files[key], list_folder, run.command, found, dry_run)
        except _UnreadableError as error:
            outcomes.append(error.args[0])
    return outcomes


def undo_sidecars(sidecars: Iterable[Path], dry_run: bool) -> list[Outcome]:
    """Take back what any run wrote in these sidecars, and keep the user's later edits.

    Args:
        sidecars: The .xmp files. Those that no run wrote are ignored.
        dry_run: Whether to only report the changes, without writing anything.

    Returns:
        An outcome for each sidecar that a run wrote. Failures are returned, not raised.
    """
    list_folder = lru_cache(maxsize=256)(places.names_by_stem)
    outcomes: list[Outcome] = []
    for path in tqdm(sidecars, "Sidecars", delay=1):
        try:
            with _attribute_errors_to(path):
                if history.is_written(_bytes_of(path)):
                    outcomes += _undo(path, list_folder(path.parent), dry_run)
        except _UnreadableError as error:
            outcomes.append(error.args[0])
    return outcomes


def print_outcomes(outcomes: Sequence[Outcome], dry_run: bool) -> None:
    """Print the failures, a dry run's planned changes, and a summary.

    Raises:
        InputError: If every sidecar failed.
    """
    failures = Counter(outcome for outcome in outcomes if outcome.action == "failed")
    for (path, _, cause), count in failures.items():
        times = f" ({count:,} sidecars)" if count > 1 else ""
        print(f"Left alone: {path}: {cause}{times}", file=sys.stderr)
    if failures and failures.total() == len(outcomes):
        raise InputError("No sidecar can be written: fix the problems listed above, and try again.")
    for path, action, detail in outcomes if dry_run else []:
        if action in ("created", "updated", "removed"):
            print(f"Would {action.removesuffix('d')} {path}  {detail}".rstrip())
    counts = Counter(outcome.action for outcome in outcomes)
    removed = f"{counts['removed']:,} removed, " if counts["removed"] else ""
    print(
        f"Sidecars{', in a dry run' if dry_run else ''}: {counts['created']:,} created, "
        f"{counts['updated']:,} updated, {removed}{counts['unchanged']:,} unchanged, "
        f"{counts['failed']:,} left alone."
    )


def _keywords(command: Command, labels: Sequence[Label]) -> list[Keyword]:
    """Convert an image's most specific labels to keywords."""
    paths = [label.path for label in most_specific(labels)]
    if command == "discover":
        paths = list(map(with_capitals, paths))
    return list(filter(None, (Keyword.of(map(exports.keyword, path)) for path in paths)))


def _update_sidecars(
    image: Path,
    list_folder: Callable[[Path], places.Names],
    command: Command,
    found: Sequence[Keyword],
    dry_run: bool,
) -> list[Outcome]:
    """Merge the keywords `found` into one image's sidecars, and save those that change."""
    with _attribute_errors_to(image.parent):
        paths = places.sidecars_of(image, list_folder(image.parent))
    old = {path: _read(path) for path in paths if os.path.lexists(path)}
    if not found and not any(keywords.recorded(Packet(data), command) for data in old.values()):
        return []
    # Immich ignores IMG.xmp once IMG.ext.xmp exists, so a new IMG.ext.xmp starts as a copy of it.
    short = {paths[0]: old[paths[1]]} if paths[1:] and paths[1] in old else {}
    with _attribute_errors_to(image):
        embedded = Embedded(read_blocks(image))
        sidecars = {
            path: Packet(old[path]) if path in old else embedded.seed(short.get(path, EMPTY))
            for path in paths
        }
        existing = _find_existing(list(sidecars.values()), embedded)
    new: dict[Path, bytes | None] = {}
    for path, sidecar in sidecars.items():
        keywords.merge(sidecar, command, found, existing)
        if path in old and not sidecar.changed:
            new[path] = old[path]
            continue
        with _attribute_errors_to(path):
            original = old.get(path) and history.original_of(old[path], embedded, short.get(path))
        is_needed = found or keywords.needs_records(sidecar)
        new[path] = history.with_original(sidecar, original) if is_needed else original
    obstacle = places.why_not_writable(image.parent)
    return [
        _save(path, old.get(path), data, obstacle, dry_run)
        for path, data in new.items()
        if data or path in old
    ]


def _undo(path: Path, names: places.Names, dry_run: bool) -> list[Outcome]:
    """Restore one sidecar. Its image gets an outcome too if it holds copies of added keywords."""
    data, short, embedded, in_image = _read(path), None, Embedded(Blocks()), []
    if image := places.image_of(path, names):
        # Without the image's metadata, an edited sidecar is never found redundant, and is kept.
        with suppress(OSError, UnreadableXmpError, _UnreadableError):
            embedded = Embedded(read_blocks(image))
            first, *others = places.sidecars_of(image, names)
            short = _read(others[0]) if path == first and others and others[0].exists() else None
            in_image = _find_existing([Packet(data)], embedded).embedded
    # A bundle is no obstacle here: version 0.1.0 wrote in them, and undo takes that back too.
    obstacle = None if places.is_writable(path.parent) else places.why_not_writable(path.parent)
    outcomes = [_save(path, data, history.original_of(data, embedded, short), obstacle, dry_run)]
    if image and in_image:
        cause = "another program copied added keywords into the image: remove them with it"
        outcomes.append(Outcome(image, "failed", cause))
    return outcomes


def _find_existing(sidecars: Sequence[Packet], image: Embedded) -> keywords.Existing:
    flat = image.flat_keywords(sidecars)
    return keywords.find_existing(sidecars, image.packets, flat, image.misread_keywords())


def _bytes_of(path: Path) -> bytes:
    """Read a file, or return nothing if it is missing or, like a pipe, is not a regular file."""
    return path.read_bytes() if path.is_file() else b""


def _read(path: Path) -> bytes:
    """Read a sidecar and check that it parses, so that any error is reported for this file."""
    with _attribute_errors_to(path):
        if path.is_symlink() or not path.is_file():
            raise UnreadableXmpError("a link, or not a regular file")
        data = path.read_bytes()
        keywords.user_keywords([packet := Packet(data)])
        keywords.needs_records(packet)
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
    changes = _describe_changes(before, after)
    return Outcome(path, ("updated" if new else "removed") if old else "created", changes)


def _replace(path: Path, data: bytes) -> None:
    """Write a file atomically, keeping the mode and owner of the file that it replaces."""
    with staged(path.parent) as stage:
        new = stage / path.name
        new.write_bytes(data)
        # The photo manager must keep write access. Some file systems have no permissions.
        if path.exists():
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
        raise _UnreadableError(_failure(path, error)) from error


def _failure(path: Path, error: Exception) -> Outcome:
    return Outcome(path, "failed", getattr(error, "strerror", None) or str(error))


def _describe_changes(before: Sequence[Keyword], after: Sequence[Keyword]) -> str:
    """List the added and removed keywords, as in `+animal > dog, -sofa`."""

    def missing(sign: str, some: Iterable[Keyword], others: set[Keyword]) -> list[str]:
        return [sign + " > ".join(keyword.names) for keyword in some if keyword not in others]

    return ", ".join(missing("+", after, set(before)) + missing("-", before, set(after)))
