"""Reading images from Parquet files, as Hugging Face `datasets` and img2dataset write them."""

import logging
import os
import random
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain, groupby, pairwise
from pathlib import Path
from typing import Any

from lightning_app.data.base import Source
from lightning_app.data.folder import read_file
from lightning_app.data.images import Sample
from lightning_app.data.images.formats import MAX_BYTES, PARQUET_SUFFIXES, TOO_MANY_BYTES
from lightning_app.data.locations import Location, by_name, full_path, map_files, read_class_names
from lightning_app.data.metadata import sample_fields
from lightning_app.data.parquet_columns import find_columns
from lightning_app.data.remote import RemoteFile, is_url
from lightning_app.data.shuffling import part_of_groups, reorder, shuffle_nearby
from lightning_app.errors import InputError, first_few

log = logging.getLogger(__name__)

_BUFFER_BYTES = 1 << 20  # Without a buffer, pyarrow reads a row group's whole column at once.
_BATCH_BYTES, _MAX_BATCH_ROWS = 8 << 20, 64
_MAX_BYTES_WITHOUT_RANGES = 64 << 20  # Such a server sends the file again for each row group.


def is_parquet(name: str) -> bool:
    return name.lower().endswith(PARQUET_SUFFIXES)


def rows_with_images(path: Path) -> int:
    """Return the number of images in a file, or 0 if it only describes images or is unreadable."""
    try:
        table = _Table(path)
    except (InputError, OSError):
        return 0
    return table.starts[-1] if table.columns and not table.columns.only_paths else 0


class ParquetImages(Source):
    """The images in the rows of Parquet files. An image's key is `<file name>/<row number>`.

    Files are named as shards are. Shuffling orders the row groups of all files, and then nearby
    rows in each group.
    """

    def __init__(self, paths: Sequence[Location]) -> None:
        self.root, self.files = None, by_name(paths)
        tables = dict(zip(self.files, map_files(_Table, self.files.values()), strict=True))
        self._tables = {name: table for name, table in tables.items() if table.columns}
        others = [name for name in tables if name not in self._tables]
        first = next(iter((self._tables or tables).values()))
        if not first.columns:
            listed = first_few(map(repr, first.column_names), 8)
            raise InputError(
                f"{first.path} has no image column, only {listed}: give a file with one image "
                "in each row, as bytes or a path. If it lists URLs, download them with img2dataset."
            )
        if others:
            message = "Not reading %d Parquet files that have no image column, such as %s."
            log.warning(message, len(others), others[0])
        if unread := first_few(map(repr, first.columns.other_images)):
            message = "Reading the images in column %r, and not those in %s."
            log.warning(message, first.columns.image, unread)
        self._sizes = {
            (name, group): stop - start
            for name, table in self._tables.items()
            for group, (start, stop) in enumerate(pairwise(table.starts))
        }

    def read(self, part: int = 0, parts: int = 1, seed: int | None = None) -> Iterator[Sample]:
        slices = part_of_groups(self._sizes, part, parts, seed)
        for name, in_file in groupby(slices, lambda it: it[0][0]):  # Keep the file open.
            table = self._tables[name]
            groups = (table.order(name, group, seed)[rows] for (_, group), rows in in_file)
            yield from table.load(name, chain.from_iterable(groups))

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        wanted: dict[str, list[int]] = {}
        for name, _, row in (key.rpartition("/") for key in set(keys)):
            is_row = name in self._tables and row.isdecimal() and row == str(int(row))
            if is_row and int(row) < self._tables[name].starts[-1]:
                wanted.setdefault(name, []).append(int(row))
        for name in sorted(wanted):
            yield from self._tables[name].load(name, sorted(wanted[name]))

    def __len__(self) -> int:
        return sum(self._sizes.values())


class _Table:
    """One Parquet file. It is open only while it is read, so it can be sent to workers."""

    def __init__(self, path: Location) -> None:
        self.path = path
        self._footer: Any = None
        if isinstance(path, RemoteFile):
            size = path.info.size
            if size is None or (size > _MAX_BYTES_WITHOUT_RANGES and not path.has_ranges):
                raise InputError(
                    f"The server of {path} does not send parts of files, which Parquet needs: "
                    "download the file first."
                )
        with self._open() as file:
            self.columns = find_columns(file, full_path(path).parent.parts)
            self.column_names: list[str] = file.schema_arrow.names
            self._footer = file.metadata
        groups = list(map(self._footer.row_group, range(self._footer.num_row_groups)))
        # The first row of each row group, followed by the number of rows
        self.starts = list(accumulate((group.num_rows for group in groups), initial=0))
        self._bytes = [group.total_byte_size for group in groups]  # uncompressed

    def order(self, name: str, group: int, seed: int | None) -> Sequence[int]:
        """Return the rows of a row group, shuffled if there is a seed."""
        rows = range(self.starts[group], self.starts[group + 1])
        if seed is None:
            return rows
        rng = random.Random(f"{seed}/{name!a}/{group}")
        return [rows[index] for index in shuffle_nearby(len(rows), self._bytes[group], rng)]

    def load(self, name: str, rows: Iterable[int]) -> Iterator[Sample]:
        """Read `rows` in their given order, in which those of one row group come together."""
        with self._open() as file:
            for group, in_group in groupby(rows, lambda row: bisect_right(self.starts, row) - 1):
                order = list(in_group)
                cells = self._read_rows(file, group, sorted(order))
                yield from reorder((self._sample(f"{name}/{row}", it) for row, it in cells), order)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with self.path.open("rb") as file:
            try:
                yield pq.ParquetFile(
                    file, metadata=self._footer, buffer_size=_BUFFER_BYTES, pre_buffer=False
                )
            except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
                cause = " ".join(str(error).split())[:120]
                raise InputError(
                    f"{self.path} is truncated, damaged or not Parquet ({cause}): copy it again."
                ) from error

    def _read_rows(self, file: Any, group: int, rows: list[int]) -> Iterator[tuple[int, Any]]:
        """Yield a group's sorted `rows` with their cells. Only a few are in memory at a time."""
        assert self.columns
        start, stop = self.starts[group : group + 2]
        rows_that_fit = _BATCH_BYTES * (stop - start) // max(self._bytes[group], 1)
        batch_size = max(1, min(rows_that_fit, _MAX_BATCH_ROWS))
        for batch in file.iter_batches(batch_size, [group], self.columns.names, use_threads=False):
            for row in rows[bisect_left(rows, start) : bisect_left(rows, start + len(batch))]:
                yield row, batch.slice(row - start, 1).to_pylist()[0]
            if (start := start + len(batch)) > rows[-1]:
                return
        raise OSError("it has fewer rows than its footer says")

    def _sample(self, key: str, row: dict[str, Any]) -> Sample:
        assert self.columns
        fields = sample_fields([self.columns.fields(row)], lambda: self._class_names)
        image = row[self.columns.image]
        if isinstance(image, dict):
            image = image.get("bytes") or image.get("path")
        if not image:
            return Sample(key, error="the row has no image", **fields)
        if isinstance(image, str):
            return replace(self._linked_file(image), key=key, **fields)
        if len(image) > MAX_BYTES:
            return Sample(key, error=TOO_MANY_BYTES, **fields)
        return Sample(key, image, **fields)

    def _linked_file(self, path: str) -> Sample:
        """Read the image at a path from the file's folder, the one above, or the current one."""
        # A file never makes us contact a host, and a server's file never reads this machine's.
        if is_url(path) or path.startswith(("//", "\\\\")) or not isinstance(self.path, Path):
            return Sample(path, error="the row only links to its image: embed it in the file")
        for folder in (*self.path.parents[:2], Path()):
            if os.path.exists(file := folder / path):  # noqa: PTH110 (Path.exists can raise.)
                return read_file(path, file)
        return Sample(path, error=f"the row's file {path} does not exist")

    @cached_property
    def _class_names(self) -> list[str]:
        return read_class_names(self.path)
