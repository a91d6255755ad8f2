"""The tuned constants of the default method. The same values are used for every collection.

"Cosine" is the unit of the similarity between an image and a text, which is about 0.1 for a match.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Tuning:
    """The weights of the default method. A weight of 0 turns its step off."""

    # The space that is clustered (space.py)
    vision_language: bool = True  # whether that model's embeddings join the features
    whitening: float = 3.0  # the strength of whitening by the differences between neighbours
    neighbours: int = 5  # of each image, for whitening, smoothing and the priors
    semantic: float = 0.7  # the weight of an image's likely names; its visual features' is 1
    name_temperature: float = 0.01  # in cosines, of a softmax over names; closer ones are reranked
    temperature: float = 0.1  # of a softmax over similarities in that space

    # The objective (objective.py)
    name_weight: float = 7.0  # of an image's score for its name; that of its centre is 1
    cost: float = 0.6  # of each category, times the logarithm of the number of small groups
    cost_per_image: float = 0.04  # is added to that, times the categories' mean size
    text: float = 6.0  # replaces `name_weight` when single images move between categories
    dissimilar: float = 0.35  # See `split_dissimilar`.

    # A name's score (naming.py), and its prior in cosines (priors.py)
    centring: float = 0.3  # the share of the collection's mean embedding that is subtracted
    rerank: float = 0.4  # the weight of two more prompts, for names that are close to the best
    small_category: float = 0.02  # for an entry-level word, divided by the category's size
    phrase_cost: float = 0.004  # of `dog in snow` against `dog`; tripled for a specific name
    tier: float = 0.0025  # for each tier of a listed name
    familiarity: float = 0.008  # for a name in the default tree, or WordNet's in a long list
    topic: float = 0.06  # times the share of the collection that the name's list describes
    entry_level: float = 0.03  # for an entry-level word, if the collection is fully mixed
    frequency: float = 0.01  # is added to that for each Zipf unit above 4
    mixed_from: float = 0.012  # the disagreement between neighbours at which mixing starts
    mixed_to: float = 0.018  # and at which it is full
    rival: float = 0.2  # the penalty on a name that fits a labelled class, per cosine of its lead
    basic: float = 0.015  # for a basic word of an aspect

    # Confidence (describe.py) and senses (senses.py), in cosines
    confidence_temperature: float = 0.005
    coverage_margin: float = 0.015  # An image is half described if its best name leads by this.
    activity_confidence: float = 0.75  # a factor in mixed photos, where activities are guesses
    usual_sense: float = 0.015  # the prior for the default tree's sense, and for WordNet's first
    label_margin: float = 0.028  # within which a name rivals a label, and a label's sense fits


# With an aspect or a short list, the names decide the groups more than the looks do.
_STEERED: dict[str, Any] = {"text": 30.0, "centring": 0.5}
WITH_ASPECT: dict[str, Any] = _STEERED | {"cost": 0.9}
WITH_SHORT_LIST = _STEERED | {"name_weight": 20.0}
WITH_LONG_LIST: dict[str, Any] = {"cost": 0.3}  # So many names ask for fine distinctions.
# By how much, in cosines, an aspect's word must beat `other`, or for `kind` must beat `photograph`
MARGINS = {"place": 0.012, "activity": 0.035, "kind": 0.015}
DEFAULT_MARGIN = -0.01  # Nearly every picture has a colour, a material and a texture.
