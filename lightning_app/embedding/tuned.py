"""A backbone whose last block was fine-tuned, as the GCD module's checkpoints store it."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lightning_app.embedding.hub import file_digest
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.errors import InputError, check_version

FORMAT_KEY = "imagetaxa_gcd_format"
FORMAT_VERSION = 2  # Version 1 has the latest weights under another key.


def last_block(backbone: nn.Module) -> nn.Module:
    """Return a backbone's last block: the last entry of the layer list with the most weights."""
    stacks = [
        part for part in backbone.modules() if isinstance(part, nn.ModuleList | nn.Sequential)
    ]
    return max(stacks, key=lambda stack: sum(map(torch.numel, stack.parameters())))[-1]


class TunedEncoder(ImageEncoder):
    """An image encoder with the fine-tuned last block from a `GCDModule` checkpoint."""

    def __init__(self, checkpoint: Path, runtime: Runtime) -> None:
        self.checkpoint = checkpoint
        model = self._read()["hyper_parameters"]["self_supervised"]
        super().__init__(model, runtime, variant=file_digest(checkpoint))

    def load(self) -> nn.Module:
        backbone = super().load()
        weights = self._read()["state_dict"].items()
        block = {name.removeprefix("block."): w for name, w in weights if name.startswith("block.")}
        last_block(backbone).load_state_dict(block)
        return backbone

    def _read(self) -> dict[str, Any]:
        advice = "give a file that `fit --config gcd.yaml` wrote."
        with self.checkpoint.open("rb") as file:
            try:
                content = torch.load(file, "cpu", weights_only=True)
            except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError) as error:
                raise InputError(f"{self.checkpoint} is not a checkpoint: {advice}") from error
        if not isinstance(content, dict) or FORMAT_KEY not in content:
            raise InputError(f"{self.checkpoint} is not a GCD checkpoint: {advice}")
        check_version(self.checkpoint, content[FORMAT_KEY], FORMAT_VERSION)
        return content
