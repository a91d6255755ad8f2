"""HiTag's training objective over all ranks, and its optimizer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lightning_app.collectives import sum_over_ranks, world_size
from lightning_app.data.tags import below_most_specific
from lightning_app.errors import InputError
from lightning_app.tagging.checkpoint import TrainedTagger
from lightning_app.tagging.hitag.model import ENTAILMENT
from lightning_app.taxonomy.tree import Tree


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of training, as `HyperbolicTaggerModule` documents them."""

    entailment_weight: float
    learning_rate: float
    rate_decay: float
    warmup_steps: int
    weight_decay: float
    negatives: int | None

    def __post_init__(self) -> None:
        values = self.entailment_weight, self.learning_rate, self.rate_decay, self.weight_decay
        if not all(value >= 0 for value in values):
            raise InputError(
                "entailment_weight, learning_rate, rate_decay and weight_decay must be at least 0."
            )
        if self.negatives is not None and self.negatives < 1:
            raise InputError("negatives must be at least 1, or null for all the tags.")

    def total_loss(self, losses: Mapping[str, Tensor], trained: TrainedTagger) -> Tensor:
        """Return the alignment losses plus the weighted entailment losses (equation 11)."""
        # Add zero times every weight, since DDP waits for the gradients of unused weights too.
        awaited = trained.modules() if world_size() > 1 else trained.tagger
        total = 0 * torch.stack([weight.sum() for weight in awaited.parameters()]).sum()
        for name, loss in losses.items():
            total = total + (self.entailment_weight if name in ENTAILMENT else 1) * loss
        return total

    def optimizer(self, trained: TrainedTagger, fused: bool) -> torch.optim.AdamW:
        """Create AdamW, with decay on matrices only and a tenfold rate for the tagger's scalars."""
        backbone = trained.backbone.parameters() if trained.backbone else []
        scalars = [weight for weight in trained.tagger.parameters() if weight.ndim < 2]
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in trained.modules().parameters() if weight.ndim >= 2]},
            {"params": [weight for weight in backbone if weight.ndim < 2], "weight_decay": 0},
            {"params": scalars, "weight_decay": 0, "lr": 10 * self.learning_rate},
        ]
        return torch.optim.AdamW(
            groups, self.learning_rate, weight_decay=self.weight_decay, fused=fused or None
        )

    def rate_factor(self, step: int, steps_per_epoch: int) -> float:
        """Return the learning rate's multiplier: a linear warm-up, times a decay per epoch."""
        warmup = min((step + 1) / max(self.warmup_steps, 1), 1)
        return warmup * self.rate_decay ** (step // steps_per_epoch)


def freeze_before(backbone: nn.Module, layer: str) -> None:
    """Freeze the layers that come before the named one, and put them in evaluation mode."""
    for name, part in backbone.named_modules():
        if name.endswith(f".{layer}"):
            return
        part.training = False
        for weight in part.parameters(recurse=False):
            weight.requires_grad_(False)
    raise InputError(f"The backbone has no layer {layer}: give train_from a name in its weights.")


def unknown_tags(tree: Tree, true: Tensor, trained: Tensor) -> Tensor:
    """Return bool [B, T] for the tags that partial labels, `true`, are no evidence against.

    They lie below an image's most specific tags, or are not among the `trained` [T] at all.
    """
    return below_most_specific(tree, true) | ~trained


def reduce_losses(terms: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Reduce each loss's terms to a scalar: a sum for the alignment losses, and otherwise a mean.

    Each is scaled so that DDP's average over the ranks equals the loss of their concatenated
    batches, however the images, tags and captions are divided among the ranks.
    """
    device = next(iter(terms.values())).device
    counts = torch.tensor([part.numel() for part in terms.values()], device=device)
    totals = dict(zip(terms, sum_over_ranks(counts).clamp(min=1), strict=True))
    divisors = totals | {"tag": 1, "caption": 1}
    return {name: world_size() * part.sum() / divisors[name] for name, part in terms.items()}
