"""Phrases that distinguish clusters of one subject, such as `dog on a beach` and `dog in snow`."""

import torch
from torch import Tensor

from lightning_app.discovery.plain import PlainLexicon

# Model-written templates. `_` is replaced by each of the entry-level words that follow.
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
_PHRASES_PER_CLUSTER = 6
_SUBJECT_CENTRING = 0.5  # the share of the subject's mean that is subtracted to expose the setting
# Penalties, in units of the cosine similarity between an image and a text.
_PHRASE_COST = 0.002  # for a phrase, relative to the bare name
_SPECIFIC_PHRASE_COST = 0.01  # higher for a specific name, as the second best breed may be right
_DEFICIT_WEIGHT = 0.5  # times the amount by which a setting scores below the best setting

_WORDS = [
    (word.lower(), form.replace("_", word.lower()))
    for form, words in _SETTINGS.items()
    for word in words.split(", ")
]
QUALIFIERS = ["", *(phrase for _, phrase in _WORDS)]


def propose_phrases(
    lexicon: PlainLexicon, means: Tensor, subjects: Tensor
) -> tuple[Tensor, Tensor]:
    """Find the qualifiers, such as `on a beach`, that best describe each cluster's setting.

    Args:
        lexicon: The vocabulary.
        means: [K, D], the clusters' mean image embeddings.
        subjects: [K], their best names, as indices into the vocabulary.

    Returns:
        The qualifiers [K, P], as indices into `QUALIFIERS`, and the costs [K, P] to subtract from
        the subject's score. They are infinite if the subject is not a thing or a person.
    """
    rows = {word.tag.name.lower(): row for row, word in lexicon.entry_words.items()}
    words = subjects.new_tensor([rows[word] for word, _ in _WORDS])
    same_subject = (subjects[:, None] == subjects).float()
    shared = _SUBJECT_CENTRING * same_subject @ means / same_subject.sum(1, keepdim=True)
    similarities = (means - shared) @ lexicon.vectors[words].T
    broader = lexicon.broader(subjects)
    similarities[words == broader[:, None]] = -torch.inf
    best, settings = similarities.topk(_PHRASES_PER_CLUSTER)
    is_entry = torch.isin(subjects, subjects.new_tensor(list(lexicon.entry_words)))
    costs = torch.where(is_entry, _PHRASE_COST, _SPECIFIC_PHRASE_COST)
    costs[~is_entry.new_tensor(list(map(lexicon.is_subject, subjects.tolist())))] = torch.inf
    return settings + 1, costs[:, None] + _DEFICIT_WEIGHT * (best[:, :1] - best)
