"""A run's results as XMP files beside the images, which are themselves only read."""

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

# Lightroom reads a sidecar only for the makers' own raw formats, which DNG is not.
_RAW = RAW_SUFFIXES - {"dng"}


class Outcome(NamedTuple):
    """What became of one sidecar. The path of a failure is the file or folder at fault."""

    path: Path
    action: Literal["created", "updated", "unchanged", "failed"]
    detail: str = ""  # the keywords added and removed, or the cause


class _UnreadableError(Exception):
    """Its argument is the failure. None of that image's sidecars is written."""


def write_sidecars(run: Run, files: Mapping[str, Path], dry_run: bool) -> list[Outcome]:
    """`files` has the images' paths by key."""
    listing = lru_cache(maxsize=256)(_names_by_stem)
    outcomes: list[Outcome] = []
    for key, labels in tqdm(run.labels.items(), "Sidecars", delay=1):
        if key not in files:
            outcomes.append(Outcome(Path(key), "failed", "no longer among the images"))
            continue
        found = _keywords(run.command, labels)
        try:
            outcomes += _update(files[key], listing, run.command, found, dry_run)
        except _UnreadableError as error:
            outcomes.append(error.args[0])
    return outcomes


def print_outcomes(outcomes: Sequence[Outcome], dry_run: bool) -> None:
    failures = Counter(outcome for outcome in outcomes if outcome.action == "failed")
    for (path, _, cause), count in failures.items():
        times = f" ({count:,} sidecars)" if count > 1 else ""
        print(f"Left alone: {path}: {cause}{times}", file=sys.stderr)
    if failures and failures.total() == len(outcomes):
        raise InputError("No sidecar can be written: mend the causes above, and run it again.")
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
    """The mode counts for root too: it is how the user says that a file is not to change."""
    return os.access(path, os.W_OK) and bool(path.stat().st_mode & 0o222)


def _keywords(command: Command, labels: Sequence[Label]) -> list[Keyword]:
    paths = [label.path for label in most_specific(labels)]
    if command == "discover":
        paths = list(map(with_capitals, paths))
    return list(filter(None, (Keyword.of(map(exports.keyword, path)) for path in paths)))


def _update(
    image: Path,
    listing: Callable[[Path], dict[str, list[str]]],
    command: Command,
    found: Sequence[Keyword],
    dry_run: bool,
) -> list[Outcome]:
    with _blaming(image.parent):
        paths = _sidecars_of(image, listing(image.parent))
    old = {path: _read(path) for path in paths if os.path.lexists(path)}
    # Immich reads IMG.xmp only until there is an IMG.ext.xmp, which must not hide any of it.
    sidecars = {path: Packet(old.get(path, old.get(paths[-1], EMPTY))) for path in paths}
    if not found and not any(keywords.recorded(each, command) for each in sidecars.values()):
        return []
    with _blaming(image):
        packets, iptc = read_embedded(image)
        own = keywords.users_own([*sidecars.values(), *packets], iptc)
    outcomes = []
    for path, sidecar in sidecars.items():
        before = sidecar.read(keywords.LIGHTROOM) if path in old else []
        keywords.merge(sidecar, command, found, own)
        if path in old and not sidecar.changed:
            outcomes.append(Outcome(path, "unchanged"))
        else:
            difference = _difference(before, sidecar.read(keywords.LIGHTROOM))
            planned = Outcome(path, "updated" if path in old else "created", difference)
            outcomes.append(_save(planned, sidecar, dry_run))
    return outcomes


def _sidecars_of(image: Path, names: Mapping[str, list[str]]) -> list[Path]:
    """IMG.ext.xmp, then IMG.xmp if it is this image's alone and exists or Lightroom wants it."""

    def existing(stem: str) -> list[str]:
        return [name for name in names.get(stem, []) if suffix_of(name) == "xmp"]

    paths = [image.with_name([*existing(image.name), f"{image.name}.xmp"][0])]
    namesakes = names.get(image.stem, [])
    raws = [name for name in namesakes if suffix_of(name) in _RAW]
    owners = raws or [name for name in namesakes if suffix_of(name) in SUFFIXES]
    # For IMG.jpg.png, that name would be the first sidecar of IMG.jpg.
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
    """Bytes that are known to parse, so that a fault is laid at this file's door."""
    with _blaming(path):
        if path.is_symlink() or not path.is_file():
            raise UnreadableXmpError("a link, or not a regular file")
        data = path.read_bytes()
        keywords.users_own([Packet(data)], [])
    return data


def _save(planned: Outcome, sidecar: Packet, dry_run: bool) -> Outcome:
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
    with staged(path.parent) as stage:
        new = stage / path.name
        new.write_bytes(data)
        # The photo manager must still be able to write it. Some file systems have no rights.
        if path.exists():
            with suppress(OSError):
                shutil.copymode(path, new)
                if hasattr(os, "chown"):
                    os.chown(new, path.stat().st_uid, path.stat().st_gid)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, UnreadableXmpError) as error:
        raise _UnreadableError(_failure(path, error)) from error


def _failure(path: Path, error: Exception) -> Outcome:
    return Outcome(path, "failed", getattr(error, "strerror", None) or str(error))


def _difference(before: Sequence[Keyword], after: Sequence[Keyword]) -> str:
    def missing(sign: str, some: Iterable[Keyword], others: set[Keyword]) -> list[str]:
        return [sign + " > ".join(keyword.names) for keyword in some if keyword not in others]

    return ", ".join(missing("+", after, set(before)) + missing("-", before, set(after)))
