"""Chooses between tags that name the same thing in an image, such as `man` and `boy`.

Two tags are *rivals* if they are in one top-level branch of the default tree, such as `food`, and
neither is above the other. They are compared only where the image shows them, so an apple and a
pear side by side keep both tags.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lightning_app.tagging.zero_shot.relations import Position
from lightning_app.taxonomy.words.entry_level import facet, lineage

_COMPARED = 48  # the highest scores of an image
_REGION_TEMPERATURE = 0.8  # of the softmax that finds a tag's regions
_WHOLE_IMAGE_WEIGHT = 0.3  # Those regions have the rest.


class Rivals:
    """Limits the score of each of C tags to its probability against its best rival."""

    def __init__(self, positions: Sequence[Position], device: torch.device) -> None:
        lineages = [torch.tensor(lineage(position.node)) for position in positions]
        self.lineages = pad_sequence(lineages, batch_first=True, padding_value=-1).to(device)
        self.branches = torch.tensor(list(map(_branch, positions)), device=device)

    def __call__(self, scores: Tensor, similarities: Tensor) -> Tensor:
        """Return new scores [B, C], given scaled similarities [B, V, C]. View 0 is the whole."""
        best, columns = scores.topk(min(_COMPARED, scores.shape[1]))
        similarities = similarities.take_along_dim(columns[:, None], 2)
        regions = (similarities[:, 1:] / _REGION_TEMPERATURE).softmax(1)
        # From here on, [b, t, r] is about the tag r, where the image shows the tag t.
        located = (regions.mT @ similarities[:, 1:]).lerp(similarities[:, :1], _WHOLE_IMAGE_WEIGHT)
        evidence = located + best[:, None].clamp(min=1e-30).log()
        lineages, branches = self.lineages[columns], self.branches[columns]
        is_below = (lineages[:, None] == lineages[:, :, None, :1]).any(-1)  # r is t, or below it
        is_in_branch = (branches[:, None] == branches[:, :, None]) & (branches[:, None] >= 0)
        is_rival = is_in_branch & ~is_below & ~is_below.mT
        own = evidence.where(is_below, -torch.inf).amax(2)
        rival = evidence.where(is_rival, -torch.inf).amax(2)
        return scores.scatter(1, columns, best.minimum((own - rival).sigmoid()))


def _branch(position: Position) -> int:
    """Return a tag's top-level node, or -1 if it has no rivals.

    Places, clothes, activities and roles have none, since several can be true of one spot.
    """
    own = facet(position.node)
    has_rivals = position.is_entry_level if own == "people" else own == "things" and position.exact
    return lineage(position.node)[-1] if has_rivals else -1
