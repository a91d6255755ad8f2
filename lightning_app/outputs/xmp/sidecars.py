"""Writing a run's results as XMP sidecars. The image files are never modified."""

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

from lightning_app.data.images.formats import RAW_SUFFIXES, SUFFIXES, suffix_of
from lightning_app.errors import InputError
from lightning_app.files import staged
from lightning_app.outputs.category_paths import with_capitals
from lightning_app.outputs.runs import Command, Label, Run, most_specific
from lightning_app.outputs.xmp import keywords
from lightning_app.outputs.xmp.embedded import read_embedded
from lightning_app.outputs.xmp.packet import EMPTY, Keyword, Packet, UnreadableXmpError
from lightning_app.taxonomy.io import exports

# Lightroom reads sidecars only for proprietary raw formats, which excludes DNG.
_PROPRIETARY_RAW = RAW_SUFFIXES - {"dng"}


class Outcome(NamedTuple):
    """The result of writing one sidecar. For a failure, `path` is the file or folder at fault."""

    path: Path
    action: Literal["created", "updated", "unchanged", "failed"]
    detail: str = ""  # the keywords added and removed, or the cause


class _UnreadableError(Exception):
    """Stops the writing of one image's sidecars. Its argument is the failed `Outcome`."""


def write_sidecars(run: Run, files: Mapping[str, Path], dry_run: bool) -> list[Outcome]:
    """Create or update the sidecars of every image in a run.

    Args:
        run: The labels to write as keywords.
        files: The images' paths by key.
        dry_run: Whether to only report the changes, without writing anything.

    Returns:
        An outcome for each sidecar. Failures are returned, not raised.
    """
    list_folder = lru_cache(maxsize=256)(_names_by_stem)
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
        if action in ("created", "updated"):
            print(f"Would {action.removesuffix('d')} {path}  {detail}".rstrip())
    counts = Counter(outcome.action for outcome in outcomes)
    print(
        f"Sidecars{', in a dry run' if dry_run else ''}: {counts['created']:,} created, "
        f"{counts['updated']:,} updated, {counts['unchanged']:,} unchanged, "
        f"{counts['failed']:,} left alone."
    )


def is_writable(path: Path) -> bool:
    """Return whether `path` may be written.

    A read-only mode is respected even for root, since the user set it to protect the file.
    """
    return os.access(path, os.W_OK) and bool(path.stat().st_mode & 0o222)


def _keywords(command: Command, labels: Sequence[Label]) -> list[Keyword]:
    """Convert an image's most specific labels to keywords."""
    paths = [label.path for label in most_specific(labels)]
    if command == "discover":
        paths = list(map(with_capitals, paths))
    return list(filter(None, (Keyword.of(map(exports.keyword, path)) for path in paths)))


def _update_sidecars(
    image: Path,
    list_folder: Callable[[Path], dict[str, list[str]]],
    command: Command,
    found: Sequence[Keyword],
    dry_run: bool,
) -> list[Outcome]:
    """Merge the keywords `found` into one image's sidecars, and save those that change."""
    with _attribute_errors_to(image.parent):
        paths = _sidecars_of(image, list_folder(image.parent))
    old = {path: _read(path) for path in paths if os.path.lexists(path)}
    # Immich ignores IMG.xmp once IMG.ext.xmp exists, so a new IMG.ext.xmp starts as a copy of it.
    sidecars = {path: Packet(old.get(path, old.get(paths[-1], EMPTY))) for path in paths}
    if not found and not any(keywords.recorded(each, command) for each in sidecars.values()):
        return []
    with _attribute_errors_to(image):
        packets, iptc = read_embedded(image)
        from_user = keywords.user_keywords([*sidecars.values(), *packets], iptc)
    outcomes = []
    for path, sidecar in sidecars.items():
        before = sidecar.read(keywords.LIGHTROOM) if path in old else []
        keywords.merge(sidecar, command, found, from_user)
        if path in old and not sidecar.changed:
            outcomes.append(Outcome(path, "unchanged"))
        else:
            difference = _describe_changes(before, sidecar.read(keywords.LIGHTROOM))
            planned = Outcome(path, "updated" if path in old else "created", difference)
            outcomes.append(_save(planned, sidecar, dry_run))
    return outcomes


def _sidecars_of(image: Path, names: Mapping[str, list[str]]) -> list[Path]:
    """Return the paths of an image's sidecars. `names` has its folder's file names by stem.

    The first is IMG.ext.xmp. IMG.xmp follows if it belongs to this image alone, and either exists
    already or is needed by Lightroom for a raw file.
    """

    def existing(stem: str) -> list[str]:
        return [name for name in names.get(stem, []) if suffix_of(name) == "xmp"]

    paths = [image.with_name([*existing(image.name), f"{image.name}.xmp"][0])]
    same_stem = names.get(image.stem, [])
    raws = [name for name in same_stem if suffix_of(name) in _PROPRIETARY_RAW]
    owners = raws or [name for name in same_stem if suffix_of(name) in SUFFIXES]
    # For IMG.jpg.png the short name is IMG.jpg.xmp, which belongs to IMG.jpg if that exists.
    if owners == [image.name] and not image.with_name(image.stem).is_file():
        short = existing(image.stem) or ([f"{image.stem}.xmp"] if raws else [])
        paths += map(image.with_name, short[:1])
    return paths


def _names_by_stem(folder: Path) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for path in sorted(folder.iterdir(), reverse=True):  # .xmp before .XMP
        names.setdefault(path.stem, []).append(path.name)
    return names


def _read(path: Path) -> bytes:
    """Read a sidecar and check that it parses, so that any error is reported for this file."""
    with _attribute_errors_to(path):
        if path.is_symlink() or not path.is_file():
            raise UnreadableXmpError("a link, or not a regular file")
        data = path.read_bytes()
        keywords.user_keywords([Packet(data)], [])
    return data


def _save(planned: Outcome, sidecar: Packet, dry_run: bool) -> Outcome:
    """Write a sidecar unless this is a dry run. Return `planned`, or the failure."""
    path = planned.path
    if not is_writable(path.parent):
        return Outcome(path.parent, "failed", "the folder is read-only")
    if planned.action == "updated" and not is_writable(path):
        return Outcome(path, "failed", "read-only")
    try:
        if not dry_run:
            _replace(path, sidecar.to_bytes())
    except OSError as error:
        return _failure(path, error)
    return planned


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
