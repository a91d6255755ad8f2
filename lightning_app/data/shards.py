"""Reading and writing WebDataset shards.

A sample is an image, with its label, tags and caption in `.json`, `.cls` and `.txt` members. No
other member is read, and nothing is unpacked to disk. The webdataset library is not used for
reading, because its opener runs `pipe:` commands and its decoder unpickles.
"""

import json
import logging
import os
import random
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path, PurePosixPath
from typing import IO, Any

from lightning_app.data.base import Source
from lightning_app.data.images import Sample
from lightning_app.data.images.formats import (
    MAX_BYTES,
    SHARD_SUFFIXES,
    SUFFIXES,
    TOO_MANY_BYTES,
    format_of,
    suffix_of,
)
from lightning_app.data.locations import Location, by_name, map_files
from lightning_app.data.metadata import HOW_TO_NAME_CLASSES, read_metadata, sample_fields
from lightning_app.data.remote import RemoteFile
from lightning_app.data.shard_index import Shard
from lightning_app.data.shuffling import part_of_groups, reorder, shuffle_nearby
from lightning_app.data.tars import TarEntry

log = logging.getLogger(__name__)

_SHARD_NAME, _SAMPLE_KEY = "{:06d}.tar", "{:09d}"  # of those that `write_shards` writes
_NO_IMAGE = "the sample has no image"


def is_shard(name: str) -> bool:
    return name.lower().endswith(SHARD_SUFFIXES)


class Shards(Source):
    """The images in WebDataset shards. An image's key is `<shard name>/<sample key>`.

    A shard's name is its file name. If two shards have the same file name, as in train/ and test/,
    every shard is named by its path relative to their common folder.
    """

    def __init__(self, paths: Sequence[Location]) -> None:
        self.root, self.files = None, by_name(paths)
        self._shards = {name: Shard(path) for name, path in self.files.items()}

    def read(self, part: int = 0, parts: int = 1, seed: int | None = None) -> Iterator[Sample]:
        """A seed shuffles the shards, and then the samples in each.

        A remote shard shuffles only nearby samples, and a compressed local one keeps its order.
        """
        for name, rows in part_of_groups(self._sizes, part, parts, seed):
            shard, rng = self._shards[name], random.Random(f"{seed}/".encode() + os.fsencode(name))
            entries = shard.entries()
            if seed is not None and isinstance(shard.path, RemoteFile):
                size = sum(entry.image[1] for entry in entries if entry.image)
                order = shuffle_nearby(len(entries), size, rng)[rows]
                yield from reorder(self._load(name, [entries[row] for row in sorted(order)]), order)
            else:
                if seed is not None and not shard.reads_forwards:
                    rng.shuffle(entries)
                yield from self._load(name, entries[rows])

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        wanted = set(keys)
        names = {str(parent) for key in wanted for parent in PurePosixPath(key).parents}
        for name in (name for name in self._shards if name in names):
            entries = self._shards[name].entries()
            yield from self._load(name, [e for e in entries if f"{name}/{e.key}" in wanted])

    def __len__(self) -> int:
        return sum(self._sizes.values())

    @cached_property
    def _sizes(self) -> dict[str, int]:
        """The number of samples in each shard.

        This indexes every shard, so a truncated one is found before any image is processed.
        """
        shards = {shard.path: shard for shard in self._shards.values()}
        # Each rank uses a different order, so it finds many indexes already cached by the others.
        order = random.SystemRandom().sample(list(shards), len(shards))
        map_files(lambda path: shards[path].count(), order)
        if extra := next(filter(None, map(Shard.extra_image, self._shards.values())), None):
            log.warning("Reading each sample's main image, and not extra images such as %s.", extra)
        name, shard = next(iter(self._shards.items()))
        if any(sample.label_is_index for sample in self._load(name, shard.entries()[:1])):
            log.warning("The shards' labels are class indices, not names: %s", HOW_TO_NAME_CLASSES)
        return {name: shard.count() for name, shard in self._shards.items()}

    def _load(self, name: str, entries: list[TarEntry]) -> Iterator[Sample]:
        """Read the samples at `entries` from the shard called `name`."""
        shard = self._shards[name]
        with shard.open() as file:
            ahead = _read_mixed_metadata(file, entries) if shard.reads_forwards else {}
            for entry in entries:
                found = {it: ahead[it] if it in ahead else _read(file, *it) for it in entry.spans}
                image = found[tuple(entry.image)] if entry.image else {"error": _NO_IMAGE}
                members = [image, *(found[tuple(span)] for span in entry.metadata)]
                fields = sample_fields(members, lambda: shard.class_names)
                yield Sample(f"{name}/{entry.key}", **fields)


def _read(file: IO[bytes], offset: int, size: int, suffix: str = "") -> dict[str, Any]:
    """Return the fields that a member gives its sample. Only a metadata file has a `suffix`."""

    def read() -> bytes:
        file.seek(offset)
        if len(data := file.read(size)) < size:
            raise EOFError("it is shorter than when it was indexed")
        return data

    if suffix:
        return read_metadata(read, size, suffix)
    return {"data": read()} if size <= MAX_BYTES else {"error": TOO_MANY_BYTES}


def _read_mixed_metadata(file: IO[bytes], entries: list[TarEntry]) -> dict[Any, dict[str, Any]]:
    """If the samples' members are mixed up, read all metadata now, to avoid seeking back later."""
    offsets = [span[0] for entry in entries for span in entry.spans]
    if all(first < second for first, second in pairwise(offsets)):
        return {}
    spans: set[Any] = {tuple(span) for entry in entries for span in entry.metadata}
    return {span: _read(file, *span) for span in sorted(spans)}


def write_shards(
    samples: Iterable[Sample],
    folder: Path,
    shard_size: int,
    extra_fields: Mapping[str, Any] | None = None,
) -> int:
    """Write samples to 000000.tar and so on, with the image bytes unchanged. Return their number.

    Samples get numeric keys, because a dot in a key would merge samples in webdataset. Each
    sample's .json has the original key as `source`, and the `extra_fields`.
    """
    from webdataset.writer import TarWriter  # Imported late, because it imports torch.

    written = 0
    for shard, numbered in groupby(enumerate(samples), lambda it: it[0] // shard_size):
        path = folder / _SHARD_NAME.format(shard)
        with path.open("wb") as file, TarWriter(file, encoder=False, mtime=0) as writer:
            for number, sample in numbered:
                members = _tar_members(sample, extra_fields)
                writer.write({"__key__": _SAMPLE_KEY.format(number)} | members)
                written += 1
    return written


def packed_key(number: int, shard_size: int) -> str:
    """Return the key of the sample that `write_shards` wrote at this position, from 0."""
    return f"{_SHARD_NAME.format(number // shard_size)}/{_SAMPLE_KEY.format(number)}"


def _tar_members(sample: Sample, extra_fields: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the contents of a sample's members, by suffix."""
    fields = {
        "source": sample.key,
        "label": int(sample.label) if sample.label and sample.label_is_index else sample.label,
        "tags": sample.tags,
        **(extra_fields or {}),
    }
    suffix = suffix_of(sample.key)
    if format_of(sample.data) == "jpg" and suffix != "jpeg":  # It may have been converted.
        suffix = "jpg"
    members = {
        suffix if suffix in SUFFIXES else format_of(sample.data) or "jpg": sample.data,
        "json": json.dumps({k: v for k, v in fields.items() if v is not None}).encode(),
    }
    return members | ({"txt": sample.caption.encode(errors="replace")} if sample.caption else {})
