"""Writing report.html: one page with its data, style and scripts inlined from `templates/`."""

import base64
import hashlib
import json
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlsplit

import numpy as np

from lightning_app.outputs.report.thumbnails import Fetch, thumbnails

FORMAT_VERSION = 1  # of the page's data, which `read_page` reads
MAX_IMAGES = 100_000
MAX_THUMBNAILS = 3000  # about 25 MB
_MAX_SKIPPED = 10_000
_TEMPLATES = Path(__file__).parent / "templates"
_SHARED_SCRIPTS = (
    *("elements.js", "data.js", "address.js", "places.js", "originals.js", "pictures.js"),
    *("similar.js", "viewer.js", "tree.js", "query.js", "search.js", "shell.js"),
    *("gestures.js", "map.js"),
    *("edits.js", "tools.js", "naming.js", "selecting.js", "reviewing.js"),
)


def write_report(
    folder: Path,
    scripts: Sequence[str],
    content: Mapping[str, Any],
    skipped: Sequence[tuple[str, str]],
    fetch: Fetch,
    notice: str,
    root: Path | None,
) -> None:
    """Write report.html, including its thumbnails.

    Args:
        folder: An existing folder to write to.
        scripts: The scripts in `templates/` to run after the shared ones. All share one scope.
        content: The scripts' `data` object, in which NumPy arrays become typed arrays. It must have
            `keys`, the images' keys; `codes`, from similarity.py; and `withThumbnail`, the
            indices of the images that get a thumbnail.
        skipped: The key of each unreadable image, and the reason.
        fetch: Reads samples by key, for the thumbnails.
        notice: A message for the top of the page, or "".
        root: The images' folder, if any. It lets the page show images from their own files.
    """
    keys = [content["keys"][image] for image in content["withThumbnail"]]
    found = thumbnails(fetch, keys, root)
    data = {
        "version": FORMAT_VERSION,
        **content,
        "thumbnails": [found.get(key) for key in keys],
        "originals": _locate(root, folder) if root else None,
        "skipped": sorted(skipped)[:_MAX_SKIPPED],
        "skippedCount": len(skipped),
        "notice": notice,
    }
    write_page(folder, scripts, data)


def write_page(folder: Path, scripts: Sequence[str], data: Mapping[str, Any]) -> None:
    """Write report.html from all of its `data`, such as that which `read_page` returned."""
    style, script = _read("report.css"), "\n".join(map(_read, (*_SHARED_SCRIPTS, *scripts)))
    page = Template(_read("page.html")).substitute(
        style=style,
        script=script,
        style_hash=_csp_hash(style),
        script_hash=_csp_hash(script),
        # Escape <, so that no name can close the <script> element.
        data=json.dumps(data, separators=(",", ":"), default=_encode_array).replace("<", "\\u003c"),
    )
    (folder / "report.html").write_bytes(page.encode())


def read_page(folder: Path) -> dict[str, Any] | None:
    """Return the data of report.html, or None if it is missing, damaged or of another version."""
    try:
        found = re.findall(
            rb'<script id="data"[^>]*>([^<]*)<', (folder / "report.html").read_bytes()
        )
        data = json.loads(found[0], object_hook=_decode_array)
        return data if data["version"] == FORMAT_VERSION else None
    except (FileNotFoundError, LookupError, TypeError, ValueError):
        return None


def identity(*parts: object) -> str:
    """Return the hash under which a browser stores edits, so that no other results get them."""
    return hashlib.sha256(json.dumps(parts, default=_encode_array).encode()).hexdigest()


def percent(scores: np.ndarray) -> np.ndarray:
    """Convert scores in [0, 1] to whole percentages, which take one byte each."""
    return (scores * 100).round().astype(np.uint8)


def _encode_array(array: np.ndarray) -> dict[str, str]:
    return {"dtype": array.dtype.name, "base64": base64.b64encode(array.tobytes()).decode()}


def _decode_array(value: dict[str, Any]) -> Any:
    is_array = value.keys() == {"dtype", "base64"}
    return np.frombuffer(base64.b64decode(value["base64"]), value["dtype"]) if is_array else value


def _locate(root: Path, folder: Path) -> dict[str, str | int]:
    """Return the `url` of `root` for a page in `folder`, and a `checksum` of its absolute path.

    The checksum tells a page that has moved from one that has not, without revealing the path.
    """
    path = urlsplit(root.resolve().as_uri()).path.removesuffix("/") + "/"
    return {"url": _folder_url(root, folder), "checksum": zlib.crc32(unquote_to_bytes(path))}


def _folder_url(root: Path, folder: Path) -> str:
    """Return the URL of `root` for a page in `folder`.

    It is relative if possible, so that it still works when both folders are moved together.
    """
    root, folder = root.resolve(), folder.resolve()
    if folder.name.startswith(".partial-"):  # `files.staged` will move the page to the parent.
        folder = folder.parent
    if root.drive != folder.drive:
        return f"{root.as_uri()}/"
    return quote(os.fsencode(Path(os.path.relpath(root, folder)).as_posix())) + "/"


def _read(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _csp_hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
