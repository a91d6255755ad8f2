"""Choosing between tags that exclude each other, such as the breeds of one dog.

A family's tags share one probability, and a tag's share includes its descendants'. So an uncertain
breed still counts towards `terrier`, and at most one breed is more likely than not. If the tree has
the family's entry-level word, that word takes a share too, which stands for "none of these".
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_app.tagging.relations import Position, tags_by_node
from lightning_app.taxonomy.words.entry_level import entry_word

_WHOLE_IMAGE = 0.7  # its weight in the evidence, beside the best region's
_MARGIN = 0.35  # by which a tag must beat the entry-level word, for each e-fold of alternatives


class Alternatives:
    """Fits [B, V, T] → each tag's share of its family [B, T], which is 1 outside any family.

    Args:
        positions: Each tag's position in the default tree.
        names: Each tag's name.
        ancestors: For each tag, itself and the tags that include it.
        device: Where the fits will be.
    """

    def __init__(
        self,
        positions: Sequence[Position],
        names: Sequence[str],
        ancestors: Sequence[set[int]],
        device: torch.device,
    ) -> None:
        families: defaultdict[int, set[int]] = defaultdict(set)
        for tag, position in enumerate(positions):
            if position.family is not None:
                families[position.family].add(tag)
        at_node = tags_by_node(positions)
        # People fall back on `terrier`, but not on a grouping such as `working dog`.
        hedges = {tag for tag, name in enumerate(names) if " " not in name}
        entries: list[tuple[int, int]] = []  # a tag and its family
        margins: list[float] = []
        credits: list[tuple[int, int]] = []  # an entry, and a tag whose share includes it
        for family, (node, members) in enumerate(families.items()):
            for tag in sorted(members):
                above = {tag} | (ancestors[tag] & members & hedges)
                credits += [(len(entries), own) for own in above]
                entries.append((tag, family))
                margins.append(0)
            for word in at_node[entry_word(node)][:1]:
                entries.append((word, family))
                margins.append(_MARGIN * math.log(len(members)))
        self.tags, self.families = index_pairs(entries, device)
        self.credits = index_pairs(credits, device)
        self.margins = torch.tensor(margins, device=device)
        self.alone = torch.tensor([it.family is None for it in positions], device=device).float()
        self.family_count = len(families)

    def __call__(self, fits: Tensor) -> Tensor:
        own = fits[..., self.tags]
        evidence = torch.lerp(own[:, 1:].amax(1), own[:, 0], _WHOLE_IMAGE) + self.margins
        families = self.families.expand_as(evidence)
        zeros = evidence.new_zeros(len(fits), self.family_count)
        peaks = zeros.scatter_reduce(1, families, evidence, "amax", include_self=False)
        odds = (evidence - peaks[:, self.families]).exp()
        softmax = odds / zeros.scatter_add(1, families, odds)[:, self.families]
        entries, tags = self.credits
        shares = self.alone.repeat(len(fits), 1).index_add(1, tags, softmax[:, entries])
        return shares.clamp(max=1)


def index_pairs(pairs: Sequence[tuple[int, int]], device: torch.device) -> Tensor:
    """[2, len(pairs)], also when there are none."""
    return torch.tensor(pairs, dtype=torch.long, device=device).view(-1, 2).T
