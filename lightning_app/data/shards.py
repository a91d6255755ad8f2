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
from functools import cached_property, partial
from itertools import chain, islice, pairwise
from pathlib import Path, PurePosixPath
from typing import Any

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
from lightning_app.data.shard_index import Shard
from lightning_app.data.shuffling import part_of_groups, reorder, shuffle_nearby
from lightning_app.data.tars import TarEntry

log = logging.getLogger(__name__)

_SHARD_NAME, _SAMPLE_KEY = "{:06d}.tar", "{:09d}"  # of those that `write_shards` writes

_Span = tuple[Any, ...]  # a member's offset and size, and for metadata its suffix


def is_shard(name: str) -> bool:
    return name.lower().endswith(SHARD_SUFFIXES)


class Shards:
    """A `Source` over WebDataset shards. An image's key is `<shard name>/<sample key>`.

    A shard's name is its file name. If two shards have the same file name, as in train/ and test/,
    every shard is named by its path relative to their common folder.
    """

    root = None

    def __init__(self, paths: Sequence[Location]) -> None:
        self.files = by_name(paths)
        self._shards = {name: Shard(path) for name, path in self.files.items()}

    def read(self, part: int = 0, parts: int = 1, seed: int | None = None) -> Iterator[Sample]:
        for name, rows in part_of_groups(self._sizes, part, parts, seed):
            yield from self._read_shard(name, rows, seed)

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
        # Each rank uses a different order, so it finds many indexes already cached by the others.
        order = random.SystemRandom().sample(list(self._shards), len(self._shards))
        shards = [self._shards[name] for name in order]
        counts = map_files(Shard.count, shards, any(shard.is_remote for shard in shards))
        sizes = dict(zip(order, counts, strict=True))
        if extra := next(filter(None, map(Shard.extra_image, self._shards.values())), None):
            log.warning("Reading each sample's main image, and not extra images such as %s.", extra)
        name, shard = next(iter(self._shards.items()))
        if any(sample.label_is_index for sample in self._load(name, shard.entries()[:1])):
            log.warning("The shards' labels are class indices, not names: %s", HOW_TO_NAME_CLASSES)
        return {name: sizes[name] for name in self._shards}

    def _read_shard(self, name: str, part: slice, seed: int | None) -> Iterator[Sample]:
        """Read a part of one shard, after shuffling it as far as its storage allows."""
        shard = self._shards[name]
        entries, rng = shard.entries(), random.Random(f"{seed}/".encode() + os.fsencode(name))
        if seed is not None and shard.is_remote:
            size = sum(entry.image[1] for entry in entries if entry.image)
            rows = shuffle_nearby(len(entries), size, rng)[part]
            return reorder(self._load(name, [entries[row] for row in sorted(rows)]), rows)
        if seed is not None and not shard.reads_forwards:
            rng.shuffle(entries)
        return self._load(name, entries[part])

    def _load(self, name: str, entries: list[TarEntry]) -> Iterator[Sample]:
        """Read the samples at `entries` from the shard called `name`."""
        shard = self._shards[name]
        with shard.open() as file:

            def read(offset: int, size: int) -> bytes:
                file.seek(offset)
                if len(data := file.read(size)) < size:
                    raise EOFError("it is shorter than when it was indexed")
                return data

            def load(span: _Span) -> Any:
                if len(span) == 3:
                    return read_metadata(partial(read, *span[:2]), *span[1:])
                return read(*span) if span[1] <= MAX_BYTES else b""

            # If the samples' members are mixed up, reading all metadata first avoids seeking back.
            is_mixed = shard.reads_forwards and not _are_consecutive(entries)
            spans = {tuple(span) for entry in entries for span in entry.metadata if is_mixed}
            early = {span[0]: load(span) for span in sorted(spans)}
            for entry in entries:
                members = {s[0]: early[s[0]] if s[0] in early else load(s) for s in _spans(entry)}
                files = [members[offset] for offset, _, _ in entry.metadata]
                has_index = any("index" in file for file in files)
                fields = sample_fields(files, shard.class_names if has_index else ())
                if entry.image is None:
                    fields["error"] = "the sample has no image"
                elif entry.image[1] > MAX_BYTES:
                    fields["error"] = TOO_MANY_BYTES
                data = members[entry.image[0]] if entry.image and "error" not in fields else b""
                yield Sample(f"{name}/{entry.key}", data, **fields)


def _spans(entry: TarEntry) -> list[_Span]:
    """Return the spans of a sample's members, in stored order."""
    return sorted(span for span in (entry.image, *entry.metadata) if span)


def _are_consecutive(entries: list[TarEntry]) -> bool:
    """Return whether each sample's members all come before the next sample's."""
    offsets = [span[0] for entry in entries for span in _spans(entry)]
    return all(first < second for first, second in pairwise(offsets))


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

    numbered, written = enumerate(samples), 0
    while first := next(numbered, None):
        with (
            (folder / _SHARD_NAME.format(written // shard_size)).open("wb") as file,
            TarWriter(file, encoder=False, mtime=0) as writer,
        ):
            for number, sample in chain([first], islice(numbered, shard_size - 1)):
                writer.write(_tar_members(number, sample, extra_fields))
                written += 1
    return written


def packed_key(number: int, shard_size: int) -> str:
    """Return the key of the sample that `write_shards` wrote at this position, from 0."""
    return f"{_SHARD_NAME.format(number // shard_size)}/{_SAMPLE_KEY.format(number)}"


def _tar_members(
    number: int, sample: Sample, extra_fields: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return a sample as the dictionary that webdataset's `TarWriter` takes."""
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
        "__key__": _SAMPLE_KEY.format(number),
        suffix if suffix in SUFFIXES else format_of(sample.data) or "jpg": sample.data,
        "json": json.dumps({k: v for k, v in fields.items() if v is not None}).encode(),
    }
    return members | ({"txt": sample.caption.encode(errors="replace")} if sample.caption else {})
