"""The default method: cluster on visual features and likely names, then name each cluster."""

from functools import partial

import torch
from torch import Tensor
from tqdm import tqdm

from lightning_app.discovery.initial import GRANULARITY_SCALES, initial_clusters
from lightning_app.discovery.merging import has_one_subject, merge_by_name
from lightning_app.discovery.method import Method
from lightning_app.discovery.naming import Namer, Shortlist
from lightning_app.discovery.options import Granularity, Options
from lightning_app.discovery.plain import PlainLexicon
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.discovery.refine import Reassignment, move_to_nearest
from lightning_app.discovery.tuning import Tuning
from lightning_app.vectors.copies import find_originals

_MIN_NAME_GAIN = 0.005  # See `merge_by_name`.
_CONVERGENCE_TOLERANCE = 0.001  # Refinement stops when no more than this share of images moves.


class Default(Method):
    """Clusters with Ward's method, refines the clusters, and matches names to their means.

    docs/discovery.md describes each step.

    Args:
        originals: The result of `find_originals` for the problem, if it is known already.
    """

    plain_names = True
    tuning = Tuning()

    def __init__(self, originals: Tensor | None = None) -> None:
        self.originals = originals

    def discover(self, problem: Problem, options: Options) -> Discovery:
        settings = options.k, options.granularity, options.seed
        return discover(problem, *settings, self.tuning, self.originals)


def discover(
    problem: Problem,
    k: int | None,
    granularity: Granularity,
    seed: int,
    tuning: Tuning,
    originals: Tensor | None = None,
) -> Discovery:
    """Run the default method, with one image representing each group of copies.

    Copies stay in one category, so there may be fewer than `k` categories.

    Args:
        problem: The embeddings, any labels and the vocabulary.
        k: The number of categories, or None to estimate it.
        granularity: Scales the estimated number.
        seed: Chooses the sample of a large collection.
        tuning: The method's hyperparameters.
        originals: The result of `find_originals`, if it is known already.
    """
    originals = find_originals(problem.views, problem.labels) if originals is None else originals
    counted, copies = originals.unique(return_inverse=True)
    if len(counted) == len(copies):
        return _discover(Namer(problem, tuning), k, granularity, seed)
    found = _discover(Namer(problem.subset(counted), tuning), k, granularity, seed)
    scores = found.scores[copies].where(problem.unlabelled, 1)
    return found._replace(assignments=found.assignments[copies], scores=scores, counted=counted)


def _discover(namer: Namer, k: int | None, granularity: Granularity, seed: int) -> Discovery:
    """Cluster and name a collection that has no copies."""
    # Each step frees its memory before the next, since reranking may load the text model.
    if k is None and isinstance(namer.lexicon, PlainLexicon):
        clusters, scores = _cluster_by_name(namer, granularity, seed)
    else:
        clusters, scores = _refine(namer, *initial_clusters(namer, k, granularity, seed))
    means, sizes = namer.means(clusters), clusters.bincount()
    shortlist = namer.rerank(means, namer.candidates(clusters), sizes)
    names, qualifiers = namer.assign_phrases(means, shortlist, sizes)
    return Discovery(names, clusters, scores, qualifiers)


def _cluster_by_name(namer: Namer, granularity: Granularity, seed: int) -> Reassignment:
    """Cluster with an estimated K, then merge the clusters that one name describes.

    `coarse` and `fine` cluster again, with half or twice the resulting number of clusters.
    """
    points, clusters = initial_clusters(namer, None, "normal", seed)
    clusters, scores = _refine(namer, points, clusters)
    if not namer.problem.known and has_one_subject(namer, clusters):
        merged = torch.zeros_like(clusters)
    else:
        merged = merge_by_name(namer, clusters, _MIN_NAME_GAIN)
    while merged.max() < clusters.max():  # Merging can create new duplicate names.
        clusters, scores = _refine(namer, points, merged)
        merged = merge_by_name(namer, clusters)
    if granularity == "normal":
        return Reassignment(clusters, scores)
    k = round(GRANULARITY_SCALES[granularity] * (int(clusters.max()) + 1))
    return _refine(namer, *initial_clusters(namer, k, "normal", seed))


def _refine(namer: Namer, points: Tensor, clusters: Tensor) -> Reassignment:
    """Alternate between naming the clusters and reassigning images by features and names."""
    namer = namer.for_clustering()
    problem, scores = namer.problem, torch.ones_like(points[:, 0])
    candidates = None
    for _ in tqdm(range(namer.tuning.refinements), "Refining", delay=5, leave=False):
        means, previous = namer.means(clusters), clusters
        candidates = namer.shortlist(means).names if candidates is None else candidates
        shortlist = Shortlist(candidates, namer.score_names(means, candidates))
        names = namer.assign(means, shortlist, clusters.bincount())
        name_scores = partial(namer.text_scores, problem.lexicon.vectors[names])
        clusters, scores = move_to_nearest(points, clusters, problem.labels, name_scores)
        if (clusters != previous).float().mean() <= _CONVERGENCE_TOLERANCE:
            break
    return Reassignment(clusters, scores)
