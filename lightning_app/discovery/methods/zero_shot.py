"""The zero-shot baseline of Han et al. 2023, §3.1."""

import torch
from torch import Tensor

from lightning_app.discovery.method import Method
from lightning_app.discovery.options import Options
from lightning_app.discovery.problem import Discovery, Problem, best_matches, in_parts

_LOGIT_SCALE = 100  # CLIP's, and near SigLIP's


class ZeroShot(Method):
    """Each unlabelled image takes its nearest name in the whole vocabulary."""

    clusters = False

    def discover(self, problem: Problem, options: Options) -> Discovery:
        nearest = best_matches(problem.embeddings, problem.lexicon.vectors, 1)[:, 0]
        return classify(problem, nearest.where(problem.unlabelled, problem.labels).unique())


def classify(problem: Problem, names: Tensor) -> Discovery:
    """The zero-shot classifier φ over sorted vocabulary indices. Scores are its softmax."""
    parts = in_parts(problem.embeddings, names)
    classifier = problem.lexicon.vectors[names].T * _LOGIT_SCALE
    best = [(part @ classifier).softmax(1).max(1) for part in parts]
    scores, assignments = map(torch.cat, zip(*best, strict=True))
    assignments = assignments.where(problem.unlabelled, problem.labels)
    return Discovery(names, assignments, scores.where(problem.unlabelled, 1))
