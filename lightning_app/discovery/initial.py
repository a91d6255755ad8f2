"""The default method's first clusters: a cut of a sample's hierarchy, extended to all images."""

import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.hierarchy import Hierarchy, choose_k, fewest_agreeing
from lightning_app.discovery.kmeans import cluster_sums, nearest
from lightning_app.discovery.naming import Namer
from lightning_app.discovery.options import Granularity
from lightning_app.discovery.plain import PlainLexicon
from lightning_app.discovery.refine import move_to_nearest
from lightning_app.discovery.regroup import (
    dissolve_fragments,
    free_small,
    free_unlike,
    merge_synonyms,
)
from lightning_app.discovery.space import Space, choose_sample, smooth, with_names

SCALES = {"coarse": 0.5, "normal": 1, "fine": 2}  # of the estimated number of categories


def initial_clusters(
    namer: Namer, k: int | None, granularity: Granularity, seed: int
) -> tuple[Tensor, Tensor]:
    """Every image's point [N, R] and first cluster [N]. Without `k`, their number is estimated."""
    problem, tuning = namer.problem, namer.tuning
    sample = choose_sample(problem, k or 0, seed)
    labels, images = problem.labels[sample], problem.embeddings[sample] - namer.offset
    visual = Space.fit(problem, sample, tuning)(problem.embeddings, problem.features)

    # Small, tight groups suggest the names that could matter here, and those shape the hierarchy.
    groups = Hierarchy(smooth(visual[sample], tuning.smoothing), labels)
    most = min(problem.known + int(problem.unlabelled[sample].sum()), problem.most_categories)
    small = groups.cut(min(max(len(sample) // 8, problem.known, k or 1), most))
    candidates = namer.shortlist(namer.means(small, sample), 8).names.unique()
    affinities = namer.affinities(images, candidates)
    points = with_names(visual[sample], affinities, tuning.semantic)
    smoothed = smooth(points, tuning.smoothing)
    hierarchy = Hierarchy(smoothed, labels)

    def cut(count: float) -> Tensor:
        clusters = hierarchy.cut(min(max(round(count), problem.known, 1), most))
        return move_to_nearest(points, clusters, labels).clusters

    def estimate() -> Tensor:
        count, lexicon = choose_k(hierarchy, points, smoothed), problem.lexicon
        if isinstance(lexicon, PlainLexicon):
            fits = images @ lexicon.vectors[list(lexicon.entry_words)].T
            if (fewest := fewest_agreeing(hierarchy, fits, most)) > count:
                return cut(fewest)
        clusters = cut(count * SCALES[granularity])
        if granularity == "fine" and lexicon.from_wordnet:  # It has near-synonyms for them all.
            return clusters
        if granularity != "normal":
            return merge_synonyms(points, affinities, clusters, problem.known)
        clusters = free_small(affinities, clusters, cut(count * 1.3 + 2), problem.known)
        clusters = merge_synonyms(points, affinities, clusters, problem.known)
        return dissolve_fragments(points, clusters, problem.known)

    clusters = free_unlike(points, estimate(), labels) if k is None else cut(k)
    centres = F.normalize(cluster_sums(visual[sample], clusters, int(clusters.max()) + 1))
    everyone = nearest(visual, centres).index_copy(0, sample, clusters)
    return visual, everyone.where(problem.unlabelled, problem.labels)
