"""The zero-shot transfer baseline of Han et al. 2023, §3.1."""

import torch
from torch import Tensor

from lightning_app.discovery.method import Method
from lightning_app.discovery.options import Options
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.vectors.neighbours import best_matches
from lightning_app.vectors.rows import in_chunks

_LOGIT_SCALE = 100  # CLIP's learned value; SigLIP's is similar


class ZeroShot(Method):
    """Gives each unlabelled image its nearest name in the whole vocabulary."""

    clusters = False

    def discover(self, problem: Problem, options: Options) -> Discovery:
        nearest = best_matches(problem.embeddings, problem.lexicon.vectors, 1)[:, 0]
        return classify(problem, nearest.where(problem.unlabelled, problem.labels).unique())


def classify(problem: Problem, names: Tensor) -> Discovery:
    """Assign each unlabelled image to the nearest of `names`: the paper's zero-shot classifier φ.

    `names` [K] are sorted indices into the vocabulary, which include all the labels. An image's
    score is its softmax probability, or 1 if it is labelled.
    """
    chunks = in_chunks(problem.embeddings, names)
    classifier = problem.lexicon.vectors[names].T * _LOGIT_SCALE
    best = [(chunk @ classifier).softmax(1).max(1) for chunk in chunks]
    scores, assignments = map(torch.cat, zip(*best, strict=True))
    assignments = assignments.where(problem.unlabelled, problem.labels)
    return Discovery(names, assignments, scores.where(problem.unlabelled, 1))
