"""Word-sense disambiguation from the user's images."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import softmax

from lightning_app.taxonomy.build.candidates import Scores
from lightning_app.taxonomy.build.context import probabilities
from lightning_app.taxonomy.senses import Sense

Similarity = Callable[[list[str]], np.ndarray]  # texts → cosines [images, texts]

_MAX_SENSES = 4  # per tag; each is one more text to encode
_MIN_PROBABILITY = 1e-5
_MAX_VOTERS = 8  # images per tag
_LOGIT_SCALE = 100.0  # Roughly that of CLIP and SigLIP.
_VOTE_SMOOTHING = 0.03  # Limits the penalty for a sense that no image votes for.
_IMAGE_WEIGHT = 5.0
# An image counts for a tag only if the tag's cosine exceeds this text's by the margin.
_BACKGROUND_TEXT, _MARGIN = "a photo.", 0.02


def rescore_with_images(
    names: Sequence[str], scores: Sequence[Scores], similarity: Similarity
) -> list[Scores]:
    """Update each tag's sense scores with votes from the images that show it.

    Each image is assigned to the tag that it is most similar to, and votes among that tag's most
    likely senses. A tag with no images keeps its scores.
    """
    shortlists = list(map(_shortlist, scores))
    if all(len(senses) < 2 for senses in shortlists):
        return list(scores)
    texts = [
        [_prompt(name, sense) for sense in senses] or [name]
        for name, senses in zip(names, shortlists, strict=True)
    ]
    cosines = similarity([*(text for each in texts for text in each), _BACKGROUND_TEXT])
    *blocks, background = np.split(cosines, np.cumsum([len(each) for each in texts]), axis=1)
    best_cosines = [block.max(axis=1) for block in (*blocks, background + _MARGIN)]
    assignments = np.argmax(best_cosines, axis=0)
    rescored = list(scores)
    for index, (senses, block) in enumerate(zip(shortlists, blocks, strict=True)):
        voters = block[assignments == index]
        voters = voters[np.argsort(-voters.max(axis=1))[:_MAX_VOTERS]]
        if len(voters) and len(senses) > 1:
            votes = softmax(_LOGIT_SCALE * voters, axis=1).mean(axis=0)
            trust = len(voters) / (len(voters) + 2)
            evidence = _IMAGE_WEIGHT * trust * np.log(votes + _VOTE_SMOOTHING)
            rescored[index] = {
                sense: scores[index][sense] + float(amount)
                for sense, amount in zip(senses, evidence, strict=True)
            }
    return rescored


def _shortlist(scores: Scores) -> list[Sense]:
    """Return the best sense and a few alternatives that are visible things, but not people.

    A sense such as "cat, a youth" would win on every photo that has a person in it.
    """
    ranked = [sense for sense, p in probabilities(scores).items() if p > _MIN_PROBABILITY]
    things = (s for s in ranked[1:] if s.top.in_default_tree and s.top.tag.name != "person")
    return [*ranked[:1], *things][:_MAX_SENSES]


def _prompt(name: str, sense: Sense) -> str:
    """Return the prompt for one sense of a name.

    Guessed senses differ only in their ancestors, so the nearest known one gives the definition.
    """
    defined = next(
        (s for s in (sense, *sense.ancestors) if s.in_default_tree or s.tag.synset), sense
    )
    return f"a photo of a {name}, {defined.tag.definition.partition(';')[0]}.".lower()
