"""Recognises charts, screenshots and documents, whose text must not be tagged as things.

The model reads text, so it finds a dog in the word "dog". An image's kind is therefore chosen only
among kinds, and an image that is all text and lines gets no things.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.tagging.zero_shot.relations import Position
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.words.descriptions import KIND_TEXTS, OTHER_KIND_TEXTS

# The lead over photographs and art at which an image gets its kind, and at which it loses things.
_KIND_MARGIN, _PAGE_MARGIN = 1.6, 2.8
_GAIN = 2.5  # scales a lead to log-odds
_PRINTED = {"picture", "document", "symbol", "sign", "color", "shape"}  # what a page itself can be
_NOT_PRINTED = {"money", "book"}  # They are below `document`, but mostly just mentioned.


class Kinds:
    """Scores the K kinds of `KIND_TEXTS`, and limits the scores of the things among C tags.

    `encode` embeds texts as vectors [len(texts), D], scaled so that they give logits.
    """

    def __init__(
        self,
        tags: Sequence[Tag],
        positions: Sequence[Position],
        encode: Callable[[list[str]], Tensor],
    ) -> None:
        groups = [*KIND_TEXTS.values(), OTHER_KIND_TEXTS]
        self.sizes = list(map(len, groups))
        self.vectors = encode([text for texts in groups for text in texts])
        kind_words = {word for texts in groups[:-1] for text in texts for word in text.split()}

        def is_thing(tag: Tag, position: Position) -> bool:
            path = set(default_tree(sensitive=True).path(position.node))
            may_be_kind = tag.name.lower() in kind_words and not tag.definition  # such as `table`
            is_printed = path & _PRINTED and not path & _NOT_PRINTED
            return position.exact and not is_printed and not may_be_kind

        self.is_thing = self.vectors.new_tensor(list(map(is_thing, tags, positions)))

    def __call__(self, views: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the kinds' probabilities [B, K] and new scores [B, C], for views [B, V, D]."""
        # The mean region looks like a page only if the page holds no large photo.
        whole_and_mean = torch.stack([views[:, 0], F.normalize(views.mean(1))])
        groups = (whole_and_mean @ self.vectors.T).split(self.sizes, -1)
        logits = torch.stack([group.logsumexp(-1) for group in groups], -1)
        leads = logits[..., :-1].logsumexp(-1, keepdim=True) - logits[..., -1:]
        has_kind = (_GAIN * (leads[0] - _KIND_MARGIN)).sigmoid()
        is_page = (_GAIN * (leads.mean(0) - _PAGE_MARGIN)).sigmoid()
        # A screenshot can be a chart too, so each kind is only compared with the best.
        kinds = logits[0, :, :-1]
        relative_to_best = (kinds - kinds.amax(1, keepdim=True)).exp()
        return has_kind * relative_to_best, scores.minimum(1 - is_page * self.is_thing)
