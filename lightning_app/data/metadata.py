"""A sample's label, tags and caption, from its `.json`, `.cls` and `.txt` files."""

import json
import math
import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lightning_app.taxonomy.class_names import plain_class_name

METADATA_SUFFIXES = ("txt", "json", "cls")  # in order of priority for the caption and label
MAX_METADATA_BYTES = 16 << 20
CLASS_NAMES_FILE = "classnames.txt"
HOW_TO_NAME_CLASSES = f"list the names in {CLASS_NAMES_FILE} beside the files, class 0 first."


def read_metadata(read: Callable[[], bytes], size: int, suffix: str) -> dict[str, Any]:
    """Parse one metadata file for `sample_fields`. `read` is not called if it is too large."""
    if size > MAX_METADATA_BYTES:
        return {"error": f"its .{suffix} is larger than {MAX_METADATA_BYTES >> 20} MiB"}
    text = read().decode("utf-8-sig", errors="replace").strip()
    if not text:
        return {}
    if suffix == "txt":
        return {"caption": text}
    if suffix == "cls":
        return {"index": int(text)} if re.fullmatch(r"-?\d{1,18}", text) else {"label": text}
    try:
        return valid_fields(json.loads(text))
    except (ValueError, RecursionError) as error:
        return {"error": f"its .json is invalid: {error}"}


def sample_fields(
    files: Iterable[dict[str, Any]], read_class_names: Callable[[], Sequence[str]]
) -> dict[str, Any]:
    """Merge the fields from a sample's files into arguments for `Sample`. The earlier wins."""
    fields = dict(ChainMap(*files))
    if "error" in fields:
        fields.pop("data", None)
    if "label" in fields:
        fields["label"] = plain_class_name(fields["label"])
    if "tags" in fields:
        fields["tags"] = tuple(map(plain_class_name, fields["tags"]))
    index = fields.pop("index", None)
    if index is None or "label" in fields:
        return fields
    if 0 <= index < len(class_names := read_class_names()) and class_names[index]:
        return fields | {"label": class_names[index]}
    return fields | {"label": str(index), "label_is_index": True}


def valid_fields(parsed: Any) -> dict[str, Any]:
    """Return the valid label, tags and caption of a parsed .json file, or of a table's row.

    Values of other types are ignored rather than rejected: other tools use the same keys.
    """
    parsed = parsed if isinstance(parsed, dict) else {}
    label, tags, caption = map(parsed.get, ("label", "tags", "caption"))
    fields: dict[str, Any] = {}
    if isinstance(label, int | float) and label % 1 == 0:
        fields["index"] = int(label)
    elif isinstance(label, float) and math.isfinite(label):  # pandas writes NaN for no label.
        fields["label"] = str(label)
    elif isinstance(label, str) and label.strip():
        fields["label"] = label
    if isinstance(tags, str):
        fields["tags"] = _split_tags(tags.strip())
    elif isinstance(tags, list) and all(isinstance(tag, str) for tag in tags):
        fields["tags"] = tuple(tags)
    if isinstance(caption, str) and caption.strip():
        fields["caption"] = caption.strip()
    return fields


def _split_tags(text: str) -> tuple[str, ...]:
    """Split `cat, beach`, or `['cat', 'beach']` as a table's cell holds a list, into tags."""
    if re.fullmatch(r"""\[\s*(["'].*["']\s*)?\]""", text, re.DOTALL):
        tags = [quoted[1:-1] for quoted in re.findall(r""""[^"]*"|'[^']*'""", text)]
    else:
        tags = re.split(r"[,;|\t\n]", text)
    return tuple(filter(None, map(str.strip, tags)))
