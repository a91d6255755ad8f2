"""Chooses the tags that a training step scores, which makes a large tree fast to train on.

The asymmetric loss ignores easy negatives, so a batch has almost no gradient for most of the tags.
One pass without gradients finds those that matter.
"""

import torch
from torch import Tensor

from lightning_app.collectives import sum_over_ranks
from lightning_app.tagging.hitag.heads import LOGIT_SCALE

_IMAGES_AT_A_TIME = 4  # Their similarities then stay in a CPU's cache.


@torch.no_grad()
def shortlist(
    views: Tensor, directions: Tensor, true: Tensor, trained: Tensor, negatives: int
) -> tuple[Tensor, Tensor]:
    """Choose the same tags on every rank: those of the batch, and the hardest of the others.

    Args:
        views: [B, V, D], unit vectors.
        directions: [T, D], a unit vector for each tag.
        true: Bool [B, T], the images' tags.
        trained: Bool [T], the tags that have had a positive image. They are preferred, since the
            others get untrained scores in any case.
        negatives: How many tags to choose beside the batch's own.

    Returns:
        The chosen tags' sorted indices, and the `competition` [B, V] of all the others.
    """
    parts = [LOGIT_SCALE * part @ directions.T for part in views.split(_IMAGES_AT_A_TIME)]
    peaks = [part.amax(2) for part in parts]
    hardness = directions.new_zeros(len(directions))
    for part, peak in zip(parts, peaks, strict=True):
        # Turn the logits into odds against the view's best tag. Underflow would be slow.
        part.sub_(peak[..., None]).clamp_(min=-60).exp_()
        hardness += part.amax(1).sum(0)
    hardness, in_batch = sum_over_ranks(hardness), sum_over_ranks(true.sum(0)) > 0
    priority = hardness / (1 + hardness) + 2 * trained + 4 * in_batch  # three sort keys in one
    count = int(in_batch.sum()) + negatives
    chosen = priority.argsort(descending=True, stable=True)[:count].sort().values
    is_left_out = torch.ones_like(priority).index_fill(0, chosen, 0)
    rest = [(part @ is_left_out).log() + peak for part, peak in zip(parts, peaks, strict=True)]
    return chosen, torch.cat(rest)


def edges_among(edges: Tensor, chosen: Tensor) -> Tensor:
    """Return the edges [2, E] with both ends among the sorted `chosen`, as positions in it."""
    return torch.searchsorted(chosen, edges[:, torch.isin(edges, chosen).all(0)].contiguous())
