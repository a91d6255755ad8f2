"""Phrases that tell apart clusters of one subject, such as `dog on a beach` and `dog in snow`."""

import torch
from torch import Tensor

from lightning_app.discovery.plain import PlainLexicon

# Model-written. `_` stands for each of the entry-level words that follow.
_SETTINGS = {
    "on a _": "beach, mountain, hill, street, road, trail, bridge, boat, bicycle, horse, sofa, "
    "bed, bench, table, stage, swing, slide, farm, floor, plate, train",
    "in a _": "forest, field, park, garden, city, desert, lake, river, swimming pool, kitchen, "
    "living room, restaurant, shop, car, crowd, costume, hat, bowl, tree",
    "in _": "snow, water, rain, fog, mud, sunglasses",
    "on _": "grass, sand, ice, stairs",
    "at _": "night, sunset, Christmas",
    "at a _": "party, wedding, concert, market, playground, desk",
    "by a _": "wall, window, fence, waterfall, fountain",
    "with a _": "ball, stick, frisbee, toy, dog, cat, child, baby, man, woman, flower, book, cake",
}
_OFFERED = 6  # phrases for each cluster
_SHARED = 0.5  # the share of the subject's mean image that the choice of a setting ignores
# In units of the cosine between an image and a text.
_COST = 0.002  # of a phrase, beside the bare name
_KIND_COST = 0.01  # The second best breed may well be the right one.
_WORSE_SETTING = 0.5  # the share of its deficit to the best setting that a phrase loses

_WORDS = [
    (word.lower(), form.replace("_", word.lower()))
    for form, words in _SETTINGS.items()
    for word in words.split(", ")
]
QUALIFIERS = ["", *(phrase for _, phrase in _WORDS)]


def offer_phrases(lexicon: PlainLexicon, means: Tensor, subjects: Tensor) -> tuple[Tensor, Tensor]:
    """Each cluster's best qualifiers [K, P], as indices into `QUALIFIERS`, and their costs [K, P].

    `means` [K, D] are the clusters' mean images, and `subjects` [K] their best names.
    """
    rows = {word.tag.name.lower(): row for row, word in lexicon.entry_words.items()}
    words = subjects.new_tensor([rows[word] for word, _ in _WORDS])
    same = (subjects[:, None] == subjects).float()
    fits = (means - _SHARED * same @ means / same.sum(1, keepdim=True)) @ lexicon.vectors[words].T
    plain = lexicon.broader(subjects)
    fits[words == plain[:, None]] = -torch.inf
    best, settings = fits.topk(_OFFERED)
    is_entry = torch.isin(subjects, subjects.new_tensor(list(lexicon.entry_words)))
    costs = torch.where(is_entry, _COST, _KIND_COST)
    costs[~is_entry.new_tensor(list(map(lexicon.is_subject, subjects.tolist())))] = torch.inf
    return settings + 1, costs[:, None] + _WORSE_SETTING * (best[:, :1] - best)
