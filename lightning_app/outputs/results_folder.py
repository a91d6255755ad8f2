"""Writing results into a folder without losing the user's files.

A hidden manifest records the SHA-256 hash of each file that imagetaxa wrote. Any other file in the
way of a result is the user's own, or one that they edited, and is kept under a `.bak` name.
"""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from lightning_app.files import folder_lock, hidden_folder, write_atomic

MANIFEST = ".imagetaxa-results.json"
FORMAT_VERSION = 1
_COMMITTED = ".imagetaxa-commit"

log = logging.getLogger(__name__)


@contextmanager
def staged_results(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder whose files all move into `folder` if the block succeeds.

    One rename commits them. If the process is then killed, the next command moves the rest.
    """
    with hidden_folder(folder) as hidden:
        (stage := hidden / "files").mkdir()
        yield stage
        for path in stage.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        with folder_lock(folder):
            finish_commit(folder)
            try:
                stage.rename(folder / _COMMITTED)
                finish_commit(folder)
            except KeyboardInterrupt:
                finish_commit(folder)
                raise


def finish_commit(folder: Path) -> None:
    """Move any committed files into `folder`. Call it before reading a run's files."""
    if not (committed := folder / _COMMITTED).exists():
        return
    with folder_lock(folder):
        written = {path.name: _digest(path) for path in sorted(committed.glob("*"))}
        for name, digest in written.items():
            _back_up_if_changed(folder / name, digest)
        # Until the files have moved, either version of each may be in the folder.
        earlier = _read_manifest(folder)
        _record(folder, {name: [*earlier.get(name, []), new] for name, new in written.items()})
        for name in written:
            (committed / name).replace(folder / name)
        _record(folder, {name: [digest] for name, digest in written.items()})
        shutil.rmtree(committed, ignore_errors=True)


def is_result(path: Path) -> bool:
    """Return whether a file exists and imagetaxa wrote it. It may have been edited since."""
    return path.exists() and path.name in _read_manifest(path.parent)


def is_unedited_result(path: Path) -> bool:
    """Return whether a file is exactly as imagetaxa wrote it."""
    return is_result(path) and _digest(path) in _read_manifest(path.parent)[path.name]


def write_result(path: Path, text: str) -> None:
    """Write one text file as `staged_results` would."""
    with staged_results(path.parent) as stage:
        (stage / path.name).write_bytes(text.encode())


def rename_result(path: Path, name: str) -> None:
    """Rename a file within its folder, if it exists. It replaces only an unchanged result."""
    if path.exists():
        target, manifest = path.with_name(name), _read_manifest(path.parent)
        _back_up_if_changed(target)
        _record(path.parent, {name: manifest.get(path.name, [])})
        path.replace(target)
        _record(path.parent, {path.name: []})


def remove_result(path: Path, is_ours: bool = False) -> None:
    """Remove an outdated result, or back it up if it may have been edited.

    A file that the manifest lacks is the user's own and stays, unless `is_ours` is true.
    """
    if is_ours or is_result(path):
        _back_up_if_changed(path)
        path.unlink(missing_ok=True)
        _record(path.parent, {path.name: []})


def _back_up_if_changed(path: Path, replacement: str | None = None) -> None:
    """Rename a file to a free `.bak` name, unless its hash is recorded or equals `replacement`."""
    disposable = [*_read_manifest(path.parent).get(path.name, []), replacement]
    if not path.is_file() or path.name.startswith(".imagetaxa") or _digest(path) in disposable:
        return
    names = (f"{path.name}.bak" if n == 1 else f"{path.name}.{n}.bak" for n in count(1))
    backup = next(free for free in map(path.with_name, names) if not free.exists())
    path.rename(backup)
    log.warning(f"Kept the existing {path} as {backup.name}: it may hold your work.")


def _read_manifest(folder: Path) -> dict[str, list[str]]:
    """Return the hashes of each file by name. Without a usable manifest, no file is known."""
    try:
        return dict(json.loads((folder / MANIFEST).read_bytes())["files"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}


def _record(folder: Path, digests: dict[str, list[str]]) -> None:
    """Update the manifest. A name with no hashes is removed from it."""
    if digests:
        files = {name: known for name, known in (_read_manifest(folder) | digests).items() if known}
        manifest = {"version": FORMAT_VERSION, "files": files}
        write_atomic(folder / MANIFEST, json.dumps(manifest, indent=1, sort_keys=True))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
