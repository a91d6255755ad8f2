"""Keeping each checkpoint in a fit's output folder paired with the config that trained it.

A fit in a folder that holds an earlier checkpoint writes its config as next.yaml. Only when it
saves its own first checkpoint do the earlier files become previous.ckpt and previous.yaml.
"""

from pathlib import Path

from lightning_app.outputs.results_folder import is_result, remove_result, rename_result

CONFIG = "config.yaml"
NEXT_CONFIG = "next.yaml"
_PREVIOUS_CHECKPOINT = "previous.ckpt"
_PREVIOUS_CONFIG = "previous.yaml"


def checkpoints_in(folder: Path) -> set[str]:
    """Return the names of the checkpoints that fits have written in a folder."""
    return {name for name in ("last.ckpt", "gcd.ckpt") if (folder / name).exists()}


def results_folder(out: Path, loop: str) -> Path:
    """Return where a loop writes. A fit's own config.yaml is needed to resume it, and must stay."""
    return out / loop if loop != "fit" and checkpoints_in(out) else out


def config_of(checkpoint: Path) -> Path:
    """Return the path of the config that a checkpoint was trained with."""
    is_previous = checkpoint.name == _PREVIOUS_CHECKPOINT
    if is_previous and checkpoint.with_name(_PREVIOUS_CONFIG).exists():
        return checkpoint.with_name(_PREVIOUS_CONFIG)
    return checkpoint.with_name(CONFIG)


def replace_earlier_fit(checkpoint: Path) -> None:
    """Set an earlier fit's checkpoint and config aside, and make next.yaml the config."""
    remove_result(checkpoint.with_name(_PREVIOUS_CONFIG))
    rename_result(checkpoint, _PREVIOUS_CHECKPOINT)
    if is_result(checkpoint.with_name(NEXT_CONFIG)):
        rename_result(checkpoint.with_name(CONFIG), _PREVIOUS_CONFIG)
        rename_result(checkpoint.with_name(NEXT_CONFIG), CONFIG)
