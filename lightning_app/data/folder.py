"""Reading images from a folder and its sub-folders."""

import os
import re
import stat
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path, PurePath
from typing import Any, NamedTuple, Self

from lightning_app.data.base import Source
from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.images.formats import (
    MAX_BYTES,
    SHARD_SUFFIXES,
    SIGNATURE_BYTES,
    SUFFIXES,
    TOO_MANY_BYTES,
    format_of,
    suffix_of,
    unknown_format_reason,
)
from lightning_app.data.images.sample import Stamp, stamp_of
from lightning_app.data.locations import read_class_names
from lightning_app.data.metadata import METADATA_SUFFIXES, read_metadata, sample_fields
from lightning_app.files import EXPORT_MARKER

_SYSTEM_NAMES = re.compile(
    r"\..*|@eaDir|@Recycle|@Recently-Snapshot|#recycle|#snapshot|\$RECYCLE\.BIN|__MACOSX|Icon\r"
    r"|(eh)?thumbs\.db|desktop\.ini|System Volume Information|lost\+found",
    re.IGNORECASE | re.DOTALL,
)
_IGNORED_SUFFIXES = {"lrdata", "xmp"} | {  # with ExifTool's backups
    suffix + ending for suffix in SUFFIXES | {"xmp"} for ending in ("_original", "_exiftool_tmp")
}
_SIDECAR_SUFFIXES = {"aae", "cls", "dop", "json", "pp3", "txt"}
_RESULT_FILES = re.compile(  # and the backups of edited ones
    r"(catalogue\.npz|config\.yaml|metrics\.json|report(\.partial)?\.html|tags\.jsonl"
    r"|(categories|decided|failures|findings|images|skipped)\.csv)((\.\d+)?\.bak)?"
)
# Apple Photos, iPhoto, Aperture, Capture One and Lightroom
_LIBRARY = re.compile(
    r".+\.(photoslibrary|(migrated)?(photo|ap)library|cocatalog|lrlibrary)|iPhoto Library",
    re.IGNORECASE | re.DOTALL,
)
_ORIGINALS = {"originals", "masters"}


class Truth(NamedTuple):
    """What a public data set says of one image."""

    label: str | None = None
    tags: tuple[str, ...] | None = None
    caption: str | None = None
    is_old: bool = False  # whether it has an Old class of a published GCD split


@dataclass
class ImageFolder(Source):
    """The image files below `root`.

    An image's key is its path relative to `root`, and its label is the name of its sub-folder, if
    any, unless a program named that folder. Files that are not images have keys too, so that they
    are reported as skipped.
    """

    root: Path
    keys: list[str]
    truth: Mapping[str, Truth] = field(default_factory=dict)  # by key, in place of folders' names
    labelled: Sequence[str] = ()  # the keys that GCD's published split labels, if there is one
    defer: bool = False
    _class_lists: dict[Path, list[str]] = field(default_factory=dict, compare=False)  # by folder

    @cached_property
    def _absolute_root(self) -> Path:
        return self.root.absolute()

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        return map(self._load, keys)

    def deferred(self) -> Self:
        return replace(self, defer=True)

    def _load(self, key: str) -> Sample:
        folder, _, name = key.rpartition("/")
        prefix, label, folder_is_number = _describe_folder(self._absolute_root, folder)
        fields: dict[str, Any] = {"label": label}
        if truth := self.truth.get(key):
            fields = {"label": truth.label, "tags": truth.tags, "caption": truth.caption}
        elif folder_is_number and _is_from_img2dataset(Path(prefix, name)):
            fields = self._sidecar_fields(Path(prefix, name))
        if "error" in fields:
            return Sample(key, **fields)
        if self.defer and (stamp := stamp_of(prefix + name)) and _may_be_image(stamp):
            return Sample(key, stamp=stamp, **fields)
        file = read_file(key, Path(prefix, name))
        return file if file.error and not truth else replace(file, **fields)

    def _sidecar_fields(self, image: Path) -> dict[str, Any]:
        """Return the `Sample` fields that the metadata files beside an image set."""
        paths = {suffix: image.with_suffix(f".{suffix}") for suffix in METADATA_SUFFIXES}
        try:
            if image.parent not in self._class_lists:
                self._class_lists[image.parent] = read_class_names(image)
            files = [
                read_metadata(path.read_bytes, path.stat().st_size, suffix)
                for suffix, path in paths.items()
                if path.is_file()
            ]
        except OSError as error:
            return {"error": error.strerror}
        return sample_fields(files, lambda: self._class_lists[image.parent])


def read_file(key: str, path: Path) -> Sample:
    """Read one image file. A failure is returned in the sample's `error`, not raised."""
    try:
        return Sample(key, _image_bytes(path))
    except UnreadableImageError as error:
        return Sample(key, error=str(error))
    except MemoryError:
        return Sample(key, error="there is not enough memory to read it")
    except OSError as error:
        if isinstance(error, FileNotFoundError) and path.is_symlink():
            return Sample(key, error="the link's target is missing")
        return Sample(key, error=error.strerror)


def read_deferred(sample: Sample) -> Sample:
    """Return a sample with its file's bytes, or with an `error`, if its source deferred reading."""
    if sample.stamp is None:
        return sample
    file = read_file(sample.key, Path(sample.stamp.path))
    return replace(sample, data=file.data) if file.data else file


def _may_be_image(file: Stamp) -> bool:
    """Return whether a file has an image's extension or signature. No other file gets a label."""
    if suffix_of(file.path) in SUFFIXES:
        return file.size > 0
    with suppress(OSError), Path(file.path).open("rb") as stream:
        return bool(format_of(stream.read(SIGNATURE_BYTES)))
    return False


@lru_cache(maxsize=1024)  # Path arithmetic would take longer than looking up a cached image.
def _describe_folder(root: Path, folder: str) -> tuple[str, str | None, bool]:
    """Return a sub-folder's path prefix, its images' label, and whether its name is a number."""
    path = root / folder
    label = None if is_in_library(path) else Path(folder).name
    return os.path.join(path, ""), label or None, path.name.isdigit()  # noqa: PTH118


def find_files(root: Path, everything: bool = False) -> tuple[list[str], int]:
    """List the files below `root`, following symbolic links.

    No folder is visited twice. Links are followed last, so that a folder is listed under its real
    name if possible. Hidden files, system files, sidecars, backups, results and exports are
    ignored, and so is everything in a photo library but its originals. With `everything`, only
    hidden and system files are.

    Returns:
        The sorted relative paths of the files and of any folders that cannot be listed, and the
        number of ignored entries.
    """
    real_root = root.resolve()
    keys: list[str] = []
    folders, ignored = deque([""]), 0
    visited = set(real_root.parents)  # A link to a folder above `root` is not followed.
    while folders:
        prefix = folders.popleft()
        if (real := (root / prefix).resolve()) in visited:
            continue
        visited.add(real)
        try:
            with os.scandir(root / prefix) as scan:
                entries = {entry.name: entry for entry in scan}
        except OSError:
            if not prefix:
                raise
            keys.append(prefix.removesuffix("/"))
            continue
        is_nested_export = prefix and EXPORT_MARKER in entries
        wanted = [] if is_nested_export else _input_names(entries)
        if is_in_library(real):
            wanted = [name for name in wanted if not is_library_data(real / name)]
        if everything:
            wanted = [name for name in entries if not _SYSTEM_NAMES.fullmatch(name)]
        ignored += len(entries) - len(wanted)
        for name in wanted:
            if entries[name].is_symlink() and os.path.isdir(entries[name]):  # noqa: PTH112
                folders.append(f"{prefix}{name}/")
            elif entries[name].is_dir(follow_symlinks=False):
                folders.appendleft(f"{prefix}{name}/")
            else:
                keys.append(prefix + name)
    return sorted(keys), ignored


def find_named(paths: Sequence[Path]) -> tuple[Path, list[str], int]:
    """List the given files and folders: their common parent, then what `find_files` returns.

    System files, sidecars and a photo library's previews are ignored, since a shell's `*` matches
    them too. It never matches a hidden file, so one that is in `paths` is kept.
    """
    paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    root = Path(os.path.commonpath([path.parent for path in paths]))
    names = set(_input_names({path.name for path in paths}))
    wanted = [path for path in paths if path.name in names or path.name.startswith(".")]
    wanted = [path for path in wanted if not is_library_data(path)]
    keys, ignored = set(), len(paths) - len(wanted)
    for path in wanted:
        below, ignored_below = find_files(path) if path.is_dir() else ([""], 0)
        keys |= {(path / key).relative_to(root).as_posix() for key in below}
        ignored += ignored_below
    return root, sorted(keys), ignored


def _input_names(names: Collection[str]) -> list[str]:
    """Return the sorted names, without hidden and system files, sidecars, backups and results."""
    suffixes = {name: suffix_of(name) for name in names}
    stems = {name.partition(".")[0] for name in names if suffixes[name] in SUFFIXES}
    return sorted(
        name
        for name, suffix in suffixes.items()
        if not (_SYSTEM_NAMES.fullmatch(name) or _RESULT_FILES.fullmatch(name))
        and suffix not in _IGNORED_SUFFIXES
        and not (suffix in _SIDECAR_SUFFIXES and name.partition(".")[0] in stems)
    )


def _is_from_img2dataset(image: Path) -> bool:
    """Return whether an image in a numbered folder is in img2dataset's `files` layout.

    There, as in 00000/000000017.jpg, the folders are shards and not classes.
    """
    if not image.stem.isdigit():
        return False
    folder = image.parent
    signs = [folder.with_name(f"{folder.name}_stats.json")]
    if len(folder.name) >= 5:
        signs += [image.with_suffix(".json"), image.with_suffix(".txt")]
    return any(map(os.path.exists, signs))


def _image_bytes(path: Path) -> bytes:
    """Read an image file, or raise `UnreadableImageError`.

    A file that is too large or is not an image is rejected after reading at most its signature.
    """
    info = path.stat()
    # Opening a pipe or a device can block forever. A folder gets here only if it could not be
    # listed, and `open` then raises the error to report.
    if not stat.S_ISREG(info.st_mode) and not stat.S_ISDIR(info.st_mode):
        raise UnreadableImageError("not a regular file")
    with path.open("rb") as file:
        if not info.st_size:
            raise UnreadableImageError("the file is empty")
        suffix = suffix_of(path.name)
        if suffix not in SUFFIXES and not format_of(file.read(SIGNATURE_BYTES)):
            if path.name.lower().endswith(SHARD_SUFFIXES):
                raise UnreadableImageError("an archive among images: name it alone to read it")
            raise UnreadableImageError(unknown_format_reason(suffix))
        if info.st_size > MAX_BYTES:
            raise UnreadableImageError(TOO_MANY_BYTES)
        file.seek(0)
        return file.read(info.st_size)


def is_in_library(path: PurePath) -> bool:
    """Return whether an absolute path is a photo library, or is inside one."""
    return any(map(_LIBRARY.fullmatch, path.parts))


def is_library_data(path: PurePath) -> bool:
    """Return whether an absolute path is in a photo library, but not among its originals."""
    for index, name in enumerate(path.parts):
        if _LIBRARY.fullmatch(name):
            # Lightroom has one more level: a folder for each account.
            inside = path.parts[index + (2 if name.lower().endswith(".lrlibrary") else 1) :]
            return bool(inside) and inside[0].lower() not in _ORIGINALS
    return False
