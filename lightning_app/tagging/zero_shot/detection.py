"""Detection: the probability that the whole image or one of its regions shows a tag.

In each view, a tag competes with the entry-level words, such as `dog`, that would contradict it.
These *competitors* are the same for every tree, so the tags of a user's list do not lower each
other's scores. A *facet* is a group of tags, such as people, things or scenes. One region can show
a tag from each facet.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_app.tagging.zero_shot.relations import Position, compatible_words
from lightning_app.taxonomy.words.entry_level import entry_words, facet

_COMPETITION_WEIGHT = 0.6  # the share of the competitors' log-sum-exp that a logit loses
_OTHER_FACET_WEIGHT = 0.01  # for a competitor from another facet, such as `beach` against `man`
_REGION_TEMPERATURE = 0.4  # of the soft maximum over the regions
# The whole image's weight. The regions have the rest.
_WHOLE_IMAGE_WEIGHT = 0.3
_WHOLE_SCENE_WEIGHT = 0.7  # for a scene or an activity
_FACET_BIASES = {"things": -3.2, "scene": -3.9, "activity": -3.9}
_DEFAULT_BIAS = -3.55  # for the other facets
_FREQUENCY_WEIGHT = 0.4  # added to an entry-level word's bias, per Zipf unit of word frequency
_RARE_TAG_PENALTY = 0.5  # times log(rare tags / 100), subtracted from their biases if over 100
_CALIBRATION_GAIN = 1.5  # scales logits to calibrated log-odds


class Detector:
    """Turns similarities between views and C tags into the probability that each tag is present.

    The tags are the input's columns. They must start with all the entry-level words.

    Args:
        positions: Each column's position in the default tree.
        names: Each column's name.
        commonness: [C], from `word_commonness`. The detector runs on this tensor's device.
    """

    def __init__(
        self, positions: Sequence[Position], names: Sequence[str], commonness: Tensor
    ) -> None:
        words, tensor = entry_words(), commonness.new_tensor
        facets = [facet(position.node) for position in positions]
        is_scene = tensor([own in {"scene", "activity"} for own in facets])
        scene_extra = _WHOLE_SCENE_WEIGHT - _WHOLE_IMAGE_WEIGHT
        self.whole_weight = _WHOLE_IMAGE_WEIGHT + scene_extra * is_scene

        # A large tree has many near misses for each thing in a photo, so its rare tags are
        # penalised. Subtypes of an entry-level word are exempt, since they share one probability.
        is_rare = tensor([not (it.is_entry_level or it.family in words) for it in positions])
        discount = _RARE_TAG_PENALTY * math.log(max(float(is_rare.sum()) / 100, 1))
        self.bias = tensor([_FACET_BIASES.get(own, _DEFAULT_BIAS) for own in facets])
        self.bias += _FREQUENCY_WEIGHT * commonness - discount * is_rare

        # Most columns have the same competitors as others, so each distinct set is summed once. A
        # finer tag has competitors in every facet, or any dog would be evidence of `dog racing`.
        keys = [
            (facet(it.node) if it.is_entry_level else None, compatible_words(it, name))
            for it, name in zip(positions, names, strict=True)
        ]
        rows = {key: row for row, key in enumerate(dict.fromkeys(keys))}
        self.competitor_rows = tensor([rows[key] for key in keys], dtype=torch.long)
        self.competitor_weights = tensor(
            [
                [
                    0 if word in compatible else 1 if own in (other, None) else _OTHER_FACET_WEIGHT
                    for word, other in zip(words, facets, strict=False)
                ]
                for own, compatible in rows
            ]
        )

    def __call__(self, similarities: Tensor) -> Tensor:
        """Return probabilities [B, C] for scaled similarities [B, V, C].

        The first of the V views is the whole image, and the others are its regions.
        """
        words = similarities[..., : self.competitor_weights.shape[1]]
        peak = words.amax(-1, keepdim=True)
        competitors = ((words - peak).exp() @ self.competitor_weights.T).log() + peak
        normaliser = torch.logaddexp(similarities, competitors[..., self.competitor_rows])
        logits = similarities - _COMPETITION_WEIGHT * normaliser
        best_region = _REGION_TEMPERATURE * (logits[:, 1:] / _REGION_TEMPERATURE).logsumexp(1)
        combined = torch.lerp(best_region, logits[:, 0], self.whole_weight)
        return (_CALIBRATION_GAIN * (combined + self.bias)).sigmoid()


def word_commonness(positions: Sequence[Position]) -> Tensor:
    """Return [C]: an entry-level word's Zipf frequency minus a typical 4, or 0 for other tags."""
    words = entry_words()
    return torch.tensor([words[it.node].zipf - 4 if it.is_entry_level else 0.0 for it in positions])
