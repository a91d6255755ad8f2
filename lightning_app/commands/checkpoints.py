"""Finding the checkpoint that a command is to use."""

import hashlib
import os
from pathlib import Path
from typing import Any

from lightning_app.errors import InputError
from lightning_app.files import cache_folder, write_whole


def find_checkpoint(name: str) -> Path:
    """A file, or for `last` the latest last.ckpt that a fit started from this folder wrote."""
    if Path(name).expanduser().is_file():
        return Path(name).expanduser()
    if name != "last":
        raise InputError(f"There is no checkpoint {name}: name a .ckpt file, or `last`.")
    found = [*Path("runs").glob("**/last.ckpt")]
    if _memo().exists():
        found += Path(os.fsdecode(_memo().read_bytes())).glob("last.ckpt")
    if whole := [path for path in found if not path.parent.name.startswith(".partial-")]:
        return max(whole, key=lambda path: path.stat().st_mtime_ns)
    raise InputError("There is no last.ckpt under runs/: train with `fit --config hitag.yaml`.")


def find_tagger(name: str) -> Path:
    """Checks that it is a tagger's, since the LightningCLI would blame the settings."""
    path = find_checkpoint(name)
    from lightning_app.tagging.checkpoint import read_header

    read_header(read_checkpoint(path))
    return path


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Runs none of the file's code, and maps its weights without reading them."""
    import torch

    try:
        content = torch.load(path, "cpu", weights_only=True, mmap=True)
    except PermissionError:
        raise
    except Exception:  # Damage shows as any of a dozen types.
        content = None
    if not isinstance(content, dict) or not {"state_dict", "global_step"} <= content.keys():
        raise InputError(f"{path} is damaged or is not a checkpoint: name one that `fit` wrote.")
    return content


def remember_fit(out: str) -> None:
    """So that `last` finds a checkpoint outside runs/."""
    write_whole(_memo(), os.fsencode(Path(out).resolve()))


def _memo() -> Path:
    return cache_folder() / "fits" / hashlib.sha256(os.fsencode(Path.cwd())).hexdigest()[:32]
