"""report.html: one page that holds its data, and the style and scripts of `templates/`."""

import base64
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

import numpy as np

from lightning_app.outputs.report.thumbnails import Fetch, thumbnails

MOST_IMAGES = 100_000
MOST_THUMBNAILS = 3000  # about 25 MB
_MOST_SKIPPED = 10_000
_TEMPLATES = Path(__file__).parent / "templates"
_SHARED_SCRIPTS = ("elements.js", "data.js", "pictures.js", "tree.js", "shell.js", "map.js")


def write_report(
    folder: Path,
    scripts: Sequence[str],
    content: Mapping[str, Any],
    skipped: Sequence[tuple[str, str]],
    fetch: Fetch,
    notice: str,
    root: Path | None,
) -> None:
    """`content` reaches the scripts as `data`, with its NumPy arrays as typed arrays.

    It has at least the `keys` of the page's images, and the places among them of those to be
    `pictured`. The scripts share one scope.
    """
    keys = [content["keys"][image] for image in content["pictured"]]
    found = thumbnails(fetch, keys, root)
    data = {
        **content,
        "thumbnails": [found.get(key) for key in keys],
        "originals": _address(root, folder) if root else None,
        "skipped": sorted(skipped)[:_MOST_SKIPPED],
        "skippedCount": len(skipped),
        "notice": notice,
    }
    style, script = _read("report.css"), "\n".join(map(_read, (*_SHARED_SCRIPTS, *scripts)))
    page = Template(_read("page.html")).substitute(
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
        # With no < in it, no name can end the element that holds it.
        data=json.dumps(data, separators=(",", ":"), default=_column).replace("<", "\\u003c"),
    )
    (folder / "report.html").write_bytes(page.encode())


def percent(scores: np.ndarray) -> np.ndarray:
    return (scores * 100).round().astype(np.uint8)


def _column(array: np.ndarray) -> dict[str, str]:
    return {"dtype": array.dtype.name, "base64": base64.b64encode(array.tobytes()).decode()}


def _address(root: Path, folder: Path) -> str:
    """The images' folder as a URL, relative if it can be, so that both folders may move as one."""
    root, folder = root.resolve(), folder.resolve()
    if folder.name.startswith(".partial-"):  # `files.staged` will move the page up.
        folder = folder.parent
    if root.drive != folder.drive:
        return f"{root.as_uri()}/"
    return quote(os.fsencode(Path(os.path.relpath(root, folder)).as_posix())) + "/"


def _read(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
