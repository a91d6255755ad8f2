"""The best model that a fit has found, and how a checkpoint holds it beside the latest one.

A checkpoint's `state_dict` and `prototypes` are the best model, so whatever reads it gets that one.
Only a resumed fit goes back to `latest_state_dict`, which belongs with the optimizer's state.
"""

from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor

from lightning_app.tagging.few_shot import Prototypes

UNTRAINED, CLASS_MEANS = "the starting model", "the class means"


@dataclass
class Best:
    """The best of the candidates so far.

    Attributes:
        name: The candidate, as it is called for the user.
        step: The training step of its weights.
        weights: Its state dict, on the CPU.
        prototypes: Its classifier of a few examples, if it has one.
        scores: The held-out mAP of the starting model, the class means and the best epoch, by name.
        images: The number of held-out images.
        note: What cross-validation found, as a sentence.
        held_out: A hash that identifies the images that `scores` are from.
    """

    name: str
    step: int
    weights: dict[str, Tensor]
    prototypes: Prototypes | None = None
    scores: dict[str, float] = field(default_factory=dict)
    images: int = 0
    note: str = ""
    held_out: str = ""

    def write_into(self, checkpoint: dict[str, Any]) -> None:
        """Make this the model of a checkpoint that holds the latest one."""
        if self.step != checkpoint["global_step"]:
            checkpoint["latest_state_dict"] = checkpoint["state_dict"]
            checkpoint["state_dict"] = self.weights
        if self.prototypes:
            checkpoint["prototypes"] = self.prototypes.to_dict()
        record = ("name", "step", "scores", "images", "note", "held_out")
        checkpoint["best"] = {name: getattr(self, name) for name in record}

    @classmethod
    def take_from(cls, checkpoint: dict[str, Any]) -> Self | None:
        """Undo `write_into`, and return the best model, or None if the fit kept none."""
        if "best" not in checkpoint:
            return None
        weights, stored = checkpoint["state_dict"], checkpoint.pop("prototypes", None)
        checkpoint["state_dict"] = checkpoint.pop("latest_state_dict", weights)
        prototypes = Prototypes.from_dict(stored) if stored else None
        return cls(weights=weights, prototypes=prototypes, **checkpoint.pop("best"))

    def summary(self) -> str:
        """Tell the user what was compared, and what was gained."""
        lines = [self.note] if self.note else []
        if self.scores:
            found = ", ".join(f"{100 * it:.1f} for {name}" for name, it in self.scores.items())
            lines.append(f"mAP on {self.images:,} held-out images: {found}.")
        if self.name == UNTRAINED:
            lines.append(f"Keeping {UNTRAINED}, as nothing did clearly better.")
        elif self.name != CLASS_MEANS and UNTRAINED in self.scores:
            gain = 100 * (self.scores[self.name] - self.scores[UNTRAINED])
            lines.append(f"Keeping {self.name}, which gains {gain:.1f} points.")
        else:
            lines.append(f"Keeping {self.name}.")
        return "\n".join(lines)
