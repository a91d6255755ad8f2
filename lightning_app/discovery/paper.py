"""Semantic Category Discovery as published (Han et al. 2023), and its zero-shot baseline."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from lightning_app.discovery.constrained import SizeBounds
from lightning_app.discovery.kmeans import kmeans
from lightning_app.discovery.matching import NAMELESS, match_names
from lightning_app.discovery.problem import Discovery, Problem, best_matches, in_parts
from lightning_app.errors import InputError

_LOGIT_SCALE = 100  # CLIP's, and near SigLIP's


@dataclass(frozen=True)
class PaperOptions:
    """The steps of `method: paper`, to be varied as in the paper's ablations.

    Args:
        features: The model whose features are clustered.
        clustering: How labels shape the clusters. Without labels or sizes, it is plain k-means.
        top_m: The number of names that each image votes for.
        iterations: The most rounds of voting. With 1, only the initial vote is taken.
        linear_assignment: Match clusters to different names. If off, each takes its commonest
            nearest name (eq. 2).
        min_size: The fewest unlabelled images in a constrained cluster. By default, half as many
            as the smallest labelled class suggests.
        max_size: The most unlabelled images in a constrained cluster.
    """

    features: Literal["self-supervised", "vision-language"] = "self-supervised"
    clustering: Literal["k-means", "ss-k-means", "css-k-means"] = "css-k-means"
    top_m: int = 3
    iterations: int = 50
    linear_assignment: bool = True
    min_size: int | None = None
    max_size: int | None = None

    def points(self, problem: Problem) -> Tensor:
        return (problem.features if self.features == "self-supervised" else problem.images)[:]


def zero_shot(problem: Problem) -> Discovery:
    """§3.1: each image takes its nearest name in the whole vocabulary."""
    nearest = best_matches(problem.images, problem.lexicon.vectors, 1)[:, 0]
    return _classify(problem, torch.where(problem.free, nearest, problem.labels).unique())


def discover(problem: Problem, k: int, seed: int, options: PaperOptions) -> Discovery:
    if min(options.top_m, options.iterations) < 1:
        raise InputError("top_m and iterations must be at least 1.")
    clusters = initial_clusters(problem, k, seed, options)
    m = options.top_m if options.linear_assignment else 1
    votes = best_matches(problem.images, problem.lexicon.vectors, m)[problem.free]  # eq. 1
    seen: set[tuple[int, ...]] = set()
    for _ in range(options.iterations):
        names = vote(clusters[problem.free], votes, k, problem.known, options.linear_assignment)
        result = _classify(problem, names)
        clusters = result.assignment
        if (state := tuple(names.tolist())) in seen:  # a fixed point, or a cycle
            break
        seen.add(state)
    return result


def initial_clusters(problem: Problem, k: int, seed: int, options: PaperOptions) -> Tensor:
    """[N]. Cluster c is the labelled class c, for each of those."""
    points, known = options.points(problem), problem.known
    if options.clustering == "k-means" and known:
        return _align(kmeans(points, k, seed).assignment, problem, k)
    bounds = SizeBounds()
    if options.clustering == "css-k-means":
        smallest = _default_min_size(problem, k) if options.min_size is None else options.min_size
        bounds = SizeBounds(smallest, options.max_size)
    if bounds == SizeBounds():
        return kmeans(points, k, seed, problem.labels).assignment
    return kmeans(points, k, seed, problem.labels, bounds).assignment


def vote(clusters: Tensor, votes: Tensor, k: int, known: int, linear_assignment: bool) -> Tensor:
    """The sorted names that clusters [N] elect with their images' votes [N, m].

    The `known` labelled names are always among them, and no other cluster can vote for one.
    """
    voters = clusters[:, None].expand_as(votes)
    counted = (voters >= known) & (votes >= known)
    span = int(votes.max()) + 1
    pairs, counts = (voters * span + votes)[counted].unique(return_counts=True)
    cluster, name = pairs // span, pairs % span
    if linear_assignment:
        elected = match_names(cluster, name, counts / clusters.bincount()[cluster], k)
    else:  # eq. 2
        most = counts.new_zeros(k).scatter_reduce(0, cluster, counts, "amax")
        top = counts == most[cluster]
        elected = name.new_full((k,), NAMELESS).scatter_reduce(0, cluster[top], name[top], "amax")
    labelled = torch.arange(known, device=votes.device)
    return torch.cat([labelled, elected[elected != NAMELESS].unique()])


def _classify(problem: Problem, names: Tensor) -> Discovery:
    """The zero-shot classifier φ over sorted `names`. A score is φ's softmax."""
    parts = in_parts(problem.images, names)
    classifier = problem.lexicon.vectors[names].T * _LOGIT_SCALE
    best = [(part @ classifier).softmax(1).max(1) for part in parts]
    scores, assignment = map(torch.cat, zip(*best, strict=True))
    free = problem.free
    return Discovery(names, assignment.where(free, problem.labels), scores.where(free, 1))


def _default_min_size(problem: Problem, k: int) -> int:
    """Half the mean cluster size, scaled by the smallest labelled class's share of their mean."""
    if not problem.known:
        return 0
    sizes = problem.labels[~problem.free].bincount().float()
    return int(problem.free.sum() / k * sizes.min() / sizes.mean() / 2)


def _align(clusters: Tensor, problem: Problem, k: int) -> Tensor:
    """Renumber clusters that ignored the labels, so that each class gets its best match."""
    labelled = ~problem.free
    pairs, counts = (clusters * k + problem.labels)[labelled].unique(return_counts=True)
    number = match_names(pairs // k, pairs % k, counts, k)
    unmatched = number == NAMELESS
    unused = sorted(set(range(k)) - set(number.tolist()))
    number[unmatched] = number.new_tensor(unused)
    return number[clusters].where(problem.free, problem.labels)
