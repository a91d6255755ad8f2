"""The default method: cluster on looks and likely names together, then name each cluster's mean."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.hierarchy import Hierarchy, choose_k
from lightning_app.discovery.kmeans import cluster_sums, nearest
from lightning_app.discovery.naming import Namer
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.discovery.refine import move_to_nearest
from lightning_app.discovery.space import smooth, visual_space, with_names
from lightning_app.discovery.tuning import Tuning

Granularity = Literal["coarse", "normal", "fine"]

_SAMPLE, _PER_CATEGORY = 5000, 10  # The hierarchy takes quadratic time and memory.
_SCALES = {"coarse": 0.5, "normal": 1, "fine": 2}
_SYNONYM_LOSS = 0.005


def discover(
    problem: Problem, k: int | None, granularity: Granularity, seed: int, tuning: Tuning
) -> Discovery:
    namer = Namer(problem, tuning)
    sample = _sample(problem, k or 0, seed)
    labels = problem.labels[sample]
    visual = visual_space(problem, sample, tuning)

    # Small, tight groups suggest the names that could matter here, and those shape the hierarchy.
    groups = Hierarchy(smooth(visual[sample], tuning.smoothing), labels)
    most = problem.known + int(problem.free[sample].sum())
    small = groups.cut(min(max(len(sample) // 8, problem.known, k or 1), most))
    candidates = namer.shortlist(namer.means(small, sample), 8).names.unique()
    affinities = namer.scores(problem.images[sample] - namer.offset, candidates)
    points = with_names(visual[sample], affinities, tuning.semantic)
    smoothed = smooth(points, tuning.smoothing)
    hierarchy = Hierarchy(smoothed, labels)

    if k is None:
        estimate = round(choose_k(hierarchy, points, smoothed) * _SCALES[granularity])
        clusters = hierarchy.cut(
            min(max(estimate, problem.known, 1), most, len(namer.lexicon.names))
        )
        clusters = move_to_nearest(points, clusters, labels).clusters
        if granularity != "fine":
            clusters = _merge_synonyms(points, affinities, clusters, problem.known)
    else:
        clusters = move_to_nearest(points, hierarchy.cut(k), labels).clusters

    centres = F.normalize(cluster_sums(visual[sample], clusters, int(clusters.max()) + 1))
    everyone = nearest(visual, centres).index_copy(0, sample, clusters)
    return _refine(problem, namer, visual, everyone.where(problem.free, problem.labels))


def _sample(problem: Problem, k: int, seed: int) -> Tensor:
    """All the images of a small collection. Of a large one, some, with each labelled class."""
    n = len(problem.labels)
    order = torch.randperm(n, generator=torch.Generator().manual_seed(seed)).to(problem.labels)
    places = torch.arange(n, device=order.device)
    first = places.new_full((problem.known + 1,), n)
    first.scatter_reduce_(0, problem.labels[order] + 1, places, "amin")
    spare = order[problem.free[order]][:k]
    chosen = torch.cat([order[: max(_SAMPLE, _PER_CATEGORY * k)], order[first[1:]], spare])
    return chosen.unique()


def _merge_synonyms(points: Tensor, affinities: Tensor, clusters: Tensor, known: int) -> Tensor:
    """Join neighbouring clusters that one name fits almost as well as their own two.

    The more alike they look, the more of that fit they may lose.
    """
    k = int(clusters.max()) + 1
    looks, fits = cluster_sums(points, clusters, k), cluster_sums(affinities, clusters, k)
    sizes, numbers = clusters.bincount(), torch.arange(k, device=clusters.device)
    while len(sizes) > max(known, 1):
        centres, means = F.normalize(looks), fits / sizes[:, None]
        likeness, neighbour = (centres @ centres.T).fill_diagonal_(-1).max(1)
        best = means.amax(1)
        loss = (best + best[neighbour] - (means + means[neighbour]).amax(1)) / 2
        gain = likeness - loss / _SYNONYM_LOSS
        gain[:known] = -1  # A labelled cluster takes others in, but joins none.
        if gain.max() <= 0:
            break
        gone = gain.argmax()
        kept = numbers[: len(sizes)] != gone
        for totals in (looks, fits, sizes):
            totals[neighbour[gone]] += totals[gone]
        looks, fits, sizes = looks[kept], fits[kept], sizes[kept]
        clusters = clusters.where(clusters != gone, neighbour[gone])
        clusters = clusters - (clusters > gone).long()
    return clusters


def _refine(problem: Problem, namer: Namer, points: Tensor, clusters: Tensor) -> Discovery:
    """Alternate between naming the clusters, and moving images by their look and those names."""
    scores = torch.ones_like(points[:, 0])
    for _ in range(namer.tuning.refinements):
        means = namer.means(clusters)
        names = namer.assign(means, namer.shortlist(means), clusters.bincount())
        texts = namer.tuning.text * problem.lexicon.vectors[names].T
        previous = clusters
        clusters, scores = move_to_nearest(
            points,
            clusters,
            problem.labels,
            lambda rows, texts=texts: (problem.images[rows] - namer.offset) @ texts,  # type: ignore[misc]
        )
        if clusters.equal(previous):
            break
    means, sizes = namer.means(clusters), clusters.bincount()
    shortlist = namer.rerank(means, namer.shortlist(means), sizes)
    return Discovery(namer.assign(means, shortlist, sizes), clusters, scores)
