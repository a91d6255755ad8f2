"""The default method: cluster on visual features and likely names, then name each cluster."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from lightning_app.discovery.hierarchy import Hierarchy
from lightning_app.discovery.method import Method
from lightning_app.discovery.naming import Namer
from lightning_app.discovery.objective import (
    best_cut,
    merge_same_names,
    shared_name,
    split_dissimilar,
)
from lightning_app.discovery.options import Options
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.discovery.refine import move_to_nearest
from lightning_app.discovery.space import Space, append_name_features, choose_sample, smooth
from lightning_app.discovery.tuning import Tuning
from lightning_app.vectors.copies import find_originals
from lightning_app.vectors.kmeans import cluster_sums, nearest

_GRANULARITY_SCALES = {"coarse": 0.5, "fine": 2}  # multiply the estimated K
# Topics of names such as "wooden". Images that share such a name may still show different subjects.
_QUALITIES = {"condition", "material", "texture"}
_MIN_GROUPS = 40  # Candidate names are collected from at least this many groups of images.
_MAX_ROUNDS = 10
_TOLERANCE = 0.001  # Refinement stops when no more than this share of the images moves.


class Default(Method):
    """Cuts Ward's hierarchy where one objective is highest, and matches names to the clusters.

    docs/discovery.md describes each step. One image represents each group of copies, so there may
    be fewer than `k` categories.
    """

    plain_names = True

    def __init__(self, tuning: Tuning | None = None) -> None:
        self.tuning = tuning or Tuning()

    def discover(self, problem: Problem, options: Options) -> Discovery:
        original_rows = find_originals(problem.views, problem.labels)
        originals, original_of = original_rows.unique(return_inverse=True)
        namer = Namer(problem.subset(originals), self.tuning)
        clusters, scores = _refine(namer, *_initial_clusters(namer, options))
        names, qualifiers = namer.assign(clusters)
        scores = scores[original_of].where(problem.unlabelled, 1)
        counted = originals if len(originals) < len(original_of) else None
        return Discovery(names, clusters[original_of], scores, qualifiers, counted)


def _initial_clusters(namer: Namer, options: Options) -> tuple[Tensor, Tensor, Tensor]:
    """Cluster a sample, and give the other images their nearest clusters.

    Returns:
        Each image's point [N, R] in the visual space, its cluster [N], and the candidate names [C].
    """
    problem, lexicon, tuning = namer.problem, namer.lexicon, namer.tuning
    rows = choose_sample(problem, options.k or 0, options.seed)
    sample = problem.subset(rows)
    space = Space.fit(problem.views, rows, tuning)
    visual = space(*problem.views)
    sample_namer = Namer(sample, tuning)
    names = _candidate_names(sample_namer, visual[rows], options.k or 1)
    scores = sample_namer.scores(sample.embeddings[:] - sample_namer.offset, names)
    points = append_name_features(visual[rows], scores, tuning)
    hierarchy = Hierarchy(smooth(points, tuning), sample.labels)

    def has_one_subject(clusters: Tensor) -> bool:
        name = shared_name(scores, names, clusters, tuning)
        return name is not None and _QUALITIES.isdisjoint(lexicon.candidates[name].topics)

    def split_and_merge(clusters: Tensor) -> Tensor:
        clusters = split_dissimilar(points, clusters, sample.labels, tuning)
        clusters, _ = _refine(sample_namer, points, clusters, names)
        if not (problem.known or lexicon.is_short) and has_one_subject(clusters):
            return torch.zeros_like(clusters)
        always = lexicon.is_broad[names]
        return merge_same_names(points, scores, clusters, problem.known, tuning, always)

    def cut(k: float) -> Tensor:
        clusters = hierarchy.cut(min(max(round(k), problem.known, 1), sample.most_categories))
        return move_to_nearest(points, clusters, sample.labels)[0]

    if options.k:
        clusters = cut(options.k)
    else:
        clusters = split_and_merge(best_cut(hierarchy, points, scores, tuning))
        if scale := _GRANULARITY_SCALES.get(options.granularity):
            clusters = cut(scale * (int(clusters.max()) + 1))
            if lexicon.is_users:  # A user's list may have too few names for the finer clusters.
                clusters = split_and_merge(clusters)
    centres = F.normalize(cluster_sums(visual[rows], clusters))
    assignments = nearest(visual, centres).index_copy(0, rows, clusters)
    return visual, assignments.where(problem.unlabelled, problem.labels), names


def _candidate_names(namer: Namer, points: Tensor, min_groups: int) -> Tensor:
    """Return the labels and the best names [C] of many small groups of `points` [N, R], sorted."""
    problem, lexicon = namer.problem, namer.lexicon
    if lexicon.aspect != "subject":  # Another aspect, such as the place, has few basic words.
        return (lexicon.is_basic & lexicon.priors.isfinite()).nonzero()[:, 0]
    group_size = namer.tuning.neighbours + 1
    count = max(len(points) // group_size, problem.known, min_groups, _MIN_GROUPS)
    groups = Hierarchy(points, problem.labels).cut(min(count, problem.most_categories))
    best, _ = namer.shortlist(namer.means(groups))
    return torch.cat([torch.arange(problem.known).to(best), best.flatten()]).unique()


def _refine(namer: Namer, points: Tensor, clusters: Tensor, names: Tensor) -> tuple[Tensor, Tensor]:
    """Alternate between choosing each cluster's best of `names` [C], and moving the images."""
    problem = namer.problem

    def score_names(cluster_names: Tensor, rows: Tensor) -> Tensor:
        centred = problem.embeddings[rows] - namer.offset
        return namer.tuning.text * namer.scores(centred, cluster_names)

    for _ in tqdm(range(_MAX_ROUNDS), "Refining", delay=5, leave=False):
        cluster_names = names[namer.scores(namer.means(clusters), names).argmax(1)]
        cluster_names[: problem.known] = names[: problem.known]
        previous, name_scores = clusters, partial(score_names, cluster_names)
        clusters, scores = move_to_nearest(points, clusters, problem.labels, name_scores)
        if (clusters != previous).float().mean() <= _TOLERANCE:
            break
    return clusters, scores
