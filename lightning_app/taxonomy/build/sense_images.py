"""What the user's images say about each sense of a tag."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import softmax

from lightning_app.taxonomy.build.candidates import Scores
from lightning_app.taxonomy.build.context import chances
from lightning_app.taxonomy.senses import Sense

Similarity = Callable[[list[str]], np.ndarray]  # texts → cosines [images, texts]

_SENSES = 4  # Each costs a text to encode.
_HOPELESS = 1e-5
_WITNESSES = 8
_SCALE = 100.0  # About what CLIP and SigLIP multiply cosines by.
_NOISE = 0.03  # Keeps a sense in the running that no image votes for.
_WEIGHT = 5.0
_ANYTHING, _MARGIN = "a photo.", 0.02  # An image shows a tag only if it beats this text by so much.


def with_images(
    names: Sequence[str], scores: Sequence[Scores], similarity: Similarity
) -> list[Scores]:
    """The images that are more like a tag than like any other vote on its likeliest senses.

    A tag that no image shows keeps its scores.
    """
    shortlists = list(map(_shortlist, scores))
    if all(len(senses) < 2 for senses in shortlists):
        return list(scores)
    texts = [
        [_text(name, sense) for sense in senses] or [name]
        for name, senses in zip(names, shortlists, strict=True)
    ]
    cosines = similarity([*(text for each in texts for text in each), _ANYTHING])
    *blocks, anything = np.split(cosines, np.cumsum([len(each) for each in texts]), axis=1)
    shown = np.stack([block.max(axis=1) for block in (*blocks, anything + _MARGIN)]).argmax(axis=0)
    judged = list(scores)
    for index, (senses, block) in enumerate(zip(shortlists, blocks, strict=True)):
        own = block[shown == index]
        own = own[np.argsort(-own.max(axis=1))[:_WITNESSES]]
        if len(own) and len(senses) > 1:
            votes = softmax(_SCALE * own, axis=1).mean(axis=0)
            evidence = _WEIGHT * len(own) / (len(own) + 2) * np.log(votes + _NOISE)
            judged[index] = {
                sense: scores[index][sense] + float(amount)
                for sense, amount in zip(senses, evidence, strict=True)
            }
    return judged


def _shortlist(scores: Scores) -> list[Sense]:
    """Rivals must be things. "A cat, a youth" would win every photo that has a person in it."""
    ranked = [sense for sense, chance in chances(scores).items() if chance > _HOPELESS]
    things = (s for s in ranked[1:] if s.top.is_everyday and s.top.tag.name != "person")
    return [*ranked[:1], *things][:_SENSES]


def _text(name: str, sense: Sense) -> str:
    """A phrase's senses differ only in their parents, so it is those that are described."""
    defined = next((s for s in (sense, *sense.above) if s.is_everyday or s.tag.synset), sense)
    return f"a photo of a {name}, {defined.tag.definition.partition(';')[0]}.".lower()
