"""Finding the checkpoint that a command uses."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.files import cache_folder, user_path, write_atomic
from lightning_app.outputs.results_folder import finish_commit


def find_checkpoint(name: str) -> Path:
    """Return the path of a checkpoint, given a file name or `last`.

    `last` is the newest last.ckpt under runs/, or in the output folder of the latest `fit` that was
    started from the current folder.
    """
    if (file := user_path(name)).is_file():
        return file
    if name != "last":
        raise InputError(f"There is no checkpoint {name}: name a .ckpt file, or `last`.")
    # A fit that is saving, or was killed while it saved, has half a checkpoint in a staging folder.
    folders = [it for it in Path("runs").glob("**/") if "/.partial-" not in it.as_posix()]
    if _last_fit_record().exists():
        folders.append(Path(os.fsdecode(_last_fit_record().read_bytes())))
    for folder in folders:
        with suppress(PermissionError):  # such as lost+found, or another user's run
            finish_commit(folder)
    if found := [path for folder in folders for path in folder.glob("last.ckpt")]:
        return max(found, key=lambda path: path.stat().st_mtime_ns)
    raise InputError("There is no last.ckpt under runs/: train with `fit --config hitag.yaml`.")


def remember_fit(out: str) -> None:
    """Record a fit's output folder, so that `last` finds its checkpoint even outside runs/."""
    write_atomic(_last_fit_record(), os.fsencode(Path(out).resolve()))


def _last_fit_record() -> Path:
    """Return the cache file that records the latest fit started from the current folder."""
    return cache_folder() / "fits" / hashlib.sha256(os.fsencode(Path.cwd())).hexdigest()[:32]
