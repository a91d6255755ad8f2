"""Exporting a data set as Parquet files, in the layout and schema of Hugging Face's `datasets`."""

import json
from contextlib import ExitStack, closing
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lightning_app.data.sources import Source
from lightning_app.outputs.exports.splits import TRAIN
from lightning_app.outputs.exports.staging import DataSet, exported_images, staged_export
from lightning_app.results.run import Skipped
from lightning_app.strings import as_utf8

# A row group is what the writer holds in memory, and the least that a reader can load.
_MAX_GROUP_ROWS = 100
_MAX_GROUP_BYTES = 32 << 20
_MAX_FILE_BYTES = 500 << 20


def write_parquet(data: DataSet, source: Source, out: Path) -> Skipped:
    """Export a data set to the new folder `out`, as files that hold the images' bytes."""
    indices = {name: index for index, name in enumerate(data.classes())}
    schema = _schema(list(indices), data.multi_label)
    with staged_export(out, data.left_out) as (folder, skipped), ExitStack() as stack:
        (folder / "data").mkdir()
        writers = {
            split: stack.enter_context(closing(_SplitWriter(folder / "data", split, schema)))
            for split in set(data.splits.values()) or {TRAIN}
        }
        for key, suffix, content in exported_images(data, source, skipped):
            image = {"bytes": content, "path": as_utf8(PurePosixPath(key).stem + suffix)}
            labels = [indices[data.class_names[label.path]] for label in data.labels[key]]
            scores = [label.score for label in data.labels[key]]
            values = (labels, scores) if data.multi_label else (labels[0], scores[0])
            row = dict(zip(schema.names, (image, *values, as_utf8(key)), strict=True))
            writers[data.splits.get(key, TRAIN)].add(row)
    return skipped


def _schema(classes: list[str], multi_label: bool) -> pa.Schema:
    """Return the columns, with the metadata that tells `datasets` about images and class names."""
    class_label = {"names": list(map(as_utf8, classes)), "_type": "ClassLabel"}
    features: dict[str, object] = {"image": {"_type": "Image"}}
    if multi_label:
        columns = {"labels": pa.list_(pa.int64()), "scores": pa.list_(pa.float64())}
        features["labels"] = {"feature": class_label, "_type": "Sequence"}
    else:
        columns = {"label": pa.int64(), "score": pa.float64()}
        features["label"] = class_label
    image = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.schema({"image": image, **columns, "key": pa.string()}, metadata)


class _SplitWriter:
    """Streams one split's rows into files named `<split>-00000-of-00003.parquet` and so on."""

    def __init__(self, folder: Path, split: str, schema: pa.Schema) -> None:
        self._folder, self._split, self._schema = folder, split, schema
        self._files: list[Path] = []
        self._writer: pq.ParquetWriter | None = None
        self._rows: list[dict[str, Any]] = []
        self._group_bytes = 0

    def add(self, row: dict[str, Any]) -> None:
        self._rows.append(row)
        self._group_bytes += len(row["image"]["bytes"])
        if len(self._rows) >= _MAX_GROUP_ROWS or self._group_bytes >= _MAX_GROUP_BYTES:
            self._write_group()

    def close(self) -> None:
        """Write the last rows, and put the number of files in their names."""
        if self._rows:
            self._write_group()
        if self._writer:
            self._writer.close()
        for file in self._files:
            file.rename(f"{file}-of-{len(self._files):05}.parquet")

    def _write_group(self) -> None:
        if not (self._writer and self._writer.is_open):
            self._files.append(self._folder / f"{self._split}-{len(self._files):05}")
            # Images are compressed already, and hardly ever repeat.
            self._writer = pq.ParquetWriter(
                self._files[-1], self._schema, compression="none", use_dictionary=False
            )
        self._writer.write_table(pa.Table.from_pylist(self._rows, self._schema))
        self._rows, self._group_bytes = [], 0
        if self._files[-1].stat().st_size >= _MAX_FILE_BYTES:
            self._writer.close()
