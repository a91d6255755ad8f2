"""Phrases that distinguish clusters of one subject, such as `dog on a beach` and `dog in snow`."""

import torch
from torch import Tensor

from lightning_app.discovery.problem import Lexicon
from lightning_app.discovery.tuning import Tuning
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.words import entry_level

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
_WORDS = [
    (word.lower(), form.replace("_", word.lower()))
    for form, words in _SETTINGS.items()
    for word in words.split(", ")
]
QUALIFIERS = ["", *(phrase for _, phrase in _WORDS)]


def propose_phrases(
    lexicon: Lexicon, means: Tensor, subjects: Tensor, tuning: Tuning
) -> tuple[Tensor, Tensor]:
    """Find the qualifiers, such as `on a beach`, that best describe each cluster's setting.

    `means` [K, D] are the clusters' mean embeddings, and `subjects` [K] their best names. Only the
    default method's own vocabulary, for subjects, has phrases.

    Returns:
        The qualifiers [K, P], as indices into `QUALIFIERS`, and the costs [K, P] to subtract from
        the subject's score. They are infinite if the subject is not a thing or a person.
    """
    rows = {
        it.text: row for row, it in enumerate(lexicon.candidates) if it.zipf and not it.template
    }
    if lexicon.aspect != "subject" or not rows:
        return subjects.new_empty(len(means), 0), means.new_empty(len(means), 0)
    words = subjects.new_tensor([rows.get(word, 0) for word, _ in _WORDS])
    # Subtracting half of what the clusters of one subject share exposes their settings.
    same_subject = (subjects[:, None] == subjects).float()
    shared = same_subject @ means / same_subject.sum(1, keepdim=True)
    similarities = (means - shared / 2) @ lexicon.vectors[words].T
    costs = []
    for subject, own in zip(subjects.tolist(), similarities, strict=True):
        candidate = lexicon.candidates[subject]
        node = entry_level.find(candidate.name)
        lineage = () if node is None else entry_level.lineage(node)
        broader = {default_tree(sensitive=True).names[it].lower() for it in lineage}
        own[[word in broader or word not in rows for word, _ in _WORDS]] = -torch.inf
        is_thing = node is not None and entry_level.facet(node) in {"things", "people"}
        # The second best name of a specific category, such as another breed, may well be right.
        costs.append((1 if candidate.zipf else 3) * tuning.phrase_cost if is_thing else torch.inf)
    best, settings = similarities.topk(_PHRASES_PER_CLUSTER)
    return settings + 1, means.new_tensor(costs)[:, None] + (best[:, :1] - best) / 2
