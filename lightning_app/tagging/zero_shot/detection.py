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
from lightning_app.vectors.rows import dot_products

_COMPETITION_WEIGHT = 0.6  # the share of the competitors' log-sum-exp that a logit loses
_OTHER_FACET_WEIGHT = 0.01  # for a competitor from another facet, such as `beach` against `man`
_REGION_TEMPERATURE = 0.4  # of the soft maximum over the regions
# The whole image's weight. The regions have the rest.
_WHOLE_IMAGE_WEIGHT = 0.3
_WHOLE_SCENE_WEIGHT = 0.7  # for a scene or an activity
_FACET_BIASES = {"things": -3.2, "scene": -3.9, "activity": -3.9}
_DEFAULT_BIAS = -3.55  # for the other facets
_FREQUENCY_WEIGHT = 0.4  # added to an entry-level word's bias, per Zipf unit of word frequency
_RARE_TAG_PENALTY = 0.5  # times log(rare tags / 100), subtracted from their logits if over 100
_CALIBRATION_GAIN = 1.5  # scales logits to calibrated log-odds
_MAX_LOGIT = 70  # Its exponential is a normal float32.


class Detector:
    """Turns similarities between views and C tags into the probability that each tag is present.

    The tags are the input's columns, and must start with all the entry-level words. `commonness`
    [C] is their `word_commonness`, on the device that the detector runs on.
    """

    def __init__(
        self, positions: Sequence[Position], names: Sequence[str], commonness: Tensor
    ) -> None:
        words, tensor = entry_words(), commonness.new_tensor
        facets = [facet(position.node) for position in positions]
        is_scene = tensor([own in {"scene", "activity"} for own in facets])
        scene_extra = _WHOLE_SCENE_WEIGHT - _WHOLE_IMAGE_WEIGHT
        self.whole_weight = _WHOLE_IMAGE_WEIGHT + scene_extra * is_scene

        self.bias = tensor([_FACET_BIASES.get(own, _DEFAULT_BIAS) for own in facets])
        self.bias += _FREQUENCY_WEIGHT * commonness

        # A large tree has many near misses for each thing in a photo, so its rare tags are
        # penalised. A subtype, such as `beagle`, is spared as far as its word `dog` is detected.
        column_of: dict[int | None, int] = {node: column for column, node in enumerate(words)}
        own_words = [column_of.get(it.family, column) for column, it in enumerate(positions)]
        self.word_columns = tensor(own_words, dtype=torch.long)
        self.is_subtype = tensor([it.family in words for it in positions], dtype=torch.bool)
        is_fine = tensor([not it.is_entry_level for it in positions])
        rare_count = float(is_fine[~self.is_subtype].sum())
        self.penalty = is_fine * _RARE_TAG_PENALTY * math.log(max(rare_count / 100, 1))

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
        """Return probabilities [B, C] for scaled, centred similarities [B, V, C].

        The first of the V views is the whole image, and the others are its regions.
        """
        # These tensors are large, so the steps work in place. First, each view's logit loses a
        # share of the log-sum-exp over the tag and its competitors.
        odds = similarities.clamp(-_MAX_LOGIT, _MAX_LOGIT).exp_()
        word_odds = odds[..., : self.competitor_weights.shape[1]]
        competitors = dot_products(word_odds, self.competitor_weights)
        normalisers = odds.add_(competitors.gather(2, self.competitor_rows.expand_as(odds))).log_()
        logits = normalisers.mul_(-_COMPETITION_WEIGHT).add_(similarities)
        regions = logits[:, 1:].div_(_REGION_TEMPERATURE).clamp_(-_MAX_LOGIT, _MAX_LOGIT)
        best_region = _REGION_TEMPERATURE * regions.exp_().sum(1).log()
        logits = torch.lerp(best_region, logits[:, 0], self.whole_weight) + self.bias
        spared = logits.minimum(logits[:, self.word_columns]).where(self.is_subtype, -torch.inf)
        return (_CALIBRATION_GAIN * (logits - self.penalty).maximum(spared)).sigmoid()


def word_commonness(positions: Sequence[Position]) -> Tensor:
    """Return [C]: an entry-level word's Zipf frequency minus a typical 4, or 0 for other tags."""
    words = entry_words()
    return torch.tensor([words[it.node].zipf - 4 if it.is_entry_level else 0.0 for it in positions])
