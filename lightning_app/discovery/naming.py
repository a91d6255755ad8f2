"""Scoring and assignment of names to clusters, from the clusters' mean image embeddings.

N is the number of images, K of clusters, and S of names on a shortlist. D is the embedding width. A
name is an index into the vocabulary. Its score is its cosine similarity to the images plus its
prior.
"""

import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from torch import Tensor

from lightning_app.discovery.phrases import QUALIFIERS, propose_phrases
from lightning_app.discovery.problem import Problem
from lightning_app.discovery.senses import prompts
from lightning_app.discovery.tuning import Tuning
from lightning_app.vectors.kmeans import cluster_means
from lightning_app.vectors.rows import dot_products, in_chunks

NAMELESS = -1
SHORTLIST_LENGTH = 16
_MAX_RERANKED = 400  # A CPU encodes 10 to 40 texts a second.


class Namer:
    """Scores the vocabulary's names against images, and assigns names to clusters.

    Embeddings are centred by subtracting `offset`, a share of the collection's mean, because a name
    that matches every image does not distinguish the clusters.
    """

    def __init__(self, problem: Problem, tuning: Tuning) -> None:
        self.problem, self.lexicon = problem, problem.lexicon
        self.tuning = problem.lexicon.adapt(tuning)
        self.offset = self.tuning.centring * problem.embeddings.mean

    def means(self, clusters: Tensor) -> Tensor:
        """Return the centred mean embedding [K, D] of each cluster in `clusters` [N]."""
        return cluster_means(self.problem.embeddings, clusters) - self.offset

    def scores(self, centred: Tensor, names: Tensor | slice = slice(None)) -> Tensor:
        """Score centred embeddings [M, D] against `names` [C], giving [M, C]."""
        return dot_products(centred, self.lexicon.vectors[names]) + self.lexicon.priors[names]

    def shortlist(self, means: Tensor) -> tuple[Tensor, Tensor]:
        """Return the best names [K, S] for each of `means` [K, D], and their scores, best first."""
        length = min(SHORTLIST_LENGTH, int(self.lexicon.priors.isfinite().sum()))
        parts = (self.scores(part).topk(length) for part in in_chunks(means, self.lexicon.vectors))
        scores, names = map(torch.cat, zip(*parts, strict=True))
        return names, scores

    def reranked(self, means: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the shortlist, with close names rescored by two more prompts, as one is noisy.

        If too many names are close, only the largest clusters, by `sizes` [K], are reranked.
        """
        names, scores = self.shortlist(means)
        # Few images cannot show that a specific name is right, so entry-level words gain.
        is_entry = [[self.lexicon.candidates[it].zipf > 0 for it in row] for row in names.tolist()]
        scores += self.tuning.small_category * scores.new_tensor(is_entry) / sizes[:, None]
        close = scores >= scores.amax(1, keepdim=True) - self.tuning.name_temperature
        close[: self.problem.known] = False  # Labelled clusters keep their labels.
        close &= close.sum(1, keepdim=True) > 1  # A clear winner needs no reranking.
        order = sizes.argsort(descending=True, stable=True)
        close[order[close[order].sum(1).cumsum(0) > _MAX_RERANKED]] = False
        if self.tuning.rerank and close.any():
            texts = [text for name in names[close].tolist() for text in prompts(self.lexicon, name)]
            vectors = self.lexicon.encode(texts).to(means).unflatten(0, (-1, 2)).mean(1)
            shifts, changes = vectors - self.lexicon.vectors[names[close]], torch.zeros_like(scores)
            changes[close] = (means[close.nonzero()[:, 0]] * shifts).sum(1)
            # Remove the mean change, so that it does not favour the names that were not reranked.
            mean_changes = changes.sum(1, keepdim=True) / close.sum(1, keepdim=True).clamp(min=1)
            scores += self.tuning.rerank * (changes - mean_changes) * close
        scores, order = scores.sort(descending=True, stable=True)
        return names.gather(1, order), scores

    def assign(self, clusters: Tensor) -> tuple[Tensor, list[str]]:
        """Give each cluster a different name or phrase, by linear assignment weighted by size.

        Labelled clusters keep their labels. A cluster whose whole shortlist went to others gets the
        best unused name. Returns the names [K], and their qualifiers, such as "on a beach" or "".
        """
        means, sizes = self.means(clusters), clusters.bincount()
        names, scores = self.reranked(means, sizes)
        known, count, k = self.problem.known, len(self.lexicon.names), len(means)
        # A phrase is numbered as its name + the vocabulary's size × its qualifier.
        qualifiers, costs = propose_phrases(self.lexicon, means, names[:, 0], self.tuning)
        names = torch.cat([names, names[:, :1] + count * qualifiers], 1)
        scores = torch.cat([scores, scores[:, :1] - costs], 1)
        rows = torch.arange(k, device=means.device)[:, None].expand_as(names)
        allowed = (rows >= known) & (names >= known) & scores.isfinite()
        weights = (scores + 2) * sizes[:, None]  # The weights must be positive.
        chosen = match_names(rows[allowed], names[allowed], weights[allowed], k)
        chosen[:known] = rows[:known, 0]
        for cluster in (chosen == NAMELESS).nonzero()[:, 0]:
            ranked = self.scores(means[cluster]).argsort(descending=True, stable=True)
            chosen[cluster] = ranked[~torch.isin(ranked, chosen)][0]
        return chosen % count, [QUALIFIERS[number] for number in (chosen // count).tolist()]


def match_names(clusters: Tensor, names: Tensor, weights: Tensor, k: int) -> Tensor:
    """Give each of `k` clusters a different name, so that the total weight is greatest.

    This is linear assignment, as by the Hungarian algorithm (SCD paper §3.2.2). The E allowed pairs
    are given as their `clusters` [E], `names` [E] and `weights` [E], which must be above 0.

    Returns:
        [K], each cluster's name. It is `NAMELESS` if all its allowed names went to other clusters.
    """
    distinct, columns = names.cpu().unique(return_inverse=True)
    dummies = torch.arange(k)  # A dummy column for each cluster, so that a full matching exists.
    values = torch.cat([weights.cpu().double(), torch.zeros(k)]) + 1  # SciPy reads 0 as no edge.
    rows = torch.cat([clusters.cpu(), dummies])
    columns = torch.cat([columns, dummies + len(distinct)])
    graph = coo_array((values.numpy(), (rows.int().numpy(), columns.int().numpy())))
    _, chosen = min_weight_full_bipartite_matching(graph.tocsr(), maximize=True)
    return torch.cat([distinct, torch.full((k,), NAMELESS)])[chosen].to(names.device)
