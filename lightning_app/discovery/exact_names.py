"""Choosing the names of a long, drafted vocabulary that are worth encoding exactly."""

import torch
import torch.nn.functional as F

from lightning_app.discovery.problem import Problem
from lightning_app.discovery.space import choose_sample
from lightning_app.discovery.tuning import Tuning
from lightning_app.vectors.neighbours import best_matches

_NEIGHBOURS = 8  # The mean of this many similar images stands in for a category.
_NAMES_PER_MEAN = 2


def encode_likely_names(problem: Problem, tuning: Tuning, seed: int) -> None:
    """Replace the drafts of the labels, and of the names that match the images best, in place.

    An exact embedding can score lower than its draft, which lets other names rise. So this repeats
    until all the best names are exact, and a rerun then has nothing to encode.
    """
    lexicon, drafts = problem.lexicon, problem.lexicon.drafts
    if drafts is None or drafts.is_exact.all():
        return
    images = problem.embeddings[choose_sample(problem, 0, seed)]
    unit = F.normalize(images - problem.embeddings.mean)
    means = images[best_matches(unit, unit, _NEIGHBOURS)].mean(1)
    means -= tuning.centring * problem.embeddings.mean
    drafts.make_exact(torch.arange(lexicon.known))
    while drafts.make_exact(best_matches(means, drafts.vectors, _NAMES_PER_MEAN).flatten()):
        pass
