"""Reading images from Parquet files, as Hugging Face `datasets` and img2dataset write them."""

import logging
import os
import random
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from lightning_app.data.folder import read_file
from lightning_app.data.images import Sample
from lightning_app.data.images.formats import MAX_BYTES, PARQUET_SUFFIXES, TOO_MANY_BYTES
from lightning_app.data.locations import Location, by_name, full_path, map_files, read_class_names
from lightning_app.data.metadata import sample_fields
from lightning_app.data.parquet_columns import Columns, find_columns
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
        table = _Table(path.name, path)
    except (InputError, OSError):
        return 0
    holds_images = table.columns and not table.columns.only_paths
    return sum(group.rows for group in table.groups) if holds_images else 0


class ParquetImages:
    """A `Source` over the rows of Parquet files. An image's key is `<file name>/<row number>`.

    Files are named as shards are. Shuffling orders the row groups of all files, and then nearby
    rows in each group.
    """

    root = None

    def __init__(self, paths: Sequence[Location]) -> None:
        are_remote = any(isinstance(path, RemoteFile) for path in paths)
        self.files = by_name(paths)
        tables = map_files(lambda item: _Table(*item), list(self.files.items()), are_remote)
        self._tables = {table.name: table for table in tables if table.columns}
        others = [table for table in tables if not table.columns]
        if not self._tables:
            listed = first_few(map(repr, others[0].column_names), 8)
            raise InputError(
                f"{others[0].path} has no image column, only {listed}: give a file with one image "
                "in each row, as bytes or a path. If it lists URLs, download them with img2dataset."
            )
        if others:
            message = "Not reading %d Parquet files that have no image column, such as %s."
            log.warning(message, len(others), others[0].name)
        if (columns := next(iter(self._tables.values())).columns) and columns.other_images:
            unread = first_few(map(repr, columns.other_images))
            log.warning(
                "Reading the images in column %r, and not those in %s.", columns.image, unread
            )
        self._sizes = {group: group.rows for it in self._tables.values() for group in it.groups}

    def read(self, part: int = 0, parts: int = 1, seed: int | None = None) -> Iterator[Sample]:
        slices = part_of_groups(self._sizes, part, parts, seed)
        selected = ((group, group.order(seed)[rows]) for group, rows in slices)
        for name, groups in groupby(selected, lambda selection: selection[0].table):
            yield from self._tables[name].load(groups)

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        wanted: dict[str, list[int]] = {}
        for name, _, row in (key.rpartition("/") for key in set(keys)):
            if name in self._tables and row.isdecimal() and row == str(int(row)):
                wanted.setdefault(name, []).append(int(row))
        for name in sorted(wanted):
            table, rows = self._tables[name], sorted(wanted[name])
            yield from table.load((group, group.own(rows)) for group in table.groups)

    def __len__(self) -> int:
        return sum(self._sizes.values())


class _RowGroup(NamedTuple):
    table: str
    number: int
    first_row: int
    rows: int
    size: int  # in bytes, uncompressed

    def order(self, seed: int | None) -> Sequence[int]:
        """Return the rows, counted within the group, and shuffled if there is a seed."""
        if seed is None:
            return range(self.rows)
        rng = random.Random(f"{seed}/{self.table!a}/{self.number}")
        return shuffle_nearby(self.rows, self.size, rng)

    def own(self, rows: list[int]) -> list[int]:
        """Return those of the file's sorted `rows` that are in this group, counted within it."""
        start, stop = (bisect_left(rows, self.first_row + n) for n in (0, self.rows))
        return [row - self.first_row for row in rows[start:stop]]


class _Table:
    """One Parquet file. It is open only while it is read, so it can be sent to workers."""

    def __init__(self, name: str, path: Location) -> None:
        self.name, self.path = name, path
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
        self.groups: list[_RowGroup] = []
        first_row = 0
        for number in range(self._footer.num_row_groups):
            group = self._footer.row_group(number)
            rows, size = group.num_rows, group.total_byte_size
            self.groups.append(_RowGroup(name, number, first_row, rows, size))
            first_row += rows

    def load(self, selections: Iterable[tuple[_RowGroup, Sequence[int]]]) -> Iterator[Sample]:
        """Read the selected rows of each group, in their given order."""
        with self._open() as file:
            for group, rows in selections:
                if rows:
                    yield from reorder(self._load_rows(file, group, sorted(rows)), rows)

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

    def _load_rows(self, file: Any, group: _RowGroup, rows: list[int]) -> Iterator[Sample]:
        """Read a group's sorted `rows`, a few at a time, however large the group is."""
        columns = self.columns
        assert columns is not None
        step = max(1, min(_BATCH_BYTES * group.rows // max(group.size, 1), _MAX_BATCH_ROWS))
        start = 0
        for batch in file.iter_batches(step, [group.number], columns.names, use_threads=False):
            for row in rows[bisect_left(rows, start) : bisect_left(rows, start + len(batch))]:
                [cells] = batch.slice(row - start, 1).to_pylist()
                yield self._sample(f"{self.name}/{group.first_row + row}", cells, columns)
            if (start := start + len(batch)) > rows[-1]:
                return
        raise OSError("it has fewer rows than its footer says")

    def _sample(self, key: str, row: dict[str, Any], columns: Columns) -> Sample:
        metadata = columns.fields(row)
        fields = sample_fields([metadata], self._class_names if "index" in metadata else ())
        image = row[columns.image]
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
