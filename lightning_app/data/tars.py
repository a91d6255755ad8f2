"""Listing the members of a tar stream, and grouping them into samples."""

import re
import tarfile
from typing import IO, Any, NamedTuple

from lightning_app.data.images.formats import SUFFIXES, suffix_of
from lightning_app.data.metadata import METADATA_SUFFIXES

_MAX_HEADER_BYTES = 1 << 20
_ANNOTATION = re.compile(
    r"(.*[_-])?(seg(m|map|mentation)?|mask|matte|alpha|depth|disparity|normal|label|gt|instance"
    r"|semantic|panoptic|edge|flow|thumb(nail)?|preview)s?([_\d-].*)?",
    re.IGNORECASE,
)

# Each member's offset and size by name, or None for a link or other special file
_Members = dict[str, tuple[int, int] | None]


class TarEntry(NamedTuple):
    """The location of one sample's image and metadata files in a shard."""

    key: str
    image: tuple[int, int] | None  # offset and size
    metadata: list[tuple[int, int, str]]  # offset, size and suffix

    @property
    def spans(self) -> list[tuple[Any, ...]]:
        """The image's and the metadata files' locations, in stored order."""
        return sorted(tuple(span) for span in (self.image, *self.metadata) if span)


def list_samples(file: IO[bytes]) -> tuple[list[TarEntry], list[str]]:
    """List the samples in a tar stream, which may be several archives joined end to end.

    Also return the names of extra images, such as masks. A key that a later archive repeats gets
    the suffix `~2`, `~3` and so on. A truncated or damaged stream raises `tarfile.TarError`.
    """
    groups = [_members(file)]
    while skip_padding(file):  # tarfile's `ignore_zeros` would also hide damage.
        members = _members(file)
        # A sample may span archives, unless they reuse names, as when each counts from 0.
        if groups[-1].keys().isdisjoint(members):
            groups[-1] |= members
        else:
            groups.append(members)
    entries: dict[str, TarEntry] = {}
    extras: list[str] = []
    for number, members in enumerate(groups, 1):
        extras += (ignored := _extra_images(members))
        for entry in _group_members({k: v for k, v in members.items() if k not in ignored}):
            key = entry.key
            while key in entries:
                key += f"~{number}"
            entries[key] = entry._replace(key=key)
    return list(entries.values()), sorted(extras)


def skip_padding(file: IO[bytes]) -> bool:
    """Move past blocks of zeros, and return whether anything follows them."""
    while block := file.read(tarfile.BLOCKSIZE):
        if any(block):
            file.seek(file.tell() - len(block))
            return True
    return False


class _LimitedReader:
    """A file wrapper that rejects large reads.

    Without it, tarfile would read an extended header into memory, whatever size it declares.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._read, self.seek, self.tell = file.read, file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER_BYTES:
            raise tarfile.ReadError("a header is too large")
        return self._read(size)


def _members(file: IO[bytes]) -> _Members:
    """Read the headers of the archive that starts at the file's position."""
    members: _Members = {}
    headers: Any = _LimitedReader(file)
    with tarfile.TarFile(fileobj=headers, encoding="utf-8") as tar:
        for member in tar:
            name = member.name.removeprefix("./")
            if member.size < 0:
                raise tarfile.ReadError(f"{name} has a negative size")
            if name in members:
                raise tarfile.ReadError(f"{name} appears twice")
            if not member.isdir() and not name.rpartition("/")[2].startswith("."):
                has_bytes = member.isfile() and not member.issparse()
                members[name] = (member.offset_data, member.size) if has_bytes else None
        # tarfile treats truncation in or before a header as the normal end of the archive.
        file.seek(tar.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("no end-of-archive mark")
    return members


def _images(members: _Members) -> list[str]:
    return [name for name, span in members.items() if span and suffix_of(name) in SUFFIXES]


def _extra_images(members: _Members) -> set[str]:
    """Return the images named `KEY.FIELD.png` that belong to another image's sample.

    A field such as `mask` or `depth` is extra beside any other image of that key. Any other field
    is extra beside `KEY.jpg`, unless it is a number or has metadata of its own.
    """
    stems = {name: name.rpartition(".")[0] for name in _images(members)}
    annotations = {name for name, stem in stems.items() if _ANNOTATION.fullmatch(suffix_of(stem))}
    photos = {stem for name, stem in stems.items() if name not in annotations}
    photo_keys = set(map(_webdataset_key, photos))

    def is_extra(name: str) -> bool:
        if name in annotations:
            return _webdataset_key(name) in photo_keys
        stem, field = stems[name], suffix_of(stems[name])
        has_metadata = any(f"{stem}.{kind}" in members for kind in METADATA_SUFFIXES)
        is_named = not re.fullmatch(r"(v?\d+)?", field)
        return is_named and stem.rpartition(".")[0] in photos and not has_metadata

    return set(filter(is_extra, stems))


def _group_members(members: _Members) -> list[TarEntry]:
    """Group tar members into samples: each image with its metadata files, in any order.

    webdataset cuts a name at its first dot, and so merges img.v1.jpg with img.v2.jpg. Here every
    image is its own sample. The first-dot key is used only to find metadata that several images
    share, and samples that have no image.
    """
    images = _images(members)
    metadata = {
        (name.rpartition(".")[0], suffix): (*span, suffix)
        for name, span in members.items()
        if span and (suffix := suffix_of(name)) in METADATA_SUFFIXES
    }
    entries: dict[str, TarEntry] = {}
    for name in images:
        stem = name.rpartition(".")[0]
        key = name if stem in entries or stem in members else stem
        owners = stem, name, _webdataset_key(name)  # as in a.v1.txt, a.v1.jpg.txt and a.txt
        candidates = [  # for each suffix, the best first
            [metadata[owner, kind] for owner in owners if (owner, kind) in metadata]
            for kind in METADATA_SUFFIXES
        ]
        entries[key] = TarEntry(key, members[name], [spans[0] for spans in candidates if spans])
    without_image = set(map(_webdataset_key, members)) - set(map(_webdataset_key, images))
    return [*entries.values(), *(TarEntry(key, None, []) for key in sorted(without_image))]


def _webdataset_key(name: str) -> str:
    """Return the member's name up to the first dot in its file name."""
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]
