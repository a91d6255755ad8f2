"""Detection: whether the whole image or one of its regions shows a tag.

In each view a tag competes with the entry-level words that would contradict it. They are the same
for every tree, so one tag of a user's list takes nothing from another.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_app.tagging.relations import Position, compatible_words
from lightning_app.taxonomy.words.entry_level import entry_words, facet

_COMPETITION = 0.6  # the share of the rivals' log-sum-exp that a tag's logit loses
_OTHER_FACET = 0.01  # the weight of a rival from another facet, such as `beach` against `man`
_TEMPERATURE = 0.4  # of the soft maximum over the regions
_WHOLE_IMAGE, _WHOLE_SCENE = 0.3, 0.7  # the whole image's weight, for a thing and for a scene
_BIASES = {"things": -3.2, "scene": -3.9, "activity": -3.9}  # by facet
_BIAS = -3.55  # in the other facets
_FREQUENCY = 0.4  # added for each Zipf unit by which an entry-level word is common
_MANY_TAGS = 0.5  # taken from other tags, for each e-fold by which they number over 100
_GAIN = 1.5  # from logits to log-odds


class Detector:
    """Fits [B, V, C] → probabilities [B, C]. The columns start with the entry-level words.

    Args:
        positions: Each column's position in the default tree.
        names: Each column's name.
        commonness: [C], from `word_commonness`. The detector works on its device.
    """

    def __init__(
        self, positions: Sequence[Position], names: Sequence[str], commonness: Tensor
    ) -> None:
        words, tensor = entry_words(), commonness.new_tensor
        facets = [facet(position.node) for position in positions]
        is_scene = tensor([own in {"scene", "activity"} for own in facets])
        self.whole = _WHOLE_IMAGE + (_WHOLE_SCENE - _WHOLE_IMAGE) * is_scene

        # A large tree has many near misses for each thing in a photo. The kinds of an entry-level
        # word need no such discount, since they share one probability between them.
        is_rare = tensor([not (it.is_entry_level or it.family in words) for it in positions])
        discount = _MANY_TAGS * math.log(max(float(is_rare.sum()) / 100, 1))
        self.bias = tensor([_BIASES.get(own, _BIAS) for own in facets])
        self.bias += _FREQUENCY * commonness - discount * is_rare

        # Most columns share their rivals with others, so each set of rivals is summed once.
        # A finer tag has rivals in every facet, or any dog would be evidence of `dog racing`.
        keys = [
            (facet(it.node) if it.is_entry_level else None, compatible_words(it, name))
            for it, name in zip(positions, names, strict=True)
        ]
        rows = {key: row for row, key in enumerate(dict.fromkeys(keys))}
        self.rival_rows = tensor([rows[key] for key in keys], dtype=torch.long)
        self.rival_weights = tensor(
            [
                [
                    0 if word in compatible else 1 if own in (other, None) else _OTHER_FACET
                    for word, other in zip(words, facets, strict=False)
                ]
                for own, compatible in rows
            ]
        )

    def __call__(self, fits: Tensor) -> Tensor:
        words = fits[..., : self.rival_weights.shape[1]]
        peak = words.amax(-1, keepdim=True)
        rivals = ((words - peak).exp() @ self.rival_weights.T).log() + peak
        logits = fits - _COMPETITION * torch.logaddexp(fits, rivals[..., self.rival_rows])
        best_region = _TEMPERATURE * (logits[:, 1:] / _TEMPERATURE).logsumexp(1)
        return (_GAIN * (torch.lerp(best_region, logits[:, 0], self.whole) + self.bias)).sigmoid()


def word_commonness(positions: Sequence[Position]) -> Tensor:
    """[C]: an entry-level word's Zipf frequency less 4, which is typical, and 0 for other tags."""
    words = entry_words()
    return torch.tensor([words[it.node].zipf - 4 if it.is_entry_level else 0.0 for it in positions])
