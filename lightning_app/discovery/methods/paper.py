"""Semantic Category Discovery as published (Han et al. 2023)."""

import torch
from torch import Tensor

from lightning_app.discovery.method import Method
from lightning_app.discovery.methods.default import Default
from lightning_app.discovery.methods.zero_shot import classify
from lightning_app.discovery.naming import NAMELESS, match_names
from lightning_app.discovery.options import Options, PaperOptions
from lightning_app.discovery.paper.constrained import SizeBounds
from lightning_app.discovery.paper.estimate import estimate_k
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.errors import InputError
from lightning_app.vectors.kmeans import kmeans, nearest
from lightning_app.vectors.neighbours import best_matches


class Paper(Method):
    """Clusters the images, then alternates between voting for names and classifying by them."""

    def discover(self, problem: Problem, options: Options) -> Discovery:
        k = options.k or self._estimate_k(problem, options)
        return discover(problem, k, options.seed, options.paper)

    def _estimate_k(self, problem: Problem, options: Options) -> int:
        """Estimate K from the labels, as in GCD, or else with the default method.

        The paper gives no estimate without labels.
        """
        if problem.known > 1 and options.granularity == "normal":
            k = estimate_k(_points(problem, options.paper), problem.labels, options.seed)
            return min(k, problem.most_categories)
        return len(Default(self.tuning).discover(problem, options).names)


def discover(problem: Problem, k: int, seed: int, options: PaperOptions) -> Discovery:
    """Run the paper's method: initial clustering (§3.2.1), then semantic refinement (§3.2.2).

    Only names that received votes are used, so there may be fewer than `k` categories.
    """
    if min(options.top_m, options.iterations) < 1:
        raise InputError("top_m and iterations must be at least 1.")
    clusters = initial_clusters(problem, k, seed, options)
    m = options.top_m if options.linear_assignment else 1
    # Equation 1, with each image's top m names.
    votes = best_matches(problem.embeddings, problem.lexicon.vectors, m)[problem.unlabelled]
    seen: set[tuple[int, ...]] = set()
    for _ in range(options.iterations):
        names = vote(
            clusters[problem.unlabelled], votes, k, problem.known, options.linear_assignment
        )
        result = classify(problem, names)
        clusters = result.assignments
        if (state := tuple(names.tolist())) in seen:  # a fixed point, or a cycle
            break
        seen.add(state)
    return result


def initial_clusters(problem: Problem, k: int, seed: int, options: PaperOptions) -> Tensor:
    """Return the clusters [N] from k-means, SS-k-means or CSS-k-means. Class c is cluster c."""
    points, known = _points(problem, options), problem.known
    if options.clustering == "k-means" and known:
        return _align(kmeans(points, k, seed).assignments, problem, k)
    min_size = _default_min_size(problem, k) if options.min_size is None else options.min_size
    bounds = SizeBounds(min_size, options.max_size)
    is_constrained = options.clustering == "css-k-means" and bounds != SizeBounds()
    assign = bounds if is_constrained else nearest
    return kmeans(points, k, seed, problem.labels, assign).assignments


def vote(clusters: Tensor, votes: Tensor, k: int, known: int, linear_assignment: bool) -> Tensor:
    """Choose at most `k` names, sorted and distinct, by the votes in each of `clusters` [N].

    `votes` [N, m] are each image's top m names. The Hungarian algorithm matches clusters to
    different names. Without `linear_assignment`, each cluster takes its most common name. The names
    of the `known` labelled classes are always chosen, and votes for them are ignored.
    """
    voters = clusters[:, None].expand_as(votes)
    counted = (voters >= known) & (votes >= known)
    span = int(votes.max()) + 1
    pairs, counts = (voters * span + votes)[counted].unique(return_counts=True)
    cluster, name = pairs // span, pairs % span
    if linear_assignment:
        elected = match_names(cluster, name, counts / clusters.bincount()[cluster], k)
    else:  # Equation 2
        max_counts = counts.new_zeros(k).scatter_reduce(0, cluster, counts, "amax")
        top = counts == max_counts[cluster]
        elected = name.new_full((k,), NAMELESS).scatter_reduce(0, cluster[top], name[top], "amax")
    labelled = torch.arange(known, device=votes.device)
    return torch.cat([labelled, elected[elected != NAMELESS].unique()])


def _points(problem: Problem, options: PaperOptions) -> Tensor:
    """Return the unit vectors [N, F] to cluster."""
    return (problem.features if options.features == "self-supervised" else problem.embeddings)[:]


def _default_min_size(problem: Problem, k: int) -> int:
    """Return half the mean cluster size, times the smallest-to-mean ratio of labelled classes."""
    if not problem.known:
        return 0
    sizes = problem.labels[~problem.unlabelled].bincount().float()
    return int(problem.unlabelled.sum() / k * sizes.min() / sizes.mean() / 2)


def _align(clusters: Tensor, problem: Problem, k: int) -> Tensor:
    """Renumber the clusters of plain k-means, so that cluster c best matches labelled class c."""
    labelled = ~problem.unlabelled
    pairs, counts = (clusters * k + problem.labels)[labelled].unique(return_counts=True)
    number = match_names(pairs // k, pairs % k, counts, k)
    unmatched = number == NAMELESS
    unused = sorted(set(range(k)) - set(number.tolist()))
    number[unmatched] = number.new_tensor(unused)
    return number[clusters].where(problem.unlabelled, problem.labels)
