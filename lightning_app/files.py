"""Files that appear whole or not at all, the cache folder, and text that people typed."""

import hashlib
import os
import platform
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import platformdirs

from lightning_app.errors import InputError

EXPORT_MARKER = ".imagetaxa-export"  # A folder that holds it is an export, and no input.

if sys.platform != "win32":
    import fcntl

# Another machine's lock on a shared folder cannot be seen, so each clears only its own stages.
_STAGE = f".partial-{platform.node()}."
_LOCK_TIMEOUT_S = 600


def cache_folder() -> Path:
    """The user's cache folder, or `$IMAGETAXA_CACHE`. Everything in it can be made again."""
    return Path(os.environ.get("IMAGETAXA_CACHE") or platformdirs.user_cache_dir("imagetaxa"))


@contextmanager
def cache_database(path: Path, *tables: str) -> Iterator[sqlite3.Connection]:
    """A SQLite file with these tables. What the block writes is committed as it ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_S)) as db, db:
            for table in tables:
                db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            yield db
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"Cannot use the cache {path} ({error}): free some space, delete that file, or set "
            "IMAGETAXA_CACHE to another folder."
        ) from error


@contextmanager
def hidden_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder inside `folder`. It goes as the block ends, or in a later run."""
    folder.mkdir(parents=True, exist_ok=True)
    _clear_abandoned(folder.absolute())
    with tempfile.TemporaryDirectory(dir=folder, prefix=_STAGE) as stage, _locked(stage):
        yield Path(stage)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose files move into `folder` if the block ends without an error."""
    with hidden_folder(folder) as stage:
        yield stage
        written = sorted(stage.iterdir())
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
        text = None
    if text is None or "\0" in text:  # UTF-16 without its mark is valid UTF-8.
        raise InputError(f"{path} is not UTF-8 text: save it again as UTF-8 (Excel's CSV UTF-8).")
    return text


@cache  # once for a folder of 50,000 sidecars
def _clear_abandoned(folder: Path) -> None:
    """Remove what killed runs left. An empty stage may be one that is about to be locked."""
    for stage in folder.glob(f"{_STAGE}*"):
        with suppress(OSError):
            if any(stage.iterdir()):
                with _locked(stage) as is_abandoned:
                    if is_abandoned:
                        shutil.rmtree(stage)


@contextmanager
def _locked(folder: str | Path) -> Iterator[bool]:
    """Whether this process got the folder's lock, which the system frees however it ends."""
    with ExitStack() as stack:
        is_ours = False
        if sys.platform != "win32":
            with suppress(OSError):  # It is held, or the file system has no locks.
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_ours = True
        yield is_ours


def fingerprint(*parts: object) -> str:
    """A short hash of the parts' `repr`, to name cache entries with."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
