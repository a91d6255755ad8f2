"""Reading a checkpoint's file. Importing this does not import torch."""

from pathlib import Path
from typing import Any

from lightning_app.errors import InputError


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint without running any code in it. Its weights are memory-mapped."""
    import torch

    try:
        content = torch.load(path, "cpu", weights_only=True, mmap=True)
    except (FileNotFoundError, PermissionError):
        raise
    except Exception:  # A damaged file raises many different types.
        content = None
    if not isinstance(content, dict) or not {"state_dict", "global_step"} <= content.keys():
        raise InputError(f"{path} is damaged or is not a checkpoint: name one that `fit` wrote.")
    return content
