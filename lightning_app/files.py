"""Files that appear whole or not at all, the cache folder, and text that people typed."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from lightning_app.errors import InputError


def cache_folder() -> Path:
    """The user's cache folder, or `$IMAGETAXA_CACHE`. Everything in it can be made again."""
    return Path(os.environ.get("IMAGETAXA_CACHE") or platformdirs.user_cache_dir("imagetaxa"))


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose files move into `folder` if the block ends without an error."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as stage:
        yield Path(stage)
        written = sorted(Path(stage).iterdir())
        for path in written:
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        for path in written:
            path.replace(folder / path.name)


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step. Text is written as UTF-8."""
    with staged(path.parent) as stage:
        (stage / path.name).write_bytes(content.encode() if isinstance(content, str) else content)


def read_text(path: Path, newline: str | None = None) -> str:
    """A UTF-8 file's text, without its byte-order mark. `newline` is as for `open`."""
    try:
        with path.open(encoding="utf-8-sig", newline=newline) as file:
            text = file.read()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it again as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: save it again as UTF-8.")
    return text
