"""The default method's initial clustering: cut a sample's dendrogram, then assign the rest."""

import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.hierarchy import Hierarchy, choose_k, min_coherent_k
from lightning_app.discovery.naming import Namer
from lightning_app.discovery.options import Granularity
from lightning_app.discovery.plain import PlainLexicon
from lightning_app.discovery.refine import move_to_nearest
from lightning_app.discovery.regroup import (
    dissolve_fragments,
    merge_synonyms,
    split_dissimilar,
    split_misnamed,
)
from lightning_app.discovery.space import Space, append_name_features, choose_sample, smooth
from lightning_app.vectors.kmeans import cluster_sums, nearest

GRANULARITY_SCALES = {"coarse": 0.5, "normal": 1, "fine": 2}  # multiply the estimated K


def initial_clusters(
    namer: Namer, k: int | None, granularity: Granularity, seed: int
) -> tuple[Tensor, Tensor]:
    """Cluster the images on their visual features and their similarities to likely names.

    Args:
        namer: Holds the problem, and scores names against images.
        k: The number of clusters, or None to estimate it.
        granularity: Scales the estimated number.
        seed: Chooses the sample of a large collection that the dendrogram is built on.

    Returns:
        Every image's point [N, R] in the visual clustering space, and its cluster [N].
    """
    naming, namer = namer, namer.for_clustering()
    problem, tuning = namer.problem, namer.tuning
    sample = choose_sample(problem, k or 0, seed)
    labels, images = problem.labels[sample], problem.embeddings[sample] - namer.offset
    space = Space.fit(problem.embeddings[sample], problem.features[sample], tuning)
    visual = space(problem.embeddings, problem.features)

    # The best names of many small groups are the candidate names. Each image's affinities to them
    # become extra features for the final dendrogram.
    visual_hierarchy = Hierarchy(smooth(visual[sample], tuning.smoothing), labels)
    max_k = min(problem.known + int(problem.unlabelled[sample].sum()), problem.most_categories)
    groups = visual_hierarchy.cut(min(max(len(sample) // 8, problem.known, k or 1), max_k))
    candidates = namer.shortlist(namer.means(groups, sample), 8).names.unique()
    affinities = namer.affinities(images, candidates)
    points = append_name_features(visual[sample], affinities, tuning.semantic)
    smoothed = smooth(points, tuning.smoothing)
    hierarchy = Hierarchy(smoothed, labels)

    def cut(count: float) -> Tensor:
        clusters = hierarchy.cut(min(max(round(count), problem.known, 1), max_k))
        return move_to_nearest(points, clusters, labels).clusters

    def estimate() -> Tensor:
        count, lexicon = choose_k(hierarchy, points, smoothed), problem.lexicon
        if isinstance(lexicon, PlainLexicon):
            centred = naming.problem.embeddings[sample] - naming.offset
            similarities = centred @ lexicon.vectors[list(lexicon.entry_words)].T
            if (min_k := min_coherent_k(hierarchy, similarities, max_k)) > count:
                return cut(min_k)
        clusters = cut(count * GRANULARITY_SCALES[granularity])
        if granularity == "fine" and lexicon.from_wordnet:  # WordNet has enough near-synonyms.
            return clusters
        if granularity != "normal":
            return merge_synonyms(points, affinities, clusters, problem.known)
        clusters = split_misnamed(affinities, clusters, cut(count * 1.3 + 2), problem.known)
        clusters = merge_synonyms(points, affinities, clusters, problem.known)
        return dissolve_fragments(points, clusters, problem.known)

    clusters = split_dissimilar(points, estimate(), labels) if k is None else cut(k)
    centres = F.normalize(cluster_sums(visual[sample], clusters, int(clusters.max()) + 1))
    assignments = nearest(visual, centres).index_copy(0, sample, clusters)
    return visual, assignments.where(problem.unlabelled, problem.labels)
