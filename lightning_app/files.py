"""File helpers: atomic writes, the cache folder, and reading of user-edited text files."""

import hashlib
import os
import platform
import re
import secrets
import shutil
import sqlite3
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import platformdirs

from lightning_app.errors import InputError

EXPORT_MARKER = ".imagetaxa-export"  # Marks an export's folder, which image searches skip.

if sys.platform == "win32":
    from filelock import FileLock
else:
    import fcntl

# Locks on a shared folder are not visible across machines, so each machine names its staging
# folders after itself and cleans up only those.
_STAGING_PREFIX = f".partial-{platform.node()}."
_LOCK_TIMEOUT_S = 600
_held_locks: set[tuple[int, Path]] = set()  # by thread and folder


def user_path(name: str | os.PathLike[str]) -> Path:
    """Return a path that the user gave, with `~` as the home folder."""
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's method fails on `~draft.jpg`.)


def cache_folder() -> Path:
    """Return `$IMAGETAXA_CACHE`, or else the user's cache folder. It is safe to delete."""
    return Path(os.environ.get("IMAGETAXA_CACHE") or platformdirs.user_cache_dir("imagetaxa"))


@contextmanager
def cache_database(path: Path, *tables: str) -> Iterator[sqlite3.Connection]:
    """Open a SQLite cache, and commit when the block ends.

    Args:
        path: The database file, which is created if needed.
        tables: Definitions of the tables to create, each as `name (columns)`.
    """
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
    """Yield a hidden temporary folder inside `folder`.

    It is removed when the block ends or, if the process is killed, by a later run.
    """
    folder.mkdir(parents=True, exist_ok=True)
    _clear_abandoned(folder.absolute())
    # On Windows, files would keep the owner-only permissions of a folder made by `tempfile`.
    stage = folder / f"{_STAGING_PREFIX}{secrets.token_hex(4)}"
    stage.mkdir()
    try:
        with _try_lock(stage):
            yield stage
    finally:
        shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder whose files move into `folder` if the block succeeds.

    Each file is moved atomically, so `folder` never holds a partly written one.
    """
    with hidden_folder(folder) as stage:
        yield stage
        written = sorted(stage.iterdir())
        for path in written:
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        for path in written:
            path.replace(folder / path.name)


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Wait for a folder's lock, and hold it in the block. A thread may take it again inside.

    Nothing is written in the folder. Windows cannot lock a folder, so it locks a file in the cache.
    """
    owner = threading.get_ident(), folder.resolve()
    with ExitStack() as stack:
        if owner not in _held_locks:
            if sys.platform == "win32":
                stack.enter_context(FileLock(cache_folder() / "locks" / fingerprint(owner[1])))
            else:
                stack.enter_context(_try_lock(folder, wait=True))
            _held_locks.add(owner)
            stack.callback(_held_locks.remove, owner)
        yield


def write_atomic(path: Path, content: str | bytes) -> None:
    """Write a file atomically, replacing any existing one. Text is written as UTF-8."""
    with staged(path.parent) as stage:
        (stage / path.name).write_bytes(content.encode() if isinstance(content, str) else content)


def read_text(path: Path, newline: str | None = None) -> str:
    """Read a UTF-8 file without its byte-order mark, or raise `InputError` if it is not UTF-8.

    `newline` has the same meaning as in `open`.
    """
    refuse_url(path)
    try:
        with path.open(encoding="utf-8-sig", newline=newline) as file:
            text = file.read()
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:  # UTF-16 without a byte-order mark can decode as UTF-8.
        raise InputError(f"{path} is not UTF-8 text: save it again as UTF-8 (Excel's CSV UTF-8).")
    return text


def refuse_url(path: Path) -> None:
    """Raise `InputError` if a path is a URL. An `OSError` for it would show its credentials."""
    if re.search(r"(^|/)[a-z]\w+:/", path.as_posix()) and not os.path.lexists(path):
        raise InputError(f"Only images are read from URLs: download {path} first.")


@cache  # Scan a folder once, not for each of its 50,000 sidecars.
def _clear_abandoned(folder: Path) -> None:
    """Remove the staging folders that killed runs left in `folder`.

    Empty ones are kept, because a running process may be about to lock them.
    """
    for stage in folder.glob(f"{_STAGING_PREFIX}*"):
        with suppress(OSError):
            if any(stage.iterdir()):
                with _try_lock(stage) as is_abandoned:
                    if is_abandoned:
                        shutil.rmtree(stage)


@contextmanager
def _try_lock(folder: Path, wait: bool = False) -> Iterator[bool]:
    """Try to lock a folder, and yield whether the lock was acquired.

    The operating system releases the lock even if the process is killed.
    """
    with ExitStack() as stack:
        acquired = False
        if sys.platform != "win32":
            with suppress(OSError):  # Already locked, or the file system has no locks.
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                acquired = True
        yield acquired


def installation_fingerprint() -> str:
    """Return a hash that changes with any file of this package, and with any installed library."""
    own = (path for path in Path(__file__).parent.rglob("*.*") if path.suffix != ".pyc")
    libraries = Path(sysconfig.get_path("purelib"))  # Installing anything changes its times.
    return fingerprint(sorted(map(size_and_times, [*own, libraries])))


def size_and_times(path: Path) -> tuple[str, int, int, int]:
    """Return a file's name, its size, and when its content and its entry last changed."""
    info = path.stat()
    return path.name, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def fingerprint(*parts: object) -> str:
    """Return a short hash of the parts' `repr`, for use as a cache key."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
