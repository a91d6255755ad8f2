"""WebDataset shards: an image, with its label, tags and caption in `.json`, `.cls` and `.txt`.

The files are opened here and only those kinds of member are read, since webdataset's own opener
runs `pipe:` commands and its decoder unpickles. Nothing is unpacked to disk.
"""

import json
import os
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from tqdm import tqdm

from lightning_app.data.images import Sample
from lightning_app.data.images.formats import (
    MAX_BYTES,
    SUFFIXES,
    TOO_MANY_BYTES,
    format_of,
    suffix_of,
)
from lightning_app.data.shard_index import Entry, Shard

MAX_NOTE_BYTES = 16 << 20


def is_shard(name: str) -> bool:
    return name.lower().endswith((".tar", ".tar.gz", ".tgz"))


class Shards:
    """An image's key is `<shard's name>/<sample key>`.

    If two shards have one file name, as in train/ and test/, all go by their paths below the
    folder that they share.
    """

    root = None

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = list(dict.fromkeys(Path(os.path.abspath(path)) for path in paths))  # noqa: PTH100
        names = [path.name for path in self.paths]
        if len(set(names)) < len(names):
            shared = os.path.commonpath(self.paths)
            names = [path.relative_to(shared).as_posix() for path in self.paths]
        self._shards = dict(zip(names, map(Shard, self.paths), strict=True))

    def read(self, part: int = 0, parts: int = 1, seed: int | None = None) -> Iterator[Sample]:
        start, stop = len(self) * part // parts, len(self) * (part + 1) // parts
        order = list(self._shards)
        if seed is not None:
            random.Random(seed).shuffle(order)
        for name in order:
            shard, size = self._shards[name], self._sizes[name]
            if start < size and stop > 0:
                entries = shard.entries()
                if seed is not None and not shard.is_compressed:  # gzip only reads forwards
                    random.Random(f"{seed}/".encode() + os.fsencode(name)).shuffle(entries)
                yield from self._load(name, entries[max(start, 0) : stop])
            start, stop = start - size, stop - size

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
        """Indexes every shard, and so finds a cut one before any work is spent."""
        # Each rank goes its own way, so that it finds the others' share of the work in the cache.
        order = random.SystemRandom().sample(list(self._shards), len(self._shards))
        return {name: self._shards[name].count() for name in tqdm(order, "Indexing", delay=2)}

    def _load(self, name: str, entries: list[Entry]) -> Iterator[Sample]:
        shard = self._shards[name]
        with shard.open() as file:

            def read(offset: int, size: int) -> bytes:
                file.seek(offset)
                if len(data := file.read(size)) < size:
                    raise EOFError("it has shrunk")
                return data

            # gzip starts again to go back, so all its notes are read first, in one pass.
            for run in [entries] if shard.is_compressed else ([entry] for entry in entries):
                spans = {span[0]: span for entry in run for span in entry.notes}
                notes = {offset: _note(read, *spans[offset]) for offset in sorted(spans)}
                for key, image, own in run:
                    facts: dict[str, Any] = {}
                    for offset, _, _ in reversed(own):
                        facts |= notes[offset]
                    if image is None:
                        facts["error"] = "the sample has no image"
                    elif image[1] > MAX_BYTES:
                        facts["error"] = TOO_MANY_BYTES
                    data = read(*image) if image and "error" not in facts else b""
                    yield Sample(f"{name}/{key}", data, **facts)


def write_shards(
    samples: Iterable[Sample],
    folder: Path,
    shard_size: int,
    facts: Mapping[str, Any] | None = None,
) -> int:
    """Write 000000.tar and on, with the images' bytes unchanged. Returns the number written.

    Samples are numbered, as a dot in a key would merge samples. `source` keeps the old key.
    `facts` are added to every sample's .json.
    """
    from webdataset.writer import TarWriter  # It imports torch.

    numbered, written = enumerate(samples), 0
    while first := next(numbered, None):
        with (
            (folder / f"{written // shard_size:06d}.tar").open("wb") as file,
            TarWriter(file, encoder=False, mtime=0) as writer,
        ):
            writer.write(_members(*first, facts))
            written += 1
            for number, sample in islice(numbered, shard_size - 1):
                writer.write(_members(number, sample, facts))
                written += 1
    return written


def _members(number: int, sample: Sample, shared: Mapping[str, Any] | None) -> dict[str, Any]:
    facts = {"source": sample.key, "label": sample.label, "tags": sample.tags, **(shared or {})}
    suffix = suffix_of(sample.key)
    members = {
        "__key__": f"{number:09d}",
        suffix if suffix in SUFFIXES else format_of(sample.data) or "jpg": sample.data,
        "json": json.dumps({key: fact for key, fact in facts.items() if fact is not None}).encode(),
    }
    return members | ({"txt": sample.caption.encode(errors="replace")} if sample.caption else {})


def _note(read: Callable[[int, int], bytes], offset: int, size: int, kind: str) -> dict[str, Any]:
    """The fields of `Sample` that a member fills."""
    if size > MAX_NOTE_BYTES:
        return {"error": f"its .{kind} is larger than {MAX_NOTE_BYTES >> 20} MiB"}
    text = read(offset, size).decode("utf-8-sig", errors="replace").strip()
    if not text:
        return {}
    if kind != "json":
        return {"caption" if kind == "txt" else "label": text}
    try:
        return _fields(json.loads(text))
    except (ValueError, RecursionError) as error:
        return {"error": f"its .json is invalid: {error}"}


def _fields(facts: Any) -> dict[str, Any]:
    """Other tools put other things under these keys, which is no reason to skip an image."""
    facts = facts if isinstance(facts, dict) else {}
    label, tags, caption = map(facts.get, ("label", "tags", "caption"))
    fields: dict[str, Any] = {}
    if isinstance(label, str | int | float):
        fields["label"] = str(label)
    if isinstance(tags, list) and all(isinstance(tag, str) for tag in tags):
        fields["tags"] = tuple(tags)
    if isinstance(caption, str) and caption.strip():
        fields["caption"] = caption.strip()
    return fields
