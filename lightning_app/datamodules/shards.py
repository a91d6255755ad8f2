"""WebDataset shards: `KEY.jpg` with an optional `KEY.json` and a caption in `KEY.txt`.

The files are opened here and only those three kinds of member are read, since webdataset's own
opener runs `pipe:` commands and its decoder unpickles.
"""

import json
import random
import tarfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from webdataset.tariterators import base_plus_ext, group_by_keys
from webdataset.writer import TarWriter

from lightning_app.errors import InputError
from lightning_app.images import SUFFIXES, Sample

_READ = SUFFIXES | {"json", "txt"}


class Shards:
    """An image's key is `<shard's file name>/<sample key>`."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = list(paths)
        name, count = Counter(path.name for path in paths).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"{count} shards are called {name}, so their keys would collide: "
                "rename them, or name one folder of shards."
            )

    def read(self, part: int = 0, parts: int = 1, seed: int | None = None) -> Iterator[Sample]:
        start, stop = len(self) * part // parts, len(self) * (part + 1) // parts
        order = list(self.paths)
        if seed is not None:
            random.Random(seed).shuffle(order)
        for path in order:
            size = self._sizes[path]
            if start < size and stop > 0:
                with _open(path) as tar:
                    groups = list(_groups(tar))
                    if seed is not None:
                        random.Random(f"{seed}/{path.name}").shuffle(groups)
                    for group in groups[max(start, 0) : stop]:
                        yield _load(tar, path, group)
            start, stop = start - size, stop - size

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        wanted, shards = set(keys), {key.partition("/")[0] for key in keys}
        for path in (path for path in self.paths if path.name in shards):
            with _open(path) as tar:
                for group in _groups(tar):
                    if _key(path, group) in wanted:
                        yield _load(tar, path, group)

    def __len__(self) -> int:
        return sum(self._sizes.values())

    @cached_property
    def _sizes(self) -> dict[Path, int]:
        """Reads the headers only, and so finds a cut shard before any work is spent."""
        sizes = {}
        for path in self.paths:
            with _open(path) as tar:
                sizes[path] = sum(1 for _ in _groups(tar))
                # tarfile takes a cut in or before a header for the end of the archive.
                with path.open("rb") as file:
                    file.seek(tar.offset)
                    if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                        raise tarfile.ReadError("no end-of-archive mark")
        return sizes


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
    suffix = Path(sample.key).suffix[1:].lower()
    members = {
        "__key__": f"{number:09d}",
        suffix if suffix in SUFFIXES else "jpg": sample.data,
        "json": json.dumps({key: fact for key, fact in facts.items() if fact is not None}).encode(),
    }
    return members | ({"txt": sample.caption.encode()} if sample.caption else {})


@contextmanager
def _open(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(path, "r:") as tar:
            yield tar
    except tarfile.TarError as error:
        raise InputError(
            f"The shard {path} is cut short or damaged ({error}): copy or pack it again."
        ) from error


def _groups(tar: tarfile.TarFile) -> Iterator[dict[str, Any]]:
    """webdataset's samples, holding tar headers in place of the members' bytes."""

    def members() -> Iterator[dict[str, Any]]:
        for member in tar:
            base, suffix = base_plus_ext(member.name)
            if member.isfile() and base and not Path(member.name).name.startswith("."):
                # img.v1.jpg and img.v2.jpg are two samples, which webdataset would merge.
                middle, dot, last = suffix.rpartition(".")
                if last.lower() in _READ:
                    name = f"{base}{dot}{middle}".replace(".", "\0")
                    yield {"fname": f"{name}.{last}", "data": member, "__url__": ""}

    try:
        yield from group_by_keys(members())
    except ValueError as error:
        raise tarfile.ReadError("a member appears twice") from error


def _key(path: Path, group: dict[str, Any]) -> str:
    return f"{path.name}/" + group["__key__"].replace("\0", ".").removeprefix("./")


def _load(tar: tarfile.TarFile, path: Path, group: dict[str, Any]) -> Sample:
    def read(suffix: str) -> bytes:
        file = tar.extractfile(group[suffix]) if suffix in group else None
        return file.read() if file else b""

    key = _key(path, group)
    suffix = next((suffix for suffix in group if suffix in SUFFIXES), None)
    if suffix is None:
        return Sample(key, error="the sample has no image")
    try:
        label, tags = _label_and_tags(json.loads(read("json") or b"{}"))
    except ValueError as error:
        return Sample(key, error=f"its .json is invalid: {error}")
    caption = read("txt").decode("utf-8-sig", errors="replace").strip() or None
    return Sample(key, read(suffix), label, tags, caption)


def _label_and_tags(facts: Any) -> tuple[str | None, tuple[str, ...] | None]:
    """Other tools put other things under these two keys, which is no reason to skip an image."""
    facts = facts if isinstance(facts, dict) else {}
    label, tags = facts.get("label"), facts.get("tags")
    is_list = isinstance(tags, list) and all(isinstance(tag, str) for tag in tags)
    return None if label is None else str(label), tuple(tags or ()) if is_list else None
