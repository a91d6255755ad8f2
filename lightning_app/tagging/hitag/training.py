"""The parts of HiTag's training step that lie around the model."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from lightning_app.collectives import sum_over_ranks, world_size
from lightning_app.data.tags import below_most_specific
from lightning_app.errors import InputError
from lightning_app.taxonomy.tree import Tree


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
