"""Chooses between mutually exclusive tags, such as the breeds of dog.

Such tags form a *family*, and a softmax divides one probability among them. A tag's share includes
its descendants' shares. So an uncertain breed still counts towards `terrier`, and at most one breed
gets more than half. If the tree has the family's entry-level word, such as `dog`, that word also
takes a share, which means "none of these".
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_app.tagging.zero_shot.relations import Position, tags_by_node
from lightning_app.taxonomy.words.entry_level import entry_word

_WHOLE_IMAGE_WEIGHT = 0.7  # The best region has the rest of the weight.
_ENTRY_WORD_MARGIN = 0.35  # times log(family size): the lead a tag needs over the entry-level word


class Alternatives:
    """Computes each tag's share of its family's probability.

    The arguments have an item for each tag. A tag's `ancestors` include the tag itself.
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
        # Only one-word ancestors collect shares: people say `terrier`, but not `working dog`.
        one_word_tags = {tag for tag, name in enumerate(names) if " " not in name}
        entries: list[tuple[int, int]] = []  # each softmax input's tag and family
        margins: list[float] = []
        credits: list[tuple[int, int]] = []  # (entry, a tag whose share includes it)
        for family, (node, members) in enumerate(families.items()):
            for tag in sorted(members):
                receivers = {tag} | (ancestors[tag] & members & one_word_tags)
                credits += [(len(entries), receiver) for receiver in receivers]
                entries.append((tag, family))
                margins.append(0)
            for word in at_node[entry_word(node)][:1]:  # the "none of these" entry
                entries.append((word, family))
                margins.append(_ENTRY_WORD_MARGIN * math.log(len(members)))
        self.tags, self.families = index_pairs(entries, device)
        self.credits = index_pairs(credits, device)
        self.margins = torch.tensor(margins, device=device)
        has_no_family = [position.family is None for position in positions]
        self.has_no_family = torch.tensor(has_no_family, device=device).float()
        self.family_count = len(families)

    def __call__(self, similarities: Tensor) -> Tensor:
        """Return shares [B, T], given scaled similarities [B, V, T] between views and tags.

        The first view is the whole image. A tag that has no family gets 1.
        """
        whole_image, best_region = similarities[:, 0], similarities[:, 1:].amax(1)
        mixed = best_region.lerp(whole_image, _WHOLE_IMAGE_WEIGHT)
        logits = mixed[:, self.tags] + self.margins
        # A separate softmax over the entries of each family.
        families = self.families.expand_as(logits)
        zeros = logits.new_zeros(len(similarities), self.family_count)
        maxima = zeros.scatter_reduce(1, families, logits, "amax", include_self=False)
        exponentials = (logits - maxima[:, self.families]).exp()
        softmax = exponentials / zeros.scatter_add(1, families, exponentials)[:, self.families]
        entries, tags = self.credits
        shares = self.has_no_family.repeat(len(similarities), 1)
        return shares.index_add(1, tags, softmax[:, entries]).clamp(max=1)


def index_pairs(pairs: Sequence[tuple[int, int]], device: torch.device) -> Tensor:
    """Convert pairs of indices to a tensor [2, len(pairs)], even if there are none."""
    return torch.tensor(pairs, dtype=torch.long, device=device).view(-1, 2).T
