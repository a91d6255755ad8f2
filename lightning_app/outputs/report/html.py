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

from lightning_app.data.sources import Source
from lightning_app.data.thumbnails import thumbnails
from lightning_app.files import fingerprint
from lightning_app.results.run import Run

FORMAT_VERSION = 2  # of the page's data, which `read_page` reads
MAX_IMAGES = 100_000
MAX_THUMBNAILS = 3000  # about 25 MB
_MAX_SKIPPED = 10_000
_TEMPLATES = Path(__file__).parent / "templates"
_MAP = ("gestures.js", "map.js")
_SCRIPTS = {  # They run after the shared ones, and all share one scope.
    "discover": (
        *_MAP,
        "corrections.js",
        "labels.js",
        "editing.js",
        "questions.js",
        "categories.js",
    ),
    "tag": (*_MAP, "tag_corrections.js", "tag_editing.js", "tags.js"),
    "audit": ("audit_corrections.js", "audit.js"),
}
_SHARED_SCRIPTS = (
    *("elements.js", "data.js", "address.js", "places.js", "originals.js", "pictures.js"),
    *("similar.js", "viewer.js", "tree.js", "query.js", "search.js", "shell.js"),
    *("decisions.js", "server.js", "tools.js", "naming.js", "selecting.js", "reviewing.js"),
)


def write_report(
    stage: Path,
    out: Path,
    results: Run,
    content: Mapping[str, Any],
    source: Source,
    notice: str = "",
) -> None:
    """Write report.html, with its thumbnails, in `stage`. It will be opened in `out`.

    `content` is the scripts' `data` object, in which NumPy arrays become typed arrays. It must have
    `keys`, the images' keys; `codes`, from similarity.py; and `withThumbnail`, the indices of the
    images that get a thumbnail. `notice` is a message for the top of the page.
    """
    keys = [content["keys"][image] for image in content["withThumbnail"]]
    found = thumbnails(source.fetch, keys, source.root)
    data = {
        **content,
        "thumbnails": [found.get(key) for key in keys],
        "originals": _locate(source.root, out) if source.root else None,
        "skipped": sorted(results.skipped)[:_MAX_SKIPPED],
        "skippedCount": len(results.skipped),
        "notice": notice,
    }
    write_page(stage, results, data)


def _decided_content(keys: Sequence[str], results: Run) -> dict[str, Any]:
    """Return the data with which a page applies decisions to its images, and makes more."""
    pictures = dict(zip(results.keys, results.pictures, strict=True))
    # Images with equal IDs share decisions, so each unknown picture needs its own.
    hexadecimal = "".join(pictures[key] or fingerprint(key) for key in keys)
    needs_keys = results.command == "audit"
    return {
        "identity": results.identity,  # A browser stores unsaved decisions under it.
        "pictures": np.frombuffer(bytes.fromhex(hexadecimal), np.uint8),
        "decisions": [
            (image, it.verdict, it.path, it.time, *([it.key] if needs_keys else []))
            for image, key in enumerate(keys)
            for it in results.decisions.get(key, ())
        ],
        "followed": followed_content(keys, results),
    }


def followed_content(keys: Sequence[str], results: Run) -> dict[str, Any] | None:
    """Return the categories and scores that a review's answers give the page's images, if any."""
    times = [own[-1].time for own in results.decisions.values() if own[-1].verdict == "answered"]
    if not times:
        return None
    row_of = {key: row for row, key in enumerate(results.keys)}
    rows = [row_of[key] for key in keys]
    return {
        "names": [label.name for label in results.labels],
        "assignments": results.assignments[rows].astype(np.uint32),
        "scores": percent(results.scores.data[rows]),
        "time": max(times),
    }


def write_page(stage: Path, results: Run, data: Mapping[str, Any]) -> None:
    """Write report.html from the decisions in `results`, and `data` such as `read_page` gives."""
    (stage / "report.html").write_bytes(render_page(results, data)[0].encode())


def render_page(results: Run, data: Mapping[str, Any], is_served: bool = False) -> tuple[str, str]:
    """Return a report's HTML, and the content security policy that it holds."""
    data = {**data, **_decided_content(data["keys"], results)}
    data |= {"version": FORMAT_VERSION, "isServed": is_served}
    scripts = _SCRIPTS[results.command]
    style, script = _read("report.css"), "\n".join(map(_read, (*_SHARED_SCRIPTS, *scripts)))
    sources = "img-src data: 'self'; connect-src 'self'" if is_served else "img-src data: file:"
    policy = (
        f"default-src 'none'; {sources}; style-src 'sha256-{_csp_hash(style)}'; "
        f"script-src 'sha256-{_csp_hash(script)}'; base-uri 'none'; form-action 'none'"
    )
    page = Template(_read("page.html"))
    return page.substitute(style=style, script=script, policy=policy, data=to_json(data)), policy


def to_json(value: Any) -> str:
    """Encode a value for the scripts. < is escaped, so that no name can close an element."""
    return json.dumps(value, separators=(",", ":"), default=_encode_array).replace("<", "\\u003c")


def read_page(folder: Path) -> dict[str, Any] | None:
    """Return the data of report.html, or None if it is missing, damaged or too new."""
    try:
        found = re.findall(
            rb'<script id="data"[^>]*>([^<]*)<', (folder / "report.html").read_bytes()
        )
        data = json.loads(found[0], object_hook=_decode_array)
        return data if data["version"] <= FORMAT_VERSION else None
    except (FileNotFoundError, LookupError, TypeError, ValueError):
        return None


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

    The URL is relative if possible, so that it still works when both folders are moved together.
    The checksum tells a page that has moved from one that has not, without revealing the path.
    """
    root, folder = root.resolve(), folder.resolve()
    url = root.as_uri()
    path = urlsplit(url).path.removesuffix("/") + "/"
    if root.drive == folder.drive:
        url = quote(os.fsencode(Path(os.path.relpath(root, folder)).as_posix()))
    return {"url": f"{url}/", "checksum": zlib.crc32(unquote_to_bytes(path))}


def _read(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _csp_hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
