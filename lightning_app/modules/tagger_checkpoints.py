"""What a tagger's checkpoint says beside its weights, and the callback that keeps it fresh."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from lightning_app.encoders.hub import find_model
from lightning_app.errors import InputError
from lightning_app.files import staged
from lightning_app.hyperbolic.model import Geometry, Head
from lightning_app.taxonomy.tree import Tree

FORMAT_KEY = "imagetaxa_tagger_format"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Architecture:
    """The settings that a checkpoint fixes."""

    vision_language: str
    backbone: str | None
    train_backbone: bool
    geometry: Geometry
    head: Head

    @property
    def image_model(self) -> str:
        return self.backbone or self.vision_language

    @property
    def shares_space(self) -> bool:
        """Whether the image model learned together with the text model."""
        return self.image_model == self.vision_language

    def frozen_weights(self) -> dict[str, str]:
        names = {self.vision_language} | (set() if self.train_backbone else {self.image_model})
        return {name: find_model(name).weights_digest for name in names}


def add_header(
    checkpoint: dict[str, Any], architecture: Architecture, tree: Tree, background: list[str]
) -> None:
    """Primitives only, so that the file loads with `weights_only`."""
    checkpoint[FORMAT_KEY] = FORMAT_VERSION
    # Under "hyper_parameters", the LightningCLI would let it override the user's settings unseen.
    checkpoint["architecture"] = asdict(architecture)
    checkpoint["frozen_weights"] = architecture.frozen_weights()
    checkpoint["tree"] = tree.to_dict()
    checkpoint["background"] = background


def read_header(checkpoint: dict[str, Any]) -> tuple[Architecture, Tree, list[str]]:
    if FORMAT_KEY not in checkpoint:
        raise InputError(
            "The checkpoint is not a tagger's: name one that `fit --config hitag.yaml` wrote."
        )
    if checkpoint[FORMAT_KEY] > FORMAT_VERSION:
        raise InputError("The checkpoint is from a later imagetaxa: upgrade to read it.")
    architecture = Architecture(**checkpoint["architecture"])
    for name, digest in architecture.frozen_weights().items():
        if checkpoint["frozen_weights"][name] != digest:
            raise InputError(
                f"The weights of {name} are not those that the checkpoint was trained on: "
                "restore them, or train again."
            )
    return architecture, Tree.from_dict(checkpoint["tree"]), checkpoint["background"]


class LastCheckpoint(Checkpoint):
    """Keeps last.ckpt up to date. A new fit first renames the one it finds to previous.ckpt.

    Args:
        every_n_steps: It is also saved when an epoch or the fit ends.
    """

    def __init__(self, every_n_steps: int = 500) -> None:
        if every_n_steps < 1:
            raise InputError("every_n_steps must be at least 1.")
        self.every_n_steps = every_n_steps

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step
        self._path = Path(trainer.default_root_dir) / "last.ckpt"
        self._keep_previous = trainer.ckpt_path is None

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # Saving here alone, after an optimizer step, leaves Lightning one kind of place to resume.
        stepped, self._step = trainer.global_step > self._step, trainer.global_step
        ends = trainer.is_last_batch or trainer.should_stop or self._step == trainer.max_steps
        if stepped and (ends or self._step % self.every_n_steps == 0):
            with staged(self._path.parent) as stage:
                trainer.save_checkpoint(stage / self._path.name)
                if self._keep_previous and trainer.is_global_zero and self._path.exists():
                    self._path.replace(self._path.with_name("previous.ckpt"))
            self._keep_previous = False

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        path = Path(trainer.default_root_dir) / "last.ckpt"
        if trainer.is_global_zero and path.exists():
            print(f"Trained to step {trainer.global_step:,}. Tag with it: --checkpoint {path}")
