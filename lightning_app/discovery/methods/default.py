"""The default method: cluster on looks and likely names together, then name each cluster's mean."""

from functools import partial

import torch
from torch import Tensor
from tqdm import tqdm

from lightning_app.discovery.copies import find_originals
from lightning_app.discovery.initial import SCALES, initial_clusters
from lightning_app.discovery.merging import has_one_subject, merge_by_name
from lightning_app.discovery.method import Method
from lightning_app.discovery.naming import Namer, Shortlist
from lightning_app.discovery.options import Granularity, Options
from lightning_app.discovery.plain import PlainLexicon
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.discovery.refine import Moved, move_to_nearest
from lightning_app.discovery.tuning import Tuning

_NAME_GAIN = 0.005  # See `merge_by_name`.
_SETTLED = 0.001  # the share of images that may still move


class Default(Method):
    """See "The default" in docs/discovery.md."""

    plain_names = True
    tuning = Tuning()

    def discover(self, problem: Problem, options: Options) -> Discovery:
        return discover(problem, options.k, options.granularity, options.seed, self.tuning)


def discover(
    problem: Problem, k: int | None, granularity: Granularity, seed: int, tuning: Tuning
) -> Discovery:
    """Copies count once and stay together, so there may be fewer than `k` categories."""
    counted, copies = find_originals(problem).unique(return_inverse=True)
    if len(counted) == len(copies):
        return _discover(Namer(problem, tuning), k, granularity, seed)
    found = _discover(Namer(problem.subset(counted), tuning), k, granularity, seed)
    scores = found.scores[copies].where(problem.unlabelled, 1)
    return found._replace(assignments=found.assignments[copies], scores=scores, counted=counted)


def _discover(namer: Namer, k: int | None, granularity: Granularity, seed: int) -> Discovery:
    # Each step frees its memory before the next, since reranking may load the text model.
    if k is None and isinstance(namer.lexicon, PlainLexicon):
        clusters, scores = _cluster_by_name(namer, granularity, seed)
    else:
        clusters, scores = _refine(namer, *initial_clusters(namer, k, granularity, seed))
    means, sizes = namer.means(clusters), clusters.bincount()
    shortlist = namer.rerank(means, namer.candidates(clusters), sizes)
    names, qualifiers = namer.assign_phrases(means, shortlist, sizes)
    return Discovery(names, clusters, scores, qualifiers)


def _cluster_by_name(namer: Namer, granularity: Granularity, seed: int) -> Moved:
    """As many clusters as there are plain names for, or about half or twice that number."""
    points, clusters = initial_clusters(namer, None, "normal", seed)
    clusters, scores = _refine(namer, points, clusters)
    if not namer.problem.known and has_one_subject(namer, clusters):
        merged = torch.zeros_like(clusters)
    else:
        merged = merge_by_name(namer, clusters, _NAME_GAIN)
    while merged.max() < clusters.max():  # A merged cluster may get another's name.
        clusters, scores = _refine(namer, points, merged)
        merged = merge_by_name(namer, clusters)
    if granularity == "normal":
        return Moved(clusters, scores)
    k = round(SCALES[granularity] * (int(clusters.max()) + 1))
    return _refine(namer, *initial_clusters(namer, k, "normal", seed))


def _refine(namer: Namer, points: Tensor, clusters: Tensor) -> Moved:
    """Alternate between naming the clusters, and moving images by their look and those names."""
    problem, scores = namer.problem, torch.ones_like(points[:, 0])
    rivals = None
    for _ in tqdm(range(namer.tuning.refinements), "Refining", delay=5, leave=False):
        means, previous = namer.means(clusters), clusters
        rivals = namer.shortlist(means).names if rivals is None else rivals
        shortlist = Shortlist(rivals, namer.own_scores(means, rivals))
        names = namer.assign(means, shortlist, clusters.bincount())
        evidence = partial(namer.evidence, problem.lexicon.vectors[names])
        clusters, scores = move_to_nearest(points, clusters, problem.labels, evidence)
        if (clusters != previous).float().mean() <= _SETTLED:
            break
    return Moved(clusters, scores)
