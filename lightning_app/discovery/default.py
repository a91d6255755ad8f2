"""The default method: cluster on looks and likely names together, then name each cluster's mean."""

from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from lightning_app.discovery.hierarchy import Hierarchy, choose_k
from lightning_app.discovery.kmeans import cluster_sums, nearest
from lightning_app.discovery.naming import Namer, Shortlist
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.discovery.refine import Moved, move_to_nearest
from lightning_app.discovery.regroup import free_small, free_unlike, merge_synonyms
from lightning_app.discovery.space import Space, choose_sample, smooth, with_names
from lightning_app.discovery.tuning import Tuning

Granularity = Literal["coarse", "normal", "fine"]

_SCALES = {"coarse": 0.5, "fine": 2}
_SETTLED = 0.001  # the share of images that may still move


def discover(
    problem: Problem, k: int | None, granularity: Granularity, seed: int, tuning: Tuning
) -> Discovery:
    namer = Namer(problem, tuning)
    # Each step frees its memory before the next, since reranking may load the text model.
    clusters, scores = _refine(namer, *_cluster(namer, k, granularity, seed))
    means, sizes = namer.means(clusters), clusters.bincount()
    shortlist = namer.rerank(means, namer.shortlist(means), sizes)
    return Discovery(namer.assign(means, shortlist, sizes), clusters, scores)


def _cluster(
    namer: Namer, k: int | None, granularity: Granularity, seed: int
) -> tuple[Tensor, Tensor]:
    """Every image's point [N, R] and first cluster [N], from a hierarchy over a sample."""
    problem, tuning = namer.problem, namer.tuning
    sample = choose_sample(problem, k or 0, seed)
    labels = problem.labels[sample]
    visual = Space.fit(problem, sample, tuning)(problem.images, problem.features)

    # Small, tight groups suggest the names that could matter here, and those shape the hierarchy.
    groups = Hierarchy(smooth(visual[sample], tuning.smoothing), labels)
    most = min(problem.known + int(problem.free[sample].sum()), problem.most_categories)
    small = groups.cut(min(max(len(sample) // 8, problem.known, k or 1), most))
    candidates = namer.shortlist(namer.means(small, sample), 8).names.unique()
    affinities = namer.scores(problem.images[sample] - namer.offset, candidates)
    points = with_names(visual[sample], affinities, tuning.semantic)
    smoothed = smooth(points, tuning.smoothing)
    hierarchy = Hierarchy(smoothed, labels)

    def cut(count: float) -> Tensor:
        clusters = hierarchy.cut(min(max(round(count), problem.known, 1), most))
        return move_to_nearest(points, clusters, labels).clusters

    if k is not None:
        clusters = cut(k)
    else:
        estimate = choose_k(hierarchy, points, smoothed)
        if granularity == "normal":
            clusters = free_small(affinities, cut(estimate), cut(estimate * 1.3 + 2), problem.known)
        else:
            clusters = cut(estimate * _SCALES[granularity])
        # Finer categories may be near-synonyms, but a user's own names must not run out.
        if granularity != "fine" or not problem.lexicon.from_wordnet:
            clusters = merge_synonyms(points, affinities, clusters, problem.known)
        clusters = free_unlike(points, clusters, labels)

    centres = F.normalize(cluster_sums(visual[sample], clusters, int(clusters.max()) + 1))
    everyone = nearest(visual, centres).index_copy(0, sample, clusters)
    return visual, everyone.where(problem.free, problem.labels)


def _refine(namer: Namer, points: Tensor, clusters: Tensor) -> Moved:
    """Alternate between naming the clusters, and moving images by their look and those names."""
    problem, scores = namer.problem, torch.ones_like(points[:, 0])
    rivals = namer.shortlist(namer.means(clusters)).names
    for _ in tqdm(range(namer.tuning.refinements), "Refining", delay=5, leave=False):
        means, previous = namer.means(clusters), clusters
        shortlist = Shortlist(rivals, namer.own_scores(means, rivals))
        names = namer.assign(means, shortlist, clusters.bincount())
        evidence = partial(namer.evidence, problem.lexicon.vectors[names])
        clusters, scores = move_to_nearest(points, clusters, problem.labels, evidence)
        if (clusters != previous).float().mean() <= _SETTLED:
            break
    return Moved(clusters, scores)
