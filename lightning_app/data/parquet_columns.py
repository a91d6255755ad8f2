"""Finding the image, label, tag and caption columns of a Parquet file from its schema."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from lightning_app.data.images.formats import SUFFIXES, format_of, suffix_of
from lightning_app.data.metadata import valid_fields
from lightning_app.data.remote import is_url
from lightning_app.taxonomy.class_names import plain_class_list

# The usual names of each column, in order of priority
_IMAGE = ("image", "img", "jpg", "png", "webp", "photo", "picture", "image_path", "file_name")
_LABEL = ("label", "labels", "fine_label", "class", "class_name", "category", "cls")
_TAGS = ("tags", "labels", "label", "classes", "categories", "keywords")
_CAPTION = ("caption", "captions", "text", "txt", "description")
_ANNOTATION = re.compile(r"mask|annotation|segment|depth|label|conditioning|thumb", re.IGNORECASE)
_ROWS_TO_INSPECT = 16


@dataclass(frozen=True)
class Columns:
    """The columns that hold each part of a sample."""

    image: str  # holds Hugging Face's `{bytes, path}`, bytes, or paths
    other_images: list[str]  # such as masks, which are not read
    only_paths: bool  # whether the image column's type is text
    metadata: Mapping[str, str]  # the column for each of "label", "tags" and "caption", if any
    class_names: Mapping[str, list[str]]  # of each `ClassLabel` column
    partition: Mapping[str, str | int]  # the columns whose one value is in a folder's name

    @property
    def names(self) -> list[str]:
        """The columns to read from the file."""
        wanted = dict.fromkeys([self.image, *self.metadata.values()])
        return [name for name in wanted if name not in self.partition]

    def fields(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Return a row's label, tags and caption, in the form that `sample_fields` takes."""
        row = {**row, **self.partition}
        values = {field: self._value(row, column) for field, column in self.metadata.items()}
        if isinstance(captions := values.get("caption"), list):
            values["caption"] = next(filter(None, captions), None)
        fields = valid_fields(values)
        if fields.get("index", 0) < 0:  # Hugging Face's test splits have the label -1.
            del fields["index"]
        return fields

    def _value(self, row: Mapping[str, Any], column: str) -> Any:
        """Return a cell, with names in place of class indices, and without nulls in a list."""
        names = self.class_names.get(column, [])

        def named(item: Any) -> Any:
            return names[item] if isinstance(item, int) and 0 <= item < len(names) else item

        if isinstance(value := row[column], list):
            return [named(item) for item in value if item not in (None, -1)]
        return named(value)


def find_columns(file: Any, folders: Sequence[str]) -> Columns | None:
    """Return the columns of a `ParquetFile` below `folders`, or None if it has no images."""
    schema = file.schema_arrow
    features = _features(schema)
    kinds = {field.name: _kind(field.type) for field in schema}

    def of_kind(*wanted: str) -> list[str]:
        return [name for name, kind in kinds.items() if kind in wanted]

    # Audio, video and PDF columns have the same type as images.
    images = (
        [n for n in of_kind("file") if features.get(n, {}).get("_type", "Image") == "Image"]
        or _holding_images(file, of_kind("bytes"))
        or [n for n in of_kind("bytes") if n.lower() in _IMAGE]
        or _holding_images(file, of_kind("text"))
    )
    if not images:
        return None
    image = _by_name(images, _IMAGE) or min(images, key=lambda n: bool(_ANNOTATION.search(n)))
    del kinds[image]
    class_names = {
        name: plain_class_list(list(map(str, names)))
        for name, feature in features.items()
        if isinstance(names := feature.get("names"), list)
    }
    classes = [name for name in of_kind("number") if name in class_names]
    class_lists = [name for name in of_kind("number list") if name in class_names]
    partition = {name: value for name, value in _partitions(folders) if name not in kinds}
    labels = [*of_kind("text", "number"), *partition]
    metadata = {
        "label": _by_name(labels, _LABEL) or next(iter(classes), None),
        "tags": _by_name(of_kind("text list") + class_lists, _TAGS)
        or _by_name(of_kind("text"), ["tags", "keywords"])
        or next(iter(class_lists), None),
        "caption": _by_name(of_kind("text", "text list"), _CAPTION),
    }
    return Columns(
        image,
        [name for name in images if name != image],
        _kind(schema.field(image).type) == "text",
        {field: column for field, column in metadata.items() if column},
        class_names,
        partition,
    )


def _partitions(folders: Sequence[str]) -> Iterator[tuple[str, str | int]]:
    """Yield the column and the value of each folder such as `label=dog`, as Hive names them."""
    for folder in folders:
        column, _, value = map(unquote, folder.partition("="))
        if value not in ("", "__HIVE_DEFAULT_PARTITION__"):  # That one holds the nulls.
            yield column, int(value) if re.fullmatch(r"-?\d{1,18}", value) else value


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    """Return the feature that `datasets` recorded for each column, or for a list's items."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        items = {name: f[0] if isinstance(f, list) else f for name, f in features.items()}
        items = {name: feature.get("feature", feature) for name, feature in items.items()}
        return {name: feature for name, feature in items.items() if isinstance(feature, dict)}
    except (AttributeError, LookupError, TypeError, ValueError):  # Another program wrote it.
        return {}


def _kind(arrow_type: Any) -> str:
    """Return "file", "bytes", "text", "number" or "other", followed by " list" for a list."""
    from pyarrow import types

    if types.is_dictionary(arrow_type):
        return _kind(arrow_type.value_type)
    if types.is_struct(arrow_type):
        kinds = {field.name: _kind(field.type) for field in arrow_type}
        is_file = kinds.get("bytes") == "bytes" or kinds.keys() == {"bytes", "path"}
        return "file" if is_file else "other"
    if hasattr(arrow_type, "value_type"):
        return f"{_kind(arrow_type.value_type)} list"
    if types.is_integer(arrow_type) or types.is_floating(arrow_type):
        return "number"
    name = str(arrow_type)  # Each has a large and a view variant.
    return "bytes" if "binary" in name else "text" if "string" in name else "other"


def _holding_images(file: Any, columns: list[str]) -> list[str]:
    """Return the columns in whose first rows there is an image file, or a local path of one."""

    def is_image(value: bytes | str | None) -> bool:
        if isinstance(value, str):
            return suffix_of(value) in SUFFIXES and not is_url(value)
        return bool(value and format_of(value))

    batches = file.iter_batches(_ROWS_TO_INSPECT, columns=columns, use_threads=False)
    rows = next(batches, None) if columns else None
    return [name for name in columns if rows and any(map(is_image, rows[name].to_pylist()))]


def _by_name(columns: list[str], names: Iterable[str]) -> str | None:
    """Return the column that has the earliest of `names`, in any letter case."""
    return next((column for name in names for column in columns if column.lower() == name), None)
